"""Numba on weir: `weir.numba.install()`, or NUMBA_CUDA_MEMORY_MANAGER=weir.numba."""

import ctypes
import weakref
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from . import _core
from ._children import inherit
from ._errors import Error, NotSupported, OutOfMemory
from ._resource import allocate

__all__ = ["install", "is_active"]

_CUDA_ERROR_OUT_OF_MEMORY = 2


class _OutOfMemory(driver.CudaAPIError, OutOfMemory):  # type: ignore[misc]
    """Also what Numba's own manager raises."""


class _Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba names no stream. So a block is ready for all, and its free waits as cudaFree does."""

    interface_version = 1

    def __init__(self, *, context: Any) -> None:  # noqa: ANN401
        super().__init__(context=context)
        # Not by address, which comes round again after a reset.
        self._blocks: dict[object, _core.Block] = {}

    @property
    def _resource(self) -> _core.Resource:
        return _core.Resource.default(int(self.context.device.id))

    def initialize(self) -> None:
        """The resource is made on first use."""

    def memalloc(self, size: int) -> object:
        try:
            block = allocate(self._resource, size, None, None)
        except OutOfMemory as error:
            raise _OutOfMemory(_CUDA_ERROR_OUT_OF_MEMORY, str(error)) from None
        key = object()
        self._blocks[key] = block
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(block.pointer),
            size,
            finalizer=lambda: self._drop(key),
        )

    def _drop(self, key: object) -> None:
        self.deallocations.add_item(self._free, key)
        self.deallocations.clear()  # It does nothing under defer_cleanup().

    def _free(self, key: object) -> None:
        if key in self._blocks:
            self._wait()  # If this fails, the block is kept.
            self._blocks.pop(key, None)

    def _wait(self) -> None:
        self.context.push()  # Any thread can drop an array.
        try:
            self.context.synchronize()
        finally:
            self.context.pop()

    def reset(self) -> None:
        if self._blocks:
            self._wait()
            self._blocks.clear()
        super().reset()

    def get_memory_info(self) -> object:
        free, total = driver.driver.cuMemGetInfo()
        figures = self._resource.statistics()
        total = min(total, figures["limit"] or total)
        free = min(free + figures["held_bytes"], total) - figures["live_bytes"]
        return cuda.MemoryInfo(free=max(free, 0), total=total)

    def get_ipc_handle(self, memory: object) -> object:
        try:
            return super().get_ipc_handle(memory)
        except driver.CudaAPIError as error:
            raise NotSupported(
                "Numba's IPC does not work on virtual memory. Set WEIR_CONF=stitch=false"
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
