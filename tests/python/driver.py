"""The few driver calls that the tests make themselves, on the real driver or the simulated one."""

import contextlib
import ctypes
import functools
import threading
import time
from ctypes import byref, c_int, c_uint, c_void_p

import weir


@functools.cache
def library():
    return ctypes.CDLL("libcuda.so.1")


def is_simulated():
    return weir.device_count() > 0 and hasattr(library(), "weir_sim_control")


def address_of(name, version=12020):
    address = c_void_p()
    library().cuGetProcAddress_v2(name.encode(), byref(address), version, ctypes.c_uint64(0), None)
    return address.value


def call(name, *arguments, version=12020):
    function = ctypes.CFUNCTYPE(c_int, *[c_void_p] * len(arguments))(address_of(name, version))
    result = function(*arguments)
    assert result in (0, 600), f"{name} gave {result}"
    return result


def made_by(name, *arguments, version=12020):
    handle = c_void_p()
    call(name, byref(handle), *arguments, version=version)
    return handle.value


def make_current(device):
    call("cuInit", 0)
    call("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain", device))


@contextlib.contextmanager
def current(context):
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        made_by("cuCtxPopCurrent")


@functools.cache
def green_context():
    whole, part = (ctypes.create_string_buffer(1024) for _ in range(2))
    call("cuDeviceGetDevResource", 0, whole, 1, version=12040)
    call("cuDevSmResourceSplitByCount", part, byref(c_uint(1)), whole, None, 0, 8, version=12040)
    description = made_by("cuDevResourceGenerateDesc", part, 1, version=12040)
    green = made_by("cuGreenCtxCreate", description, 0, 1, version=12040)
    return made_by("cuCtxFromGreenCtx", green, version=12040)


def has_context(device):
    active = c_int()
    call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(active))
    return bool(active.value)


def handle(stream):
    return stream if isinstance(stream, int) else stream.__cuda_stream__()[1]


class RawStream:
    """Another library's stream, which is destroyed with its object."""

    def __init__(self):
        self._handle = made_by("cuStreamCreate", 1)

    def __cuda_stream__(self):
        return 0, self._handle

    def __del__(self):
        call("cuStreamDestroy", self._handle)


def synchronize(stream):
    call("cuStreamSynchronize", handle(stream))


def is_idle(stream):
    return call("cuStreamQuery", handle(stream)) == 0


def fill(buffer, value, stream):
    call("cuMemsetD8Async", buffer.pointer, value, buffer.size, handle(stream))


def pinned(size):
    """Never freed, since that would wait for the GPU."""
    return (ctypes.c_ubyte * size).from_address(made_by("cuMemHostAlloc", size, 0))


def copy_out(target, pointer, stream):
    call("cuMemcpyAsync", ctypes.addressof(target), pointer, len(target), handle(stream))


@contextlib.contextmanager
def stalled(stream):
    """Holds the stream back until the block ends, or the function that it yields is called."""
    word = pinned(4)
    word[:] = [0] * 4
    call("cuStreamWaitValue32", handle(stream), ctypes.addressof(word), 1, 1)
    late = []

    def release():
        word[0] = 1

    watchdog = threading.Timer(10, lambda: (late.append(True), release()))
    watchdog.start()
    try:
        yield release
    finally:
        watchdog.cancel()
        release()
    assert not late, "the host waited for a stalled stream"


@contextlib.contextmanager
def captured(stream):
    """Yields a function that destroys the graph. It fails if the capture was broken."""
    graph = c_void_p()
    call("cuStreamBeginCapture", handle(stream), 0)
    try:
        yield lambda: call("cuGraphDestroy", graph)
    finally:
        call("cuStreamEndCapture", handle(stream), byref(graph))


def waits_for(stream, call):
    """Only another Python thread releases the stream, so a call that keeps the GIL never ends."""
    with stalled(stream) as release:
        released = threading.Event()
        threading.Timer(0.05, lambda: (released.set(), release())).start()
        call()
        return released.is_set()


def eventually(condition):
    """The driver tells of a graph's end on a thread of its own, some time later."""
    for _ in range(1000):
        if condition():
            return True
        time.sleep(0.01)
    return False
