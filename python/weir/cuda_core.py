"""cuda.core on weir: `weir.cuda_core.MemoryResource()`."""

import inspect
from typing import Any, SupportsInt

from cuda import core

from . import _core
from ._errors import InvalidArgument, in_range
from ._resource import allocate, ordinal
from ._stream import LEGACY, StreamLike, resolve

__all__ = ["MemoryResource"]

# An older Buffer forgets its allocation's stream, and frees on the default one.
_BUFFER_KEEPS_STREAM = "stream" in inspect.signature(core.Buffer.from_handle).parameters


class MemoryResource(core.MemoryResource):  # type: ignore[misc]
    """The default resource of a GPU, given as a number or a Device; by default the current one."""

    def __init__(self, device: Any = None) -> None:  # noqa: ANN401
        self._device = ordinal(getattr(device, "device_id", device))
        self._resource = _core.Resource.default(self._device)
        memory = self._resource.attributes
        self._kind = "device" if memory is None else memory.kind
        self._blocks: dict[int, _core.Block] = {}

    def allocate(self, size: int, stream: StreamLike | None = None) -> Any:  # noqa: ANN401
        """A cuda.core.Buffer for the work that is queued on `stream` from now on."""
        on = resolve(LEGACY if stream is None else stream)
        block = allocate(self._resource, in_range("a size", size), *on)
        more = {"stream": stream} if _BUFFER_KEEPS_STREAM else {}
        buffer = core.Buffer.from_handle(block.pointer, size, mr=self, **more)
        if size:
            self._blocks[block.pointer] = block
        return buffer

    def deallocate(self, ptr: SupportsInt, size: int, stream: StreamLike | None = None) -> None:
        """Frees after the work that `stream` has now. Closing a Buffer calls this."""
        if not size:
            return
        block = self._blocks.get(int(ptr))
        if block is None:
            raise InvalidArgument(f"no live block of this resource starts at {int(ptr):#x}")
        if stream is not None:
            # Once a Buffer has another stream, nothing keeps the first from being closed.
            follow = block.set_stream if _BUFFER_KEEPS_STREAM else block.use_on
            follow(*resolve(stream))
        del self._blocks[int(ptr)]

    @property
    def device_id(self) -> int:
        return self._device

    @property
    def is_device_accessible(self) -> bool:
        return True

    @property
    def is_host_accessible(self) -> bool:
        return self._kind != "device"

    @property
    def is_managed(self) -> bool:
        return self._kind == "managed"
