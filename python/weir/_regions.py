"""Memory that gives its pages back for a while, and returns at the same addresses."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from . import _core


@dataclass(frozen=True)
class RegionStatistics:
    """Over all GPUs. The first two make up the region's live bytes."""

    awake_bytes: int
    asleep_bytes: int
    held_bytes: int
    """The GPU memory that it holds."""
    host_bytes: int
    """The pinned memory of its host copy."""


def _checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a region's name must be a str, not {type(name).__name__}")
    return name


@contextlib.contextmanager
def region(name: str, *, keep: bool = True) -> Iterator[None]:
    """Puts what this thread allocates inside, from any framework, in the region `name`.

    With `keep=False` a sleep drops its contents. That must be the same each time.
    """
    with contextlib.closing(_core.Region(_checked(name), bool(keep))):
        yield


def sleep(*regions: str) -> None:
    """Waits for the GPUs, saves what is live in the regions, and gives their pages back.

    With no name it takes all of weir's heaps on the GPUs. Nothing may use that memory until wake().
    """
    names = list(map(_checked, regions))
    # PyTorch keeps dropped pools, and tensors that other processes have finished with.
    if (backend := sys.modules.get("weir.torch")) and backend.is_active():
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            cuda.ipc_collect()
            cuda.empty_cache()
    _core.sleep(names)


def wake(*regions: str, keep_host_copy: bool = False) -> None:
    """Brings back the same addresses and contents. With no name it wakes all that is asleep.

    `keep_host_copy` keeps the pinned memory, which makes the next sleep faster.
    """
    _core.wake(list(map(_checked, regions)), bool(keep_host_copy))


def region_statistics(name: str) -> RegionStatistics:
    """The figures of the region `name`."""
    return RegionStatistics(*_core.region_statistics(_checked(name)))
