"""CuPy's default memory pools, on weir. The extension has the common case of `malloc`."""

import contextlib
import functools
import gc
import operator
import os
import warnings
from typing import Any

import cupy
from cupy import cuda

from . import _core, _cupy_hooks
from ._errors import NotSupported, OutOfMemory, in_range
from ._resource import live_on_gpu

_UNLIMITED = 2**64 - 1
# A capture does without the streams' freed memory if that is less than this part of the room left.
_NEGLIGIBLE = 1 / 16


def _unless_replaced(default: object, kind: type) -> object:
    """A pool of another class, which the program has made the default, is left as it is."""
    return default if type(default) is kind else kind()


_device_pool = _unless_replaced(cupy.get_default_memory_pool(), cuda.MemoryPool)
_pinned_pool = _unless_replaced(cupy.get_default_pinned_memory_pool(), cuda.PinnedMemoryPool)


def _is_capturing(stream: Any) -> bool:  # noqa: ANN401
    try:
        return bool(stream.is_capturing())
    except RuntimeError:  # The capture is invalidated, or is one that the legacy stream would join.
        return True


class _Allocator:
    """What the two kinds of memory have in common."""

    def __init__(self, pool: object, pointer_class: type, *, is_pinned: bool) -> None:
        self._is_pinned = is_pinned
        self._pools: dict[int, _core.ArrayPool] = {}
        self.malloc = _core.make_cupy_malloc(
            pool, is_pinned, pointer_class, self._allocate, self._allocate_when_full
        )

    def usage(self) -> _core.PoolUsage:
        raise NotImplementedError

    def pools(self) -> list[_core.ArrayPool]:
        """Those that the pool's methods act on, which have one resource. It makes none."""
        raise NotImplementedError

    def _resource(self, device: int) -> _core.Resource:
        raise NotImplementedError

    def _allocate_from_cupy(self, size: int) -> object:
        raise NotImplementedError

    def _free_cupy_s_own(self) -> None:
        raise NotImplementedError

    def limit(self) -> int:
        """0 if there is none."""
        limit = self.usage().limit
        return 0 if limit == _UNLIMITED else limit

    def has_used(self, device: int) -> bool:
        return device in self._pools

    def _pool(self) -> _core.ArrayPool:
        device = cuda.runtime.getDevice()
        if device not in self._pools:
            resource = self._resource(device)
            self._pools[device] = _core.ArrayPool.of(
                self._is_pinned, resource, device, self.usage()
            )
        return self._pools[device]

    def _allocate(self, size: int) -> object:
        size = in_range("a size", size)
        try:
            return self._pool().allocate(size)
        except OutOfMemory:
            pass
        except NotSupported as error:  # As in a context that PyCUDA has made.
            warnings.warn(f"weir leaves some arrays to CuPy's own pool: {error}", stacklevel=2)
            return self._allocate_from_cupy(size)
        return self._allocate_when_full(size)

    def _allocate_when_full(self, size: int) -> object:
        gc.collect()
        self._free_cupy_s_own()
        pool = self._pool()
        if pool.late_bytes and not _is_capturing(cuda.get_current_stream()):
            pool.reclaim()
        try:
            with contextlib.closing(_core.SpillScope(True)):
                return pool.allocate(size)
        except OutOfMemory as error:
            figures = pool.resource.statistics()
            limit = min(filter(None, (self.limit(), figures["limit"])), default=0)
            total = self.usage().used_bytes if limit == self.limit() > 0 else figures["live_bytes"]
            raise cuda.memory.OutOfMemoryError(size, total, limit) from error

    def free_bytes(self) -> int:
        """What the resource holds beyond everybody's live blocks, as far as the limit allows."""
        usage = self.usage()
        pools = self.pools()
        if not pools:
            return 0
        figures = pools[0].resource.statistics()
        idle = figures["held_bytes"] - live_on_gpu(figures) + sum(p.late_bytes for p in pools)
        idle -= usage.used_bytes - usage.requested_bytes
        return max(min(idle, usage.limit - usage.used_bytes), 0)

    def count_free_blocks(self) -> int:
        return sum(pool.resource.count_free_ranges() for pool in self.pools()[:1])

    def free_all_blocks(self, stream: object = None) -> None:
        self._free_cupy_s_own()
        for pool in self.pools():
            # Another library may have begun a capture on one of these.
            streams = filter(None, (cuda.get_current_stream(), stream))
            may_wait = not any(map(_is_capturing, streams))
            figures = pool.resource.statistics()
            has_idle = figures["held_bytes"] > live_on_gpu(figures) or figures["peak_spilled_bytes"]
            if may_wait and (pool.late_bytes or has_idle):
                pool.reclaim()
            pool.resource.trim(0)


