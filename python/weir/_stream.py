"""weir's own streams, and other libraries'."""

from typing import Any, Protocol
from weakref import WeakValueDictionary

from . import _core
from ._errors import InvalidArgument, in_range
from ._resource import ordinal

LEGACY = 1
PER_THREAD = 2

# A handle that comes back as an integer, as through DLPack, is then still held alive.
_ours: WeakValueDictionary[int, _core.Stream] = WeakValueDictionary()


class _Standard(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _Torch(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CuPy(Protocol):
    @property
    def ptr(self) -> int: ...


StreamLike = int | _Standard | _Torch | _CuPy


class Stream:
    """A non-blocking CUDA stream, by default on the current GPU. Lower priority is more urgent."""

    def __init__(self, device: int | None = None, *, priority: int = 0) -> None:
        priority = in_range("priority", priority, -(2**31), 2**31 - 1)
        self._native = _core.Stream(ordinal(device), priority)
        _ours[self.handle] = self._native

    @property
    def handle(self) -> int:
        """The CUstream, as an integer."""
        return self._native.handle

    @property
    def device(self) -> int:
        """The number of its GPU."""
        return self._native.device

    def is_capturing(self) -> bool:
        """Whether its work is being captured into a graph."""
        return self._native.is_capturing()

    def is_done(self) -> bool:
        """Whether all queued work has finished. It raises CaptureError during a capture."""
        return self._native.is_done()

    def synchronize(self) -> None:
        """Waits for all queued work. It raises CaptureError during a capture."""
        self._native.synchronize()

    def wait(self, other: StreamLike) -> None:
        """Makes later work wait, on the GPU, for the work that `other` has now."""
        self._native.wait(resolve(other)[0])

    def __cuda_stream__(self) -> tuple[int, int]:
        self._native.require_alive()
        return 0, self.handle

    def __repr__(self) -> str:
        return f"<weir.Stream {self.handle:#x} on GPU {self.device}>"


def _handle_of(stream: Any) -> int:  # noqa: ANN401
    if isinstance(stream, int) and not isinstance(stream, bool):
        return stream
    if (described := getattr(stream, "__cuda_stream__", None)) is not None:
        # The first version of the protocol had an attribute.
        version, handle = described() if callable(described) else described
        if version != 0:
            raise InvalidArgument(f"__cuda_stream__ has version {version}. Pass the handle instead")
        return int(handle)
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    # CuPy's memory and events have a `ptr` too.
    if hasattr(stream, "ptr") and hasattr(stream, "wait_event"):
        return int(stream.ptr)
    raise TypeError(
        f"{stream!r} is not a stream. Pass a weir.Stream, a stream of PyTorch or CuPy, "
        "an object with __cuda_stream__, or a handle"
    )


def resolve(stream: StreamLike) -> tuple[_core.Stream | int, object]:
    """The stream as the extension takes it, and the object that keeps it alive."""
    handle = in_range("a stream's handle", _handle_of(stream))
    # After a device reset, the driver can give the same handle to somebody else's stream.
    if (ours := _ours.get(handle)) is not None and not ours.is_gone:
        return ours, ours
    if handle <= LEGACY:
        # PyTorch has an object for each GPU's default stream.
        device = getattr(stream, "device_index", None)
        return LEGACY if device is None else _core.Stream.legacy(device), None
    # The driver would crash on it.
    if PER_THREAD < handle < 4096:
        raise InvalidArgument(f"{handle} is not a stream's handle. Pass the stream itself")
    return handle, None if isinstance(stream, int) else stream
