"""Installs weir right after a framework's import.

Every child loads this at its start, and may not have weir. So it imports little, and none of weir.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

FRAMEWORKS = ("cupy", "numba", "torch")
VARIABLE = "WEIR_FRAMEWORKS"
NUMBA_VARIABLE = "NUMBA_CUDA_MEMORY_MANAGER"
NUMBA_MANAGER = "weir.numba"


def inherited() -> set[str]:
    return set(os.environ.get(VARIABLE, "").split(",")) & set(FRAMEWORKS)


def _has_weir(framework: str) -> bool:
    """Whether this interpreter has the package, with an extension that it can load."""
    from importlib.util import find_spec

    package = find_spec("weir")
    folders = package and package.submodule_search_locations
    if folders and PathFinder.find_spec("weir._core", list(folders)):
        return True
    print(
        f"weir: not installed for {sys.executable}, so {framework} keeps its own allocator there",
        file=sys.stderr,
    )
    return False


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, finder: _Finder) -> None:  # noqa: ANN401
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        module.__loader__ = spec.loader = self._loader
        self._finder.loading.add(spec.name)
        try:
            self._loader.exec_module(module)
        finally:
            self._finder.loading.discard(spec.name)
        self._finder.install(spec.name.removeprefix("weir."))


class _Finder:
    def __init__(self, frameworks: set[str]) -> None:
        self.waiting = frameworks
        self.loading: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.removeprefix("weir.") not in self.waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if not spec:
                continue
            # A folder that merely has a framework's name has no loader.
            if hasattr(spec.loader, "exec_module"):
                if name == "numba":
                    self._prepare_numba()
                else:
                    spec.loader = _Loader(spec.loader, self)
            return spec  # type: ignore[no-any-return]
        return None

    def _prepare_numba(self) -> None:
        """Numba loads the manager by itself, and fails if it cannot."""
        self.waiting.discard("numba")
        if os.environ.get(NUMBA_VARIABLE) == NUMBA_MANAGER and not _has_weir("numba"):
            del os.environ[NUMBA_VARIABLE]

    def install(self, framework: str) -> None:
        adapter = f"weir.{framework}"
        # Either may import the other, and then the outer one's end is the time.
        if framework not in sys.modules or self.loading & {framework, adapter}:
            return
        if framework in self.waiting and framework != "numba":
            self.waiting.discard(framework)
            if _has_weir(framework):
                __import__(adapter)
                sys.modules[adapter].install()


def watch() -> None:
    finder = _Finder(inherited())
    sys.meta_path.insert(0, finder)
    for framework in FRAMEWORKS:  # A .pth file may have imported one already.
        finder.install(framework)
