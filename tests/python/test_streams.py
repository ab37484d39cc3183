"""Stream order, on a real or simulated GPU. A stalled stream shows what fails to wait for it."""

import contextlib
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import driver
import weir

pytestmark = pytest.mark.usefixtures("gpu")
SIZE = 2 * 2**20


@pytest.fixture
def memory():
    """It has room for one block, so that a second must be the first again."""
    return weir.Resource(f"device,limit={SIZE}")


@pytest.fixture(params=[weir.Stream, driver.RawStream])
def make_stream(request):
    return request.param


@pytest.mark.parametrize(
    "dress",
    [
        lambda handle: handle,
        lambda handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
        lambda handle: SimpleNamespace(__cuda_stream__=(0, handle)),
        lambda handle: SimpleNamespace(cuda_stream=handle, device_index=0),
        lambda handle: SimpleNamespace(ptr=handle, wait_event=None),
    ],
)
def test_every_kind_of_stream_is_understood(memory, dress):
    stream = driver.RawStream()
    for given, seen in ((driver.handle(stream),) * 2, (0, 1), (2, 2)):
        with weir.Buffer(memory, 0, dress(given)) as buffer:
            assert buffer.__cuda_array_interface__["stream"] == seen


def test_a_stream_says_whether_it_is_done_or_capturing():
    stream = weir.Stream()
    with driver.stalled(stream):
        assert not stream.is_done()
    stream.synchronize()
    assert stream.is_done() and not stream.is_capturing()
    with driver.captured(stream):
        assert stream.is_capturing()
        with pytest.raises(weir.CaptureError):
            stream.is_done()


def test_a_stream_object_lives_until_after_the_free(memory):
    streams = [driver.RawStream(), driver.RawStream()]
    alive = [weakref.ref(stream) for stream in streams]
    buffer = weir.Buffer(memory, SIZE, streams.pop())
    buffer.use_on(streams.pop())
    assert all(stream() for stream in alive)
    buffer.close()
    assert not any(stream() for stream in alive)


def test_a_stream_that_is_named_again_and_again_is_held_once(memory):
    class Wrapper(SimpleNamespace):
        pass

    stream = driver.RawStream()
    wrappers = [Wrapper(cuda_stream=driver.handle(stream)) for _ in range(3)]
    alive = [weakref.ref(wrapper) for wrapper in wrappers]
    with weir.Buffer(memory, SIZE) as buffer:
        while wrappers:
            buffer.use_on(wrappers.pop())
        assert sum(wrapper() is not None for wrapper in alive) == 1


def test_a_weir_stream_is_held_even_when_dlpack_passes_its_handle(memory):
    buffer, stream = weir.Buffer(memory, SIZE), weir.Stream()
    alive = weakref.ref(stream._native)
    weir.Buffer.from_dlpack(buffer, stream).close()
    del stream
    assert alive() is not None
    buffer.close()
    assert alive() is None


@pytest.mark.parametrize(
    "order",
    [
        lambda buffer, first, second: buffer.__dlpack__(stream=second.handle),
        lambda buffer, first, second: weir.Buffer.from_dlpack(buffer, second),
        lambda buffer, first, second: second.wait(first),
    ],
)
def test_a_consumer_waits_for_the_producer(memory, make_stream, order):
    first, second, seen = make_stream(), weir.Stream(), driver.pinned(64)
    buffer = weir.Buffer(memory, SIZE, first)
    with driver.stalled(first):
        driver.fill(buffer, 7, first)
        kept = order(buffer, first, second)
        driver.copy_out(seen, buffer.pointer, second)
        assert not driver.is_idle(second)
    second.synchronize()
    assert set(seen) == {7}
    del kept


def test_a_consumer_can_ask_for_no_order(memory):
    first, second = weir.Stream(), weir.Stream()
    buffer = weir.Buffer(memory, SIZE, first)
    with driver.stalled(first):
        buffer.__dlpack__(stream=-1)
        second.synchronize()
        assert driver.is_idle(1)


@pytest.mark.parametrize(
    "mark",
    [weir.Buffer.use_on, lambda buffer, stream: buffer.__dlpack__(stream=driver.handle(stream))],
)
def test_memory_is_reused_only_after_its_consumer(memory, make_stream, mark):
    first, second, seen = make_stream(), make_stream(), driver.pinned(64)
    buffer = weir.Buffer(memory, SIZE, first)
    driver.fill(buffer, 1, first)
    driver.synchronize(first)
    mark(buffer, second)
    with driver.stalled(second):
        driver.copy_out(seen, buffer.pointer, second)
        buffer.close()
        again = weir.Buffer(memory, SIZE, first)
        driver.fill(again, 2, first)
        assert not driver.is_idle(first)
    driver.synchronize(first)
    assert set(seen) == {1}


