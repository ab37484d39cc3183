import os
import subprocess
import sys
from pathlib import Path

import pytest

from weir.torch import _build

RELEASES = sorted(Path(os.environ.get("WEIR_TORCH_HEADERS", "/nowhere")).glob("*/torch"))


def python(code, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def executable(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def mock_torch(tmp_path, monkeypatch):
    """Puts a folder on the path that has only what the build reads."""

    def make(version, cuda="13.0"):
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/__init__.py").touch()
        (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}")
        (tmp_path / "include/crt").mkdir(parents=True)
        for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
            (tmp_path / "include" / header).touch()
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))
        monkeypatch.setenv("WEIR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return make


def build_ahead(**variables):
    return python("import runpy; runpy.run_module('weir.torch', run_name='__main__')", **variables)


def test_asking_imports_nothing():
    code = "import sys, weir.torch; print(weir.torch.is_active(), 'torch' in sys.modules)"
    assert python(code).communicate()[0] == "False False\n"


@pytest.mark.parametrize(
    ("version", "cuda", "variables", "message"),
    [
        ("2.9.1", "13.0", {}, "2.9.1 is too old. weir needs 2.11 or later"),
        ("2.11.0+cpu", None, {}, "built without CUDA"),
        ("2.11.0", "13.0", {"CXX": "no-such-compiler"}, "`no-such-compiler`, which was not found"),
        ("2.11.0", "13.0", {"CXX": "", "PATH": "/nowhere"}, "there is none. Install g++"),
        ("2.11.0", "13.0", {"CXX": "false"}, "does not compile against PyTorch 2.11.0"),
        ("3.0.0", "13.0", {"CXX": "false"}, "upgrade weir"),
        ("2.11.0", "13.0", {"CXX": "false", "WEIR_CACHE": "/dev/null/x"}, "Set WEIR_CACHE"),
    ],
)
def test_a_build_that_cannot_work_says_why(mock_torch, version, cuda, variables, message):
    mock_torch(version, cuda)
    process = build_ahead(**variables)
    assert message in process.communicate()[0]
    assert process.returncode == 1


def test_eight_ranks_compile_once_and_then_need_no_compiler(mock_torch, tmp_path):
    mock_torch("2.11.0")
    slow = f'echo run >> {tmp_path}/runs; for last; do :; done; echo a > "$last"; sleep 1'
    compiler = executable(tmp_path / "compiler", slow + '; echo b >> "$last"')
    code = "import weir.torch; print(weir.torch._build.build().read_text().split())"
    for rank in [python(code, CXX=compiler) for _ in range(8)]:
        assert rank.communicate()[0].endswith("['a', 'b']\n")
    assert (tmp_path / "runs").read_text() == "run\n"
    assert python(code, CXX="no-such-compiler").communicate()[0] == "['a', 'b']\n"


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.parent.name)
def test_the_backend_compiles(folder):
    command = _build.compile_command(_build.Torch.at(folder))
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    subprocess.run([*command, *strict], input=_build.source(), text=True, check=True)


def test_a_late_call_is_refused(installed_torch):
    late = python("import torch, weir.torch; torch.cuda.init(); weir.torch.install()")
    assert "came too late" in late.communicate()[0]


def test_a_default_is_taken_until_cuda_starts(installed_torch):
    process = python("""if True:
        import torch, weir, weir.torch
        weir.torch.install()
        memory = weir.Resource("device,limit=64MiB")
        weir.set_default_resource(0, memory)
        tensor = torch.empty(9, device="cuda")
        print(memory.owns(tensor.data_ptr()), flush=True)
        weir.set_default_resource(0, weir.Resource("device"))
        """)
    printed = process.communicate()[0]
    assert "True\n" in printed and "too late: PyTorch" in printed
