"""Gets a backend for the user's PyTorch, whose interface changes in every release."""

import fcntl
import hashlib
import importlib.util
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from weir._errors import Error
from weir._paths import INCLUDE, LIBRARY
from weir.torch import _prebuilt

OLDEST = (2, 11)
NEWEST_TESTED = (2, 16)

_SOURCES = Path(__file__).absolute().parent / "backend"


class BuildError(Error):
    """The backend cannot be built. The message has the cause and the way out."""


@dataclass(frozen=True)
class Torch:
    """An installed PyTorch. Reading this imports nothing, so it needs no GPU and little time."""

    folder: Path
    version: str
    cuda: str
    commit: str

    @classmethod
    def at(cls, folder: Path) -> "Torch":
        facts = runpy.run_path(os.fspath(folder / "version.py"))
        version = facts["__version__"]
        if not facts.get("cuda"):
            raise BuildError(f"PyTorch {version} was built without CUDA. Install a CUDA build")
        found = cls(folder, version, facts["cuda"], facts.get("git_version", ""))
        if found.release < OLDEST:
            raise BuildError(f"PyTorch {version} is too old. weir needs {_dotted(OLDEST)} or later")
        return found

    @classmethod
    def installed(cls) -> "Torch":
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise BuildError("PyTorch is not installed. Run `pip install torch`")
        return cls.at(Path(spec.origin).parent)

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])


def build() -> Path:
    """Return a prebuilt or a cached backend that fits, and else compile one.

    Any number of processes may call this at once. It needs no GPU, so an image can have it done.
    """
    torch = Torch.installed()
    if prebuilt := _prebuilt.find(torch.folder, torch.version, torch.cuda):
        return prebuilt
    try:
        return _compiled(torch)
    except BuildError as error:
        if not (builds := _prebuilt.builds()):
            raise
        raise BuildError(
            f"no prebuilt backend fits PyTorch {torch.version} with CUDA {torch.cuda}. They are "
            f"for the releases {', '.join(builds)}, with their headers unchanged. "
            f"Nor can one be compiled: {error}"
        ) from error


def _compiled(torch: Torch) -> Path:
    target = _cache() / f"torch-{torch.version}-{_fingerprint(torch)}.so"
    if target.exists():
        return target
    command = [
        *compile_command(torch),
        *link_options(torch, [LIBRARY.parent, torch.folder / "lib"]),
    ]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("a") as lock:
            _wait_for(lock.fileno())
            if not target.exists():
                _compile(torch, command, target)
    except OSError as error:
        raise BuildError(
            f"cannot write the PyTorch backend to {target.parent}: {error.strerror}. "
            "Set WEIR_CACHE to a folder that can be written"
        ) from error
    return target


def compile_command(torch: Torch) -> list[str]:
    """Return the compiler with its options, to be fed source()."""
    includes = [torch.folder / "include", *_cuda_includes(torch)]
    return [
        *_compiler(),
        *("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden"),
        f"-I{INCLUDE}",
        *(f"-isystem{folder}" for folder in includes),
        *("-x", "c++", "-"),
    ]


def source() -> str:
    """Return all files as one, since nearly all the time goes to PyTorch's headers."""
    return "".join(f'#include "{file}"\n' for file in sorted(_SOURCES.glob("*.cpp")))


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _cache() -> Path:
    if chosen := os.environ.get("WEIR_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "weir"


def _fingerprint(torch: Torch) -> str:
    # The backend finds its libraries by their paths, so those count too.
    digest = hashlib.sha256(repr((torch, LIBRARY, os.uname().machine)).encode())
    headers = [*INCLUDE.glob("weir/**/*.hpp"), *INCLUDE.glob("plugins/frameworks/*.hpp")]
    for file in sorted([Path(__file__), *_SOURCES.iterdir(), *headers]):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names `{chosen[0]}`, which was not found" if chosen else "there is none"
    raise BuildError(
        f"the PyTorch backend needs a C++20 compiler, and {missing}. Install g++ 11 or later, or "
        "run `python -m weir.torch` in this environment while it has one and keep WEIR_CACHE"
    )


def _cuda_includes(torch: Torch) -> list[Path]:
    """Prefer the headers that came with PyTorch. Triton or a toolkit adds `crt`."""
    packages = torch.folder.parent
    major = torch.cuda.partition(".")[0]
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [
        packages / "nvidia" / f"cu{major}" / "include",
        packages / "nvidia" / "cuda_runtime" / "include",
        *(Path(home) / "include" for home in homes if home),
        Path(sys.prefix) / "targets" / f"{os.uname().machine}-linux" / "include",
        packages / "triton" / "backends" / "nvidia" / "include",
    ]
    found = [folder for folder in folders if folder.is_dir()]
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        if not any((folder / header).exists() for folder in [*found, Path("/usr/include")]):
            raise BuildError(
                f"the PyTorch backend needs CUDA's {header}. Set CUDA_HOME to a toolkit, or run "
                f"`pip install 'cuda-toolkit[cudart,crt,nvcc]=={major}.*'`"
            )
    return found


def link_options(torch: Torch, run_paths: list[Path]) -> list[str]:
    """Return what follows compile_command() to make a shared library."""
    # The CUDA runtime is the one that PyTorch's libraries have loaded.
    libraries = [
        LIBRARY,
        torch.folder / "lib" / "libc10.so",
        torch.folder / "lib" / "libc10_cuda.so",
        torch.folder / "lib" / "libtorch_cpu.so",
    ]
    options = ["-x", "none", "-shared", *map(os.fspath, libraries)]
    for folder in run_paths:
        options += ["-Xlinker", "-rpath", "-Xlinker", os.fspath(folder)]
    return options


def _wait_for(lock: int) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError:  # Some network file systems have no locks. Each process then builds its own.
        return


def _compile(torch: Torch, command: list[str], target: Path) -> None:
    print(f"weir: compiling the backend for PyTorch {torch.version}, once", file=sys.stderr)
    draft = target.with_suffix(f".{os.uname().nodename}.{os.getpid()}")
    try:
        result = subprocess.run(
            [*command, "-o", draft], input=source(), capture_output=True, text=True, check=False
        )
        if result.returncode == 0:
            draft.replace(target)
            return
    finally:
        draft.unlink(missing_ok=True)
    if torch.release > NEWEST_TESTED:
        advice = f"weir supports PyTorch up to {_dotted(NEWEST_TESTED)}; upgrade weir"
    else:
        advice = "It needs g++ 11 or later; CXX chooses the compiler"
    raise BuildError(
        f"the backend does not compile against PyTorch {torch.version}. {advice}.\n"
        f"{result.stderr[:3000]}"
    )
