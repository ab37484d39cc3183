"""Numba on weir: `weir.numba.install()`, or NUMBA_CUDA_MEMORY_MANAGER=weir.numba."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from . import _core
from ._children import inherit
from ._errors import Error, NotSupported, OutOfMemory
from ._resource import allocate, live_on_gpu

__all__ = ["install", "is_active"]

_CUDA_ERROR_OUT_OF_MEMORY = 2


class _OutOfMemory(driver.CudaAPIError, OutOfMemory):  # type: ignore[misc]
    """Also what Numba's own manager raises."""


class _PendingFrees(driver._PendingDeallocs):  # type: ignore[misc]
    """Numba's queue decides when a batch is due. One wait for the GPU then frees all its blocks."""

    def __init__(self, wait: Callable[[], bool]) -> None:
        super().__init__()
        self._wait = wait
        self.blocks: dict[object, _core.Block] = {}

    def clear(self) -> None:
        if self.is_disabled:
            return
        batch = list(self.blocks)  # The wait does not cover those that are added during it.
        if batch and not self._wait():
            return
        for key in batch:
            self.blocks.pop(key, None)
        super().clear()


def _free_block(_: None) -> None:
    """Stands for a block in Numba's queue and in its log."""


class _Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba names no stream. So a block is ready for all, and is freed after a wait for the GPU."""

    interface_version = 1

    def __init__(self, *, context: Any) -> None:  # noqa: ANN401
        super().__init__(context=context)
        _core.open_default_heaps()
        # Not by address, which comes round again after a reset.
        self._blocks: dict[object, _core.Block] = {}
        self.deallocations = _PendingFrees(self._wait)

    @property
    def _resource(self) -> _core.Resource:
        return _core.Resource.default(int(self.context.device.id))

    def initialize(self) -> None:
        if not self.deallocations.memory_capacity:
            self.deallocations.memory_capacity = self.get_memory_info().total

    def memalloc(self, size: int) -> object:
        try:
            block = allocate(self._resource, size, None, None, self.deallocations.clear)
        except OutOfMemory as error:
            raise _OutOfMemory(_CUDA_ERROR_OUT_OF_MEMORY, str(error)) from None
        key = object()
        self._blocks[key] = block
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(block.pointer),
            size,
            finalizer=lambda: self._drop(key, size),
        )

    def _drop(self, key: object, size: int) -> None:
        if key in self._blocks:
            self.deallocations.blocks[key] = self._blocks.pop(key)
            self.deallocations.add_item(_free_block, None, size)

    def _wait(self) -> bool:
        return self._resource.synchronize_unless_capturing(int(self.context.device.id))

    def reset(self) -> None:
        if self._blocks or self.deallocations.blocks:
            self.context.push()  # Any thread can close Numba.
            try:
                self.context.synchronize()
            finally:
                self.context.pop()
            self._blocks.clear()
            self.deallocations.blocks.clear()
        super().reset()

    def get_memory_info(self) -> Any:  # noqa: ANN401
        free, total = driver.driver.cuMemGetInfo()
        if hasattr(ctypes.CDLL("libcuda.so.1"), "weir_preload_get_proc_address"):
            return cuda.MemoryInfo(free=free, total=total)  # These have the heap's figures already.
        figures = self._resource.statistics()
        total = min(total, figures["limit"] or total)
        free = min(free + figures["held_bytes"], total) - live_on_gpu(figures)
        return cuda.MemoryInfo(free=max(free, 0), total=total)

    def get_ipc_handle(self, memory: object) -> object:
        try:
            return super().get_ipc_handle(memory)
        except driver.CudaAPIError as error:
            raise NotSupported(
                "Numba's IPC does not work on virtual memory. "
                "Use `weir run --preload`, or set WEIR_CONF=stitch=false"
            ) from error


# The name that Numba looks for.
_numba_memory_manager = _Manager


def _managers() -> list[object]:
    contexts = (device.primary_context for device in driver.driver.devices.values())
    return [context.memory_manager for context in contexts if context is not None]


def install() -> None:
    """Makes Numba take device memory from weir, here and in child processes.

    It must come before Numba first uses a GPU.
    """
    if not all(isinstance(manager, _Manager) for manager in _managers()):
        raise Error(
            "Numba has already used a GPU with another memory manager. "
            "Call weir.numba.install() earlier, or start the program with `weir run`"
        )
    cuda.set_memory_manager(_Manager)
    inherit("numba")


def is_active() -> bool:
    """Whether Numba allocates from weir, or will once it uses a GPU."""
    driver._ensure_memory_manager()
    return driver._memory_manager is _Manager
