"""The backends that a wheel carries, and whether one of them fits a PyTorch.

PyTorch has no ABI version for its allocators, and a version number does not tell a release from a
patched build. What fixes the ABI is the headers. So a backend is used only where each of PyTorch's
headers that it was compiled from is the same, byte for byte.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(__file__).absolute().with_name("prebuilt")

# It has the patch number, which the backend does not use. The rest is compared as the release.
_VERSION_HEADER = "torch/headeronly/version.h"


def find(folder: Path, version: str, cuda: str) -> Path | None:
    """Return the backend for the PyTorch in `folder`, if there is one."""
    build = _describe(version, cuda)
    for file in sorted(FOLDER.glob("*.json")):
        record = json.loads(file.read_text())
        if record["build"] == build and record["digest"] == _digest(folder, record["headers"]):
            return file.with_suffix(".so")
    return None


def record(backend: Path, folder: Path, version: str, cuda: str, headers: Iterable[str]) -> None:
    """Note beside `backend` what it fits. `headers` are relative to PyTorch's include folder."""
    build = _describe(version, cuda)
    names = sorted(set(headers) - {_VERSION_HEADER})
    digest = _digest(folder, names)
    if not (build and names and digest):
        raise ValueError(f"PyTorch {version} in {folder} is not a release with its headers")
    facts = {"build": build, "digest": digest, "headers": names}
    backend.with_suffix(".json").write_text(json.dumps(facts, indent=1))


def builds() -> list[str]:
    """Return what there are backends for, in words."""
    return sorted({json.loads(file.read_text())["build"] for file in FOLDER.glob("*.json")})


def _describe(version: str, cuda: str) -> str | None:
    """Nightlies and source builds have `dev` or `a0` in their version, and get None."""
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\+cu\d+)?", version)
    if release is None:
        return None
    return f"{release[1]} (CUDA {cuda.partition('.')[0]}, {os.uname().machine})"


def _digest(folder: Path, headers: list[str]) -> str | None:
    digest = hashlib.sha256()
    for name in headers:
        try:
            digest.update(hashlib.sha256((folder / "include" / name).read_bytes()).digest())
        except OSError:
            return None
    return digest.hexdigest()
