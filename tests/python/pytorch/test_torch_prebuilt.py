"""A prebuilt backend is used only for the PyTorch that it fits. These need no real one."""

import pytest

from weir.torch import BuildError, _build, _prebuilt

HEADERS = ["c10/Allocator.h", "torch/headeronly/version.h"]


@pytest.fixture
def make_torch(tmp_path, monkeypatch):
    """Makes the installed PyTorch, with these headers replaced or, for None, left out."""
    monkeypatch.setenv("WEIR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", "no-such-compiler")

    def make(version, cuda, changes=()):
        folder = tmp_path / f"torch{len(list(tmp_path.iterdir()))}"
        for name, text in {HEADERS[0]: "one", HEADERS[1]: version, **dict(changes)}.items():
            (folder / "include" / name).parent.mkdir(parents=True, exist_ok=True)
            if text is not None:
                (folder / "include" / name).write_text(text)
        for name in ("cuda_runtime_api.h", "crt/host_defines.h"):
            (folder / "cuda/include" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "cuda/include" / name).touch()
        monkeypatch.setenv("CUDA_HOME", str(folder / "cuda"))
        torch = _build.Torch(folder, version, cuda, "")
        monkeypatch.setattr(_build.Torch, "installed", lambda: torch)
        return torch

    return make


@pytest.fixture
def backend(make_torch, tmp_path, monkeypatch):
    monkeypatch.setattr(_prebuilt, "FOLDER", tmp_path)
    torch, path = make_torch("2.12.0+cu130", "13.0"), tmp_path / "torch-2.12.0.so"
    _prebuilt.record(path, torch.folder, torch.version, torch.cuda, HEADERS)
    return path


@pytest.mark.parametrize(
    "torch",
    [
        ("2.12.0+cu130", "13.0"),
        ("2.12.0", "13.2"),
        ("2.12.7+cu130", "13.0"),
        ("2.12.0+cu130", "13.0", {"c10/Unused.h": "two"}),
    ],
)
def test_the_same_headers_need_no_compiler(backend, make_torch, torch):
    make_torch(*torch)
    assert _build.build() == backend


@pytest.mark.parametrize(
    "torch",
    [
        ("2.13.0+cu130", "13.0"),
        ("2.12.0+cu128", "12.8"),
        ("2.12.0.dev20260301+cu130", "13.0"),
        ("2.12.0a0+git70d99e9", "13.0"),
        ("2.12.0+cu130", "13.0", {HEADERS[0]: "two"}),
        ("2.12.0+cu130", "13.0", {HEADERS[0]: None}),
    ],
)
def test_any_other_pytorch_is_compiled_for(backend, make_torch, torch, monkeypatch, tmp_path):
    make_torch(*torch)
    with pytest.raises(BuildError, match=r"no prebuilt .* 2\.12 \(CUDA 13.*no-such-compiler"):
        _build.build()
    monkeypatch.setenv("CXX", """sh -c 'for last; do :; done; touch "$last"'""")
    assert _build.build().parent == tmp_path / "cache"
