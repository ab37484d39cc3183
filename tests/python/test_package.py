import ctypes
import pickle
import shutil
import subprocess

import pytest

import weir
from weir import _paths

MIB = 2**20


def test_import_loads_no_driver_and_no_framework(python):
    python(
        "-c",
        """
        import sys, weir
        weir.Buffer(weir.Resource("host"), 1)
        assert not {"torch", "cupy", "numba", "numpy", "cuda"} & set(sys.modules)
        assert "libcuda" not in open("/proc/self/maps").read()
        """,
    )


def test_the_library_is_loaded_once():
    ctypes.CDLL(str(_paths.LIBRARY))
    with open("/proc/self/maps") as maps:
        assert len({line.split()[-1] for line in maps if "libweir.so" in line}) == 1


def test_the_headers_are_complete():
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    headers = [_paths.INCLUDE / "weir/weir.hpp", *_paths.INCLUDE.glob("plugins/frameworks/*.hpp")]
    assert len(headers) > 1
    command = ["c++", "-std=c++20", "-MM", f"-I{_paths.INCLUDE}", *headers]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def test_statistics_follow_the_blocks():
    memory = weir.Resource("host,limit=64MiB")
    with weir.Buffer(memory, 3 * MIB):
        during = memory.statistics()
    assert (during.live_bytes, during.limit) == (3 * MIB, 64 * MIB)
    assert during.held_bytes >= 3 * MIB
    assert memory.statistics().live_bytes == 0
    assert memory.statistics().peak_live_bytes == 3 * MIB
    memory.reset_peaks()
    memory.trim()
    assert memory.statistics().peak_live_bytes == memory.statistics().held_bytes == 0
    assert weir.Resource("host").statistics().limit is None


def test_the_largest_request_is_served_and_no_larger_one():
    memory = weir.Resource("host,limit=64MiB")
    with weir.Buffer(memory, 16 * MIB):
        assert memory.largest_request() == 48 * MIB
        with pytest.raises(weir.OutOfMemory):
            weir.Buffer(memory, 48 * MIB + 1)
        assert weir.Buffer(memory, 48 * MIB).size == 48 * MIB


def test_a_buffer_takes_an_alignment():
    memory = weir.Resource("host")
    buffers = [weir.Buffer(memory, 100, alignment=8192) for _ in range(3)]
    assert [buffer.pointer % 8192 for buffer in buffers] == [0, 0, 0]


