"""Tells weir what happens to CuPy's streams."""

import functools
from collections.abc import Callable
from typing import Any

from cupy import cuda

from . import _core, _cupy_pools


def _watch_captures() -> None:
    """A wait for the whole GPU would break one."""
    streams = cuda.Stream.__base__  # It is also that of ExternalStream.
    begin, end = streams.begin_capture, streams.end_capture

    @functools.wraps(begin)
    def begin_capture(self: Any, *arguments: object, **options: object) -> None:  # noqa: ANN401
        if not self.is_capturing():
            _cupy_pools.device_allocator.prepare_for_capture()
        device = self.device_id if self.device_id >= 0 else cuda.runtime.getDevice()
        capture = _core.AnnouncedCapture(device)
        try:
            begin(self, *arguments, **options)
            # So it also ends with a stream whose capture is abandoned.
            self._weir_capture = capture
        finally:
            del capture  # A traceback would keep it.

    @functools.wraps(end)
    def end_capture(self: Any) -> object:  # noqa: ANN401
        try:
            return end(self)
        finally:
            self._weir_capture = None

    streams.begin_capture, streams.end_capture = begin_capture, end_capture


def _watch_lifetimes() -> None:
    """A later stream gets a destroyed one's freed arrays, as it may in CuPy's own pool."""
    create = cuda.Stream.__init__

    @functools.wraps(create)
    def create_and_note(self: Any, *arguments: object, **options: object) -> None:  # noqa: ANN401
        create(self, *arguments, **options)
        if self.device_id >= 0:
            _core.note_cupy_stream_creation(self.ptr)

    # Module globals may be gone at exit.
    destroy, note = cuda.Stream.__del__, _core.note_cupy_stream_destruction

    @functools.wraps(destroy)
    def note_and_destroy(self: Any) -> None:  # noqa: ANN401
        if self.device_id >= 0:  # Default and external streams name no device.
            note(self.ptr)
        destroy(self)

    cuda.Stream.__init__, cuda.Stream.__del__ = create_and_note, note_and_destroy


def _watch_host_functions() -> None:
    """One can drop an array, which a free that calls CUDA would leak."""

    def noting(queue: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(queue)
        def queue_noted(self: object, callback: Callable[..., object], arg: object) -> None:
            def call(*arguments: object) -> object:
                _core.note_host_function()
                return callback(*arguments)

            queue(self, call, arg)

        return queue_noted

    streams = cuda.Stream.__base__
    streams.launch_host_func = noting(streams.launch_host_func)
    streams.add_callback = noting(streams.add_callback)


def watch() -> None:
    _watch_captures()
    _watch_lifetimes()
    _watch_host_functions()
