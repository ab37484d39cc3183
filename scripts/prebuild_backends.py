"""Compiles a backend for each PyTorch folder named, into the weir package that is on the path."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from weir._paths import LIBRARY
from weir.torch import _build, _prebuilt


def prebuild(torch: _build.Torch) -> None:
    backend = _prebuilt.FOLDER / f"torch-{torch.version.partition('+')[0]}.so"
    # PyTorch's libraries need no path. The process has loaded them by then, wherever they lie.
    to_library = Path("$ORIGIN", os.path.relpath(LIBRARY.parent, backend.parent))
    with tempfile.NamedTemporaryFile("r") as dependencies:
        command = [
            *_build.compile_command(torch),
            *("-MD", "-MF", dependencies.name, "-s", "-o", os.fspath(backend)),
            # Error messages have __FILE__, which should not name the machine that built the wheel.
            *(f"-ffile-prefix-map={root}/=" for root in (torch.folder.parent, LIBRARY.parents[2])),
            *_build.link_options(torch, [to_library]),
            *shlex.split(os.environ.get("LDFLAGS", "")),
        ]
        subprocess.run(command, input=_build.source(), text=True, check=True)
        headers = re.findall(r"/torch/include/(\S+)", dependencies.read())
    _prebuilt.record(backend, torch.folder, torch.version, torch.cuda, headers)


def main() -> None:
    _prebuilt.FOLDER.mkdir()
    for folder in sys.argv[1:]:
        torch = _build.Torch.at(Path(folder))
        if earlier := _prebuilt.find(torch.folder, torch.version, torch.cuda):
            print(f"PyTorch {torch.version} has the headers of {earlier.name}", flush=True)
        else:
            print(f"compiling the backend for PyTorch {torch.version}", flush=True)
            prebuild(torch)


if __name__ == "__main__":
    main()