def test_out_of_memory_is_a_memory_error_and_passes():
    memory = weir.Resource("host,limit=8MiB")
    first = weir.Buffer(memory, 6 * MIB)
    with pytest.raises(MemoryError, match="limit of 8.00 MiB") as caught:
        weir.Buffer(memory, 6 * MIB)
    assert type(caught.value) is weir.OutOfMemory
    first.close()
    assert weir.Buffer(memory, 6 * MIB).size == 6 * MIB


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda host: weir.Resource("host,limit=lots"), weir.InvalidArgument, "limit=lots"),
        (lambda host: weir.Resource("hôte"), ValueError, "te"),
        (lambda host: weir.Resource(0), TypeError, "takes text"),
        (lambda host: weir.Buffer(host, -1), weir.InvalidArgument, "-1 is not"),
        (lambda host: weir.Buffer(host, 2**64), weir.InvalidArgument, "a size"),
        (lambda host: weir.Buffer(host, 2**63), weir.OutOfMemory, "bytes"),
        (lambda host: weir.Buffer(host, 1.5), TypeError, "float"),
        (lambda host: weir.Buffer("host", 1), TypeError, "weir.Resource"),
        (lambda host: weir.Buffer(host, 1, "fast"), TypeError, "not a stream"),
        (lambda host: weir.Buffer(host, 1, True), TypeError, "not a stream"),
        (lambda host: weir.Buffer(host, 1, 7), weir.InvalidArgument, "not a stream's handle"),
        (lambda host: weir.default_resource(-1), weir.InvalidArgument, "GPU's number"),
        (lambda host: weir.Buffer(host, 1, alignment=300), weir.InvalidArgument, "power of two"),
        (lambda host: weir.set_default_resource(0, host), weir.InvalidArgument, "Choose `pinned`"),
        (lambda host: weir.set_default_resource(host, 0), TypeError, "weir.Resource"),
        (lambda host: host.trim(-1), weir.InvalidArgument, "keep"),
        (lambda host: pickle.dumps(weir.Buffer(host, 1)), TypeError, "cannot be pickled"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    host = weir.Resource("host")
    with pytest.raises(error, match=words):
        call(host)
    assert host.statistics().live_bytes == 0


def test_errors_cross_processes():
    error = pickle.loads(pickle.dumps(weir.DriverError("it failed", "cuMemMap", 2)))
    assert (type(error), error.call, error.code) == (weir.DriverError, "cuMemMap", 2)
    assert str(error) == "it failed"


def test_with_no_gpu_only_host_memory_works(python):
    python(
        "-c",
        """
        import pytest, weir
        assert weir.device_count() == 0 and weir.Resource().name == "host"
        for call in (weir.default_resource, weir.Stream, lambda: weir.Resource("pinned")):
            with pytest.raises(weir.NotSupported, match="host"):
                call()
        """,
        CUDA_VISIBLE_DEVICES="",
        WEIR_SIM_DEVICES="0",
    )


def test_the_default_resource_is_the_c_interface_s(gpu):
    library = ctypes.CDLL(str(_paths.LIBRARY))
    library.weir_malloc_sync.restype = ctypes.c_void_p
    memory = weir.default_resource(0)
    assert memory == weir.default_resource() != weir.Resource("device")
    before = memory.statistics().live_bytes
    pointer = library.weir_malloc_sync(ctypes.c_size_t(MIB))
    assert memory.statistics().live_bytes == before + MIB
    library.weir_free_sync(ctypes.c_void_p(pointer))
    with pytest.raises(weir.InvalidArgument, match="no GPU 99"):
        weir.default_resource(99)


def test_a_new_default_serves_the_c_interface(two_gpus, python):
    code = """
        import ctypes, pytest, weir
        from weir._paths import LIBRARY
        memory = weir.Resource("device,limit=64MiB")
        weir.set_default_resource(None, memory)
        assert weir.default_resource(0) == memory
        malloc = ctypes.CDLL(str(LIBRARY)).weir_malloc_sync
        malloc.restype = ctypes.c_void_p
        assert memory.owns(malloc(ctypes.c_size_t(100)))
        with pytest.raises(weir.InvalidArgument, match="cannot be the default of GPU 1"):
            weir.set_default_resource(1, memory)
        """
    python("-c", code)


def test_a_driver_error_has_its_call_and_code(gpu, python):
    python(
        "-c",
        """
        import driver, pytest, weir
        stream = weir.Stream(0)
        driver.call("cuDevicePrimaryCtxReset", 0)
        with pytest.raises(weir.DriverError) as caught:
            stream.synchronize()
        assert caught.value.code == 709 and caught.value.call in str(caught.value)
        """,
    )


def test_a_stream_from_before_a_reset_reaches_no_other_library(gpu, python):
    python(
        "-c",
        """
        import driver, pytest, weir
        stream = weir.Stream(0)
        buffer = weir.Buffer(weir.Resource("device"), 100, stream)
        driver.call("cuDevicePrimaryCtxReset", 0)
        assert buffer.__cuda_array_interface__["stream"] is None
        with pytest.raises(weir.DriverError):
            stream.__cuda_stream__()
        # The handle may be a new stream's by now.
        assert weir._stream.resolve(stream.handle) == (stream.handle, None)
        """,
    )


def test_using_gpu_1_makes_no_context_on_gpu_0(two_gpus, python):
    python(
        "-c",
        """
        import driver, numpy, weir
        stream = weir.Stream(1)
        for on in (None, stream, 0, 2):
            buffer = weir.Buffer(weir.default_resource(1), 1000, on)
            assert buffer.__dlpack_device__() == (2, 1)
            buffer.__dlpack__()
            weir.Buffer.from_dlpack(buffer)
            weir.Buffer.from_dlpack(buffer, stream)
        stream.wait(0)
        for spec in ("pinned,device=1", "managed,device=1"):
            numpy.from_dlpack(weir.Buffer(weir.Resource(spec), 1000))
        weir.Buffer.from_dlpack(numpy.ones(3)).kind
        del buffer
        weir.default_resource(1).reclaim()
        weir.default_resource(1).trim()
        assert driver.has_context(1) and not driver.has_context(0)
        """,
    )


def test_exit_and_fork_are_quiet_with_live_buffers_and_busy_threads(python):
    result = python(
        "-W",
        "ignore::DeprecationWarning",
        "-c",
        """
        import numpy, os, threading, weir
        memory = weir.Resource()
        kept = [weir.Buffer(memory, 1), weir.Buffer.from_dlpack(numpy.ones(3))]
        kept += [kept, kept[0].__dlpack__()]
        if os.fork() == 0:
            kept.clear()
            raise SystemExit(0)
        assert os.wait()[1] == 0

        def churn():
            while True:
                weir.Buffer(memory, 1000)

        for _ in range(4):
            threading.Thread(target=churn, daemon=True).start()
        """,
    )
    assert result.stderr == ""