class _DeviceAllocator(_Allocator):
    """CuPy's own pool still has the arrays from before install(), and still keeps the limit."""

    def __init__(self) -> None:
        super().__init__(_device_pool, cuda.MemoryPointer, is_pinned=False)
        self._usages: dict[int, _core.PoolUsage] = {}

    def usage(self) -> _core.PoolUsage:
        device = cuda.runtime.getDevice()
        if device not in self._usages:
            self._usages.setdefault(device, self.with_limit(_core.PoolUsage.make()))
        return self._usages[device]

    def with_limit(self, usage: _core.PoolUsage) -> _core.PoolUsage:
        limit = self.limit()
        held = cuda.MemoryPool.total_bytes(_device_pool)
        usage.limit = max(limit - held, 0) if limit else _UNLIMITED
        return usage

    def limit(self) -> int:
        return int(cuda.MemoryPool.get_limit(_device_pool))

    def pools(self) -> list[_core.ArrayPool]:
        pool = self._pools.get(cuda.runtime.getDevice())
        return [] if pool is None else [pool]

    def _resource(self, device: int) -> _core.Resource:
        return _core.Resource.default(device)

    def _allocate_from_cupy(self, size: int) -> object:
        return cuda.MemoryPool.malloc(_device_pool, size)

    def _free_cupy_s_own(self) -> None:
        cuda.MemoryPool.free_all_blocks(_device_pool)
        self.with_limit(self.usage())

    def _allocate(self, size: int) -> object:
        malloc = functools.partial(super()._allocate, size)
        if not cuda.memory_hook._has_memory_hooks() or not cuda.memory_hook.get_memory_hooks():
            return malloc()
        return _cupy_hooks.allocate(malloc, operator.index(size), self._pool().resource)

    def prepare_for_capture(self) -> None:
        """A graph can have freed memory only after a wait for the GPU, which must come first."""
        pool, usage = self._pool(), self.usage()
        figures = pool.resource.statistics()
        cached = figures["pending_bytes"] + pool.late_bytes
        room = min(
            cuda.runtime.memGetInfo()[0],
            (figures["limit"] or _UNLIMITED) - figures["held_bytes"],
            usage.limit - usage.used_bytes - cached,
        )
        if cached > max(room, 0) * _NEGLIGIBLE and not _is_capturing(cuda.get_current_stream()):
            pool.reclaim()


class _PinnedAllocator(_Allocator):
    """CuPy has one pool of pinned memory for all GPUs."""

    def __init__(self) -> None:
        super().__init__(_pinned_pool, cuda.PinnedMemoryPointer, is_pinned=True)
        self._usage = _core.PoolUsage.make()

    def usage(self) -> _core.PoolUsage:
        return self._usage

    def pools(self) -> list[_core.ArrayPool]:
        return list(self._pools.values())

    def _resource(self, device: int) -> _core.Resource:
        return _core.default_pinned(device)

    def _allocate_from_cupy(self, size: int) -> object:
        return cuda.PinnedMemoryPool.malloc(_pinned_pool, size)

    def _free_cupy_s_own(self) -> None:
        """It also lets go of the sources of finished copies."""
        cuda.PinnedMemoryPool.free_all_blocks(_pinned_pool)


device_allocator = _DeviceAllocator()
pinned_allocator = _PinnedAllocator()


class MemoryPool(cuda.MemoryPool):  # type: ignore[misc]
    """The class of CuPy's default pool under weir. Its methods act on the current GPU."""

    __slots__ = ()
    malloc = device_allocator.malloc

    def used_bytes(self) -> int:
        return int(super().used_bytes()) + device_allocator.usage().used_bytes

    def free_bytes(self) -> int:
        return int(super().free_bytes()) + device_allocator.free_bytes()

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        return int(super().n_free_blocks()) + device_allocator.count_free_blocks()

    def free_all_blocks(self, stream: object = None) -> None:
        device_allocator.free_all_blocks(stream)

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        before = self.get_limit()
        super().set_limit(size, fraction)
        device_allocator.with_limit(device_allocator.usage())
        # What the streams have freed is counted only under a limit.
        if 0 < self.get_limit() < (before or _UNLIMITED):
            self.free_all_blocks()


class PinnedMemoryPool(cuda.PinnedMemoryPool):  # type: ignore[misc]
    """The class of CuPy's default pinned pool under weir. It has a device pool's methods too."""

    __slots__ = ()
    malloc = pinned_allocator.malloc

    def used_bytes(self) -> int:
        return pinned_allocator.usage().used_bytes

    def free_bytes(self) -> int:
        return pinned_allocator.free_bytes()

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        return int(super().n_free_blocks()) + pinned_allocator.count_free_blocks()

    def free_all_blocks(self) -> None:
        pinned_allocator.free_all_blocks()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        """A fraction is one of the machine's memory. 0 is no limit."""
        if fraction is not None:
            if size is not None or not 0 <= fraction <= 1:
                raise ValueError("pass either a size, or a fraction from 0 to 1")
            size = int(fraction * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        pinned_allocator.usage().limit = in_range("a limit", int(size or 0)) or _UNLIMITED

    def get_limit(self) -> int:
        return pinned_allocator.limit()


def take_over_default_pools() -> None:
    """The objects stay the same, since a program may have fetched them already."""
    _core.set_class(_device_pool, MemoryPool)
    if _core.has_default_pinned():
        _core.set_class(_pinned_pool, PinnedMemoryPool)
