"""Resources and their statistics."""

import contextlib
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass

from . import _core
from ._errors import Error, InvalidArgument, OutOfMemory, in_range

# What the frameworks' own allocators give, and a texture over an array needs.
TEXTURE_ALIGNMENT = 512


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """A resource leaves at 0 the figures that it does not keep."""

    live_bytes: int
    """Requested and not yet freed."""
    peak_live_bytes: int
    held_bytes: int
    """Physical memory taken from the system."""
    peak_held_bytes: int
    limit: int | None
    pending_bytes: int
    """Freed, but waiting for a stream, a graph or `reclaim()`."""
    pages_mapped: int
    views_built: int
    views_evicted: int
    handovers: int
    """Times that a stream took memory from another by waiting for it on the GPU."""
    asleep_bytes: int = 0
    """The part of the live bytes that is asleep."""
    spilled_bytes: int = 0
    """The part of the live bytes that lies in host memory, under `spill`."""
    peak_spilled_bytes: int = 0


class Resource:
    """A thread-safe source of memory, from text such as "device,limit=8GiB" or "host".

    With no name it is `device` if there is a GPU, and `host` if not.
    """

    def __init__(self, spec: str = "") -> None:
        if not isinstance(spec, str):
            raise TypeError(f"a Resource takes text such as 'device,limit=8GiB', not {spec!r}")
        self._native = _core.Resource(spec)

    @property
    def name(self) -> str:
        """Its kind, such as "device"."""
        return self._native.name

    def statistics(self) -> Statistics:
        """Its figures at this moment."""
        return Statistics(**self._native.statistics())

    def largest_request(self) -> int:
        """The most that one request could get now."""
        return self._native.largest_request()

    def reset_peaks(self) -> None:
        """Sets the peaks of the statistics to the present figures."""
        self._native.reset_peaks()

    def block_size(self, pointer: int) -> int:
        """The bytes that were requested for the live block that starts at `pointer`, or 0."""
        return self._native.block_size(in_range("a pointer", pointer))

    def owns(self, pointer: int) -> bool:
        """Whether a live block of this resource starts at `pointer`."""
        return self.block_size(pointer) != 0

    def set_limit(self, limit: int | None) -> None:
        """Changes the limit, and trims a heap to it. Live blocks stay, even beyond it."""
        self._native.set_limit(None if limit is None else in_range("a limit", limit))

    def trim(self, keep: int = 0) -> None:
        """Gives idle memory back to the system, down to `keep` held bytes."""
        self._native.trim(in_range("keep", keep))

    def reclaim(self) -> None:
        """Waits for the whole GPU, and takes back the frees that could not be fenced.

        No capture may be open, on any thread.
        """
        self._native.reclaim()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resource) and self._native.is_same(other._native)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<weir.Resource {self.name}>"


def live_on_gpu(figures: dict[str, int]) -> int:
    """The part of the live bytes that is held."""
    return figures["live_bytes"] - figures["asleep_bytes"] - figures["spilled_bytes"]


def device_count() -> int:
    """The number of GPUs; 0 without a usable driver."""
    return _core.device_count()


def ordinal(device: int | None) -> int:
    if device is None:
        return _core.current_device()
    return in_range("a GPU's number", device, high=2**31 - 1)


def default_resource(device: int | None = None) -> Resource:
    """What every framework allocates from on a GPU, by default the current one.

    `WEIR_CONF` describes it.
    """
    resource = Resource.__new__(Resource)
    resource._native = _core.Resource.default(ordinal(device))
    return resource


def set_default_resource(device: int | None, resource: Resource) -> None:
    """Replaces a GPU's default resource in this process. Live blocks return to the old one.

    Call it before PyTorch starts CUDA and before CuPy's first array on that GPU, since both keep
    the resource that they begin with.
    """
    if not isinstance(resource, Resource):
        raise TypeError(f"a default must be a weir.Resource, not {resource!r}")
    memory = resource._native.attributes
    if memory is not None and memory.kind == "host":
        raise InvalidArgument("a GPU cannot use `host` memory. Choose `pinned`")
    gpu = ordinal(device)
    if framework := _framework_with_default(gpu):
        raise Error(
            f"set_default_resource() came too late: {framework} already uses the present default, "
            "and would keep it. Call this earlier, or set WEIR_CONF. Resource.set_limit() works at "
            "any time"
        )
    resource._native.make_default(gpu)


def _framework_with_default(device: int) -> str | None:
    backend = sys.modules.get("weir.torch")
    if backend and backend.is_active() and sys.modules["torch"].cuda.is_initialized():
        return "PyTorch"
    pools = sys.modules.get("weir._cupy_pools")
    return "CuPy" if pools and pools.device_allocator.has_used(device) else None


def allocate(
    resource: _core.Resource,
    size: int,
    stream: _core.Stream | int | None,
    owner: object,
    free_pending: Callable[[], None] = lambda: None,
) -> _core.Block:
    """For a framework, whose dead arrays may be waiting in reference cycles."""
    for collects in (False, True):
        try:
            with contextlib.closing(_core.SpillScope(False)):
                return _core.Block(resource, size, stream, owner, TEXTURE_ALIGNMENT)
        except OutOfMemory:
            if collects:
                gc.collect()
            free_pending()
    return _core.Block(resource, size, stream, owner, TEXTURE_ALIGNMENT)
