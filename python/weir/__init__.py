"""CUDA memory resources: one heap for PyTorch, CuPy, Numba and cuda.core.

Importing this loads neither the driver nor a framework.
"""

import importlib as _importlib
import typing as _typing

from . import _core
from ._buffer import Buffer
from ._debugging import check_memory, report_leaks, scope
from ._errors import CaptureError, DriverError, Error, InvalidArgument, NotSupported, OutOfMemory
from ._regions import RegionStatistics, region, region_statistics, sleep, wake
from ._resource import Resource, Statistics, default_resource, device_count, set_default_resource
from ._stream import Stream

__version__ = _core.version
__all__ = [
    "Buffer",
    "CaptureError",
    "DriverError",
    "Error",
    "InvalidArgument",
    "NotSupported",
    "OutOfMemory",
    "RegionStatistics",
    "Resource",
    "Statistics",
    "Stream",
    "check_memory",
    "default_resource",
    "device_count",
    "region",
    "region_statistics",
    "report_leaks",
    "scope",
    "set_default_resource",
    "sleep",
    "wake",
]

# So that tracebacks and pickles have the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

if not _typing.TYPE_CHECKING:  # A checker would take any name for valid.

    def __getattr__(name: str) -> object:
        """Imports an adapter, and so its framework, only when it is named."""
        if name in ("cuda_core", "cupy", "numba", "torch"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
