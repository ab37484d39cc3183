"""Scopes, and the checking mode's reports."""

import contextlib
from collections.abc import Iterator

from . import _core


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Names the owner of what this thread allocates inside, for errors and the checking mode."""
    if not isinstance(name, str):
        raise TypeError(f"a scope's name must be a str, not {type(name).__name__}")
    with contextlib.closing(_core.Scope(name)):
        yield


def check_memory() -> int:
    """Looks at every block under `check=true`, and counts the findings since the last call.

    Findings are printed to standard error. Synchronise first to cover the work on live blocks.
    """
    return _core.check_memory()


def report_leaks() -> int:
    """Prints the live blocks under `check=true` to standard error, and counts them."""
    return _core.report_leaks()
