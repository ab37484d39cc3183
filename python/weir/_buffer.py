"""Buffer, and the protocols through which other libraries use one."""

from __future__ import annotations

import sys
from typing import Any, Literal, NoReturn, Protocol

from . import _core
from ._errors import InvalidArgument, NotSupported, in_range
from ._resource import Resource
from ._stream import LEGACY, StreamLike, resolve

_DLPACK_TYPES = {"host": 1, "device": 2, "pinned": 3, "managed": 13}
_CPU = (_DLPACK_TYPES["host"], 0)
_UNORDERED = -1


class _Tensor(Protocol):
    def __dlpack__(self, /, *, stream: Any = ...) -> Any: ...  # noqa: ANN401
    def __dlpack_device__(self) -> tuple[Any, int]: ...


def _default_stream(memory: _core.Attributes | None) -> _core.Stream | int | None:
    if memory is not None and memory.kind == "host":
        return None
    return LEGACY if memory is None or memory.device < 0 else _core.Stream.legacy(memory.device)


def _consumer(stream: StreamLike) -> StreamLike:
    """DLPack passes only a handle. CuPy's is that of its current stream, which it may destroy."""
    cuda = sys.modules.get("cupy.cuda")
    if cuda is not None and isinstance(stream, int):
        current: StreamLike = cuda.get_current_stream() if _core.device_count() else stream
        if getattr(current, "ptr", None) == stream:
            return current
    return stream


class Buffer(_core.BufferProtocol):
    """`size` bytes for the work that is queued on `stream` from now on, freed in stream order.

    The default is the legacy stream of the memory's GPU, and no stream for `host` memory. A stream
    object is kept alive; an integer handle must be alive at the free.
    `alignment` is a power of two.
    """

    _block: _core.Block | None = None

    def __init__(
        self,
        resource: Resource,
        size: int,
        stream: StreamLike | None = None,
        *,
        alignment: int = 256,
    ) -> None:
        if not isinstance(resource, Resource):
            raise TypeError(f"a Buffer comes from a weir.Resource, not from {resource!r}")
        native = resource._native
        memory = native.attributes
        on, owner = (_default_stream(memory), None) if stream is None else resolve(stream)
        alignment = in_range("an alignment", alignment)
        self._block = _core.Block(native, in_range("a size", size), on, owner, alignment)

    @classmethod
    def from_dlpack(cls, tensor: _Tensor, stream: StreamLike | None = None) -> Buffer:
        """The bytes of a contiguous, writable tensor, for use on `stream`. Nothing is copied.

        The free waits on the host for the Buffer's streams, and then lets go of the tensor.
        """
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"a {type(tensor).__name__} has no __dlpack__. Pass a tensor or array")
        where, device = tensor.__dlpack_device__()
        if where not in _DLPACK_TYPES.values():
            raise NotSupported(
                f"DLPack device type {int(where)} is neither CUDA nor the CPU. "
                "Copy the tensor to one of them"
            )
        native, owner = (None, None) if stream is None else resolve(stream)
        request: dict[str, Any] = {}
        if where in (_DLPACK_TYPES["device"], _DLPACK_TYPES["managed"]):
            if native is None:
                native = _core.Stream.legacy(device) if where == _DLPACK_TYPES["device"] else LEGACY
            request["stream"] = native if isinstance(native, int) else native.handle
        try:
            capsule = tensor.__dlpack__(**request, **{"max_version": (1, 0)})
        except TypeError:  # It is from before DLPack 1.0.
            capsule = tensor.__dlpack__(**request)
        buffer = cls.__new__(cls)
        buffer._block = _core.Block.from_capsule(capsule, native, owner)
        return buffer

    @property
    def _open(self) -> _core.Block:
        if (block := self._block) is None:
            raise InvalidArgument("the Buffer was closed, and has no memory any more")
        return block

    @property
    def pointer(self) -> int:
        """0 if it is empty."""
        return self._open.pointer

    @property
    def size(self) -> int:
        """In bytes; 0 if it is closed."""
        block = self._block
        return 0 if block is None else block.size

    @property
    def kind(self) -> Literal["host", "pinned", "device", "managed"]:
        """The kind of its memory."""
        return self._open.attributes.kind

    @property
    def device(self) -> int | None:
        """The GPU that it is on or was made for."""
        device = self._open.attributes.device
        return None if device < 0 else device

    @property
    def closed(self) -> bool:
        """Whether close() has been called."""
        return self._block is None

    def use_on(self, stream: StreamLike) -> None:
        """The memory is reused only after what `stream` has been given by the time of the free."""
        self._open.use_on(*resolve(stream))

    def close(self) -> None:
        """Frees it now, or with the last array or memoryview that was made from it."""
        self._block = None

    def __enter__(self) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self.closed:
            return "<weir.Buffer, closed>"
        return f"<weir.Buffer of {self.size} bytes of {self.kind} memory at {self.pointer:#x}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a weir.Buffer cannot be pickled or copied. Copy its contents instead")

    def __dlpack_device__(self) -> tuple[int, int]:
        memory = self._open.attributes
        return _DLPACK_TYPES[memory.kind], memory.device if memory.kind == "device" else 0

    def __dlpack__(
        self,
        *,
        stream: StreamLike | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:  # noqa: ANN401
        """One axis of uint8. `stream` waits for the Buffer's, and the free follows both."""
        block = self._open
        own = self.__dlpack_device__()
        device = own if dl_device is None else (int(dl_device[0]), dl_device[1])
        on_cpu = block.attributes.kind != "device"
        if copy or not (device == own or (device == _CPU and on_cpu)):
            raise BufferError("a weir.Buffer is exported only where it lies. Copy the result")
        if stream is None and on_cpu:  # The consumer may be the CPU, or the legacy stream.
            block.order_before(None)
            if device != _CPU and (legacy := _default_stream(block.attributes)) is not None:
                block.use_on(legacy, None)
            # PyTorch takes pinned memory only as the CPU's, and exports its own in the same way.
            if dl_device is None and block.attributes.kind == "pinned":
                device = _CPU
        elif stream != _UNORDERED:
            native, owner = resolve(LEGACY if stream is None else _consumer(stream))
            block.order_before(native)
            block.use_on(native, owner)
        return block.as_array(*device).__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        block = self._open
        if block.attributes.kind == "host":
            raise AttributeError("a GPU cannot use host memory. Choose a pinned resource")
        # Such a consumer holds only this object, so close() must leave it the memory.
        self._lent = block
        return {
            "version": 3,
            "shape": (block.size,),
            "typestr": "|u1",
            "strides": None,
            "data": (block.pointer, False),
            "stream": block.stream or None,
        }

    def _host_array(self) -> object:
        block = self._open
        if block.attributes.kind == "device":
            raise BufferError("the CPU cannot use device memory. Choose a pinned or host resource")
        block.order_before(None)
        return block.as_array(*_CPU)