@pytest.mark.parametrize("read", [memoryview, np.from_dlpack])
@pytest.mark.parametrize(("spec", "dlpack_type"), [("pinned", 3), ("managed", 13)])
def test_the_cpu_waits_for_the_stream(spec, dlpack_type, read):
    stream = weir.Stream()
    try:
        buffer = weir.Buffer(weir.Resource(spec), 64, stream)
    except weir.NotSupported as error:
        pytest.skip(str(error))
    driver.fill(buffer, 7, stream)
    assert driver.waits_for(stream, lambda: read(buffer))
    assert set(bytes(read(buffer))) == {7}
    assert (buffer.kind, buffer.__dlpack_device__()) == (spec, (dlpack_type, 0))
    assert np.from_dlpack(buffer, device="cpu").ctypes.data == buffer.pointer


def test_an_import_is_given_back_only_after_its_stream(memory, make_stream):
    stream = make_stream()
    imported = weir.Buffer.from_dlpack(weir.Buffer(memory, SIZE), stream)
    assert memory.statistics().live_bytes == SIZE
    assert driver.waits_for(stream, imported.close)
    assert memory.statistics().live_bytes == 0


def test_synchronize_lets_other_threads_run():
    stream = weir.Stream()
    assert driver.waits_for(stream, stream.synchronize)


def test_the_cpu_is_refused_device_memory(memory):
    with pytest.raises(BufferError, match="cannot use device memory"):
        memoryview(weir.Buffer(memory, 1))


def test_the_array_interface_keeps_the_memory_as_long_as_the_object(memory):
    stream = weir.Stream()
    with weir.Buffer(memory, 100, stream) as buffer:
        assert buffer.__cuda_array_interface__ == {
            "version": 3,
            "shape": (100,),
            "typestr": "|u1",
            "strides": None,
            "data": (buffer.pointer, False),
            "stream": stream.handle,
        }
    assert memory.statistics().live_bytes == 100
    del buffer
    assert memory.statistics().live_bytes == 0


def test_a_capture_survives_allocation_and_a_refused_wait(memory):
    stream = weir.Stream()
    with driver.captured(stream) as destroy_graph:
        with weir.Buffer(memory, SIZE, stream) as buffer:
            driver.fill(buffer, 1, stream)
        with pytest.raises(weir.CaptureError, match="capturing"):
            stream.synchronize()
    assert memory.statistics().pending_bytes == SIZE
    destroy_graph()


def test_an_import_closed_in_a_capture_lives_as_long_as_the_graph(memory):
    stream = weir.Stream()
    imported = weir.Buffer.from_dlpack(weir.Buffer(memory, SIZE), stream)
    with driver.captured(stream) as destroy_graph:
        driver.fill(imported, 1, stream)
        imported.close()
    time.sleep(0.05)
    stream.synchronize()
    assert memory.statistics().live_bytes == SIZE
    destroy_graph()
    assert driver.eventually(lambda: memory.statistics().live_bytes == 0)


def test_a_deferred_deleter_does_not_disturb_the_exit(python):
    result = python(
        "-c",
        """
        import atexit, time
        # It runs after weir's own handler, and gives weir's thread the time to finish.
        atexit.register(lambda: (destroy_graph(), time.sleep(0.2)))
        import driver, weir
        driver.make_current(0)
        stream = weir.Stream()
        imported = weir.Buffer.from_dlpack(weir.Buffer(weir.default_resource(), 64), stream)
        with driver.captured(stream) as destroy_graph:
            driver.fill(imported, 1, stream)
            imported.close()
        stream.synchronize()
        """,
    )
    assert result.stderr == ""


def test_the_default_stream_is_that_of_a_current_green_context(gpu):
    memory = weir.Resource("device")
    with contextlib.ExitStack() as stall:
        with driver.current(driver.green_context()):
            buffer = weir.Buffer(memory, 2**20)
            stall.enter_context(driver.stalled(0))
            address = buffer.pointer
            buffer.close()
        assert weir.Buffer(memory, 2**20).pointer != address
