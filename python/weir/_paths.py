"""Where the package keeps its native files."""

from pathlib import Path

from . import _core

# Not resolved, and not this file's folder: in a build tree the Python sources are links.
_ROOT = Path(_core.__file__).parent

COMMAND = _ROOT / "bin" / "weir"
INCLUDE = _ROOT / "include"
LIBRARY = _ROOT / "lib" / f"libweir.so.{_core.version.partition('.')[0]}"
