"""CuPy's arrays. Tests run on a GPU, and on the simulated driver unless they need a kernel."""

import sys
import threading
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import driver
import weir
from frameworks import MIB, WITH_CUPY, live


def test_cupy_computes_in_weir_s_memory(cp, real_gpu):
    before = live()
    array = cp.asarray(np.arange(1000)) * 2
    assert weir.cupy.is_active() and live() == before + array.nbytes
    assert array.get().sum() == 999_000 and cp.empty(0).size == 0
    assert all(small.data.ptr % 512 == 0 for small in [cp.empty(1) for _ in range(4)])
    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
        assert not weir.cupy.is_active()
    del array
    assert live() == before


def test_cupy_s_pinned_memory_is_weir_s(cp):
    pinned = weir._core.default_pinned(0)
    memory = cp.cuda.alloc_pinned_memory(MIB)
    host = np.frombuffer(memory, np.uint8)
    host[:] = 3
    assert cp.cuda.pinned_memory.is_memory_pinned(memory.ptr)
    assert (cp.asarray(host).get() == 3).all()
    cp.cuda.Device().synchronize()
    cp.cuda.alloc_pinned_memory(0)  # CuPy lets go of its finished copies here.
    held = pinned.statistics()["live_bytes"]
    del memory, host
    assert pinned.statistics()["live_bytes"] == held - MIB


@pytest.mark.parametrize("outlives_stream", [False, True])
def test_a_destroyed_stream_s_arrays_go_only_to_later_ones_and_after_its_work(cp, outlives_stream):
    stream, other = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    with stream:
        box = [cp.empty(8 * MIB, "u1")]
    handle, pointer, seen = stream.ptr, box[0].data.ptr, driver.pinned(64)
    box[0].data.memset_async(1, 8 * MIB, stream)
    driver.copy_out(seen, pointer, handle)  # A real driver may wait for the GPU at its first copy.
    stream.synchronize()
    seen[:] = bytes(64)
    with driver.stalled(handle):
        driver.copy_out(seen, pointer, handle)
        if not outlives_stream:
            box.clear()
        alive = weakref.ref(stream)
        del stream
        assert alive() is None
        box.clear()
        with cp.cuda.Stream(non_blocking=True) as heir:
            early = cp.empty(8 * MIB, "u1")
            early.data.memset_async(2, 8 * MIB)
            heir.synchronize()
    cp.cuda.runtime.deviceSynchronize()
    assert set(seen) == {1}
    with other:
        assert cp.empty(8 * MIB, "u1").data.ptr != pointer
    with heir:
        assert cp.empty(8 * MIB, "u1").data.ptr == pointer


@pytest.mark.parametrize("results_kept", [0, 1, 30])
def test_a_new_stream_in_each_turn_does_not_grow_the_heap(cp, results_kept):
    memory, results = weir.default_resource(0), deque(maxlen=results_kept)
    base = memory.statistics()

    def turn():
        with cp.cuda.Stream(non_blocking=True) as stream:
            temporary, result = cp.empty(80 * MIB, "u1"), cp.empty(2 * MIB, "u1")
            temporary.data.memset_async(1, 64)
            stream.synchronize()
        return result

    unused = []
    for _ in range(30):
        results.append(turn())
        unused.append(cp.cuda.Stream())  # It may take the handle.
    assert memory.statistics().held_bytes - base.held_bytes <= 2 * 84 * MIB
    results.clear()
    assert live() == base.live_bytes


def test_a_new_stream_in_each_turn_reuses_memory_under_an_adaptor(cp, python):
    code = f"""
        {WITH_CUPY}
        import weir
        for _ in range(30):
            with cupy.cuda.Stream() as stream:
                array = cupy.empty(32 << 20, "u1")
                stream.synchronize()
        assert weir.default_resource().statistics().held_bytes <= 8 * (32 << 20)
        """
    assert python("-m", "weir", "run", "-c", code, WEIR_CONF="log=log.csv").stderr == ""


def test_a_stream_may_be_destroyed_during_its_capture(cp, capfd):
    before, pool = live(), cp.get_default_memory_pool()
    with cp.cuda.Stream(non_blocking=True) as stream:
        array = cp.empty(8 * MIB, "u1")
    stream.begin_capture()
    del stream, array
    pool.free_all_blocks()
    assert live() == before and pool.free_bytes() < 8 * MIB
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("queue", ["launch_host_func", "add_callback"])
def test_a_host_function_may_drop_an_array(cp, capfd, queue):
    pools = cp.get_default_memory_pool(), cp.get_default_pinned_memory_pool()
    with cp.cuda.Stream(non_blocking=True) as stream:
        box = [cp.empty(8 * MIB, "u1"), cp.cuda.alloc_pinned_memory(MIB)]
        pointer = box[0].data.ptr
        getattr(stream, queue)(lambda *arguments: arguments[-1].clear(), box)
        stream.synchronize()
        assert [pool.used_bytes() for pool in pools] == [0, 0]
        assert cp.empty(8 * MIB, "u1").data.ptr == pointer
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("how", ["plain", "on_a_thread", "on_third", "trim", "capped"])
def test_a_freed_cupy_array_may_still_be_read_on_another_stream(cp, how):
    memory, seen = weir.default_resource(0), driver.pinned(64)
    home, reader, third = (cp.cuda.Stream(non_blocking=True) for _ in range(3))
    memory.reclaim()
    memory.trim()
    with home:
        box = [cp.empty(64 * MIB, cp.uint8)]
    box[0].data.memset_async(1, 64 * MIB, home)
    home.synchronize()
    memory.set_limit(memory.statistics().held_bytes if how == "capped" else None)
    with driver.stalled(reader.ptr) as release:
        driver.copy_out(seen, box[0].data.ptr, reader.ptr)
        if how == "on_a_thread":
            with ThreadPoolExecutor() as pool:
                pool.submit(box.clear)
        with third if how == "on_third" else home:
            box.clear()
        if how == "trim":
            memory.trim()
        if how == "capped":  # The heap is full, and so rightly waits for the device.
            threading.Timer(0.05, release).start()
        with third:
            fresh = cp.empty(64 * MIB, cp.uint8)
        fresh.data.memset_async(2, 64 * MIB, third)
        third.synchronize()
    cp.cuda.Device().synchronize()
    memory.set_limit(None)
    assert set(seen) == {1}


def test_a_green_stream_0_keeps_its_own_arrays(cp):
    addresses = set()
    for _ in range(5):
        with driver.current(driver.green_context()):
            array = cp.empty(64 * MIB, "u1")
        addresses.add(array.data.ptr)
        del array
    assert len(addresses) == 1
    assert cp.empty(64 * MIB, "u1").data.ptr not in addresses


def test_another_library_s_context_gets_cupy_s_own_pool(cp):
    cp.empty(1)
    context = driver.made_by("cuCtxCreate", None, 0, 0, version=12050)
    try:
        with pytest.warns(UserWarning, match="leaves some arrays to CuPy's own pool"):
            array = cp.empty(MIB, "u1")
        assert not weir.default_resource(0).owns(array.data.ptr)
        assert cp.get_default_memory_pool().used_bytes() >= MIB
        del array
        cp.get_default_memory_pool().free_all_blocks()
    finally:
        driver.call("cuCtxDestroy", context)


def test_cupy_waits_for_no_other_stream_and_its_scalars_pin_little(cp):
    memory = weir.default_resource(0)
    first, second = (cp.cuda.Stream(non_blocking=True) for _ in range(2))
    memory.reclaim()
    memory.trim()
    base = memory.statistics().held_bytes
    with first:
        scalars = [(cp.empty(60 * MIB, cp.uint8), cp.empty(1)) for _ in range(30)]
        scalars = [scalar for _, scalar in scalars]
    with driver.stalled(first.ptr), second:
        cp.empty(1024 * MIB, cp.uint8)
        second.synchronize()
    memory.reclaim()
    memory.trim()
    assert memory.statistics().held_bytes <= base + 2 * MIB


def test_cupy_allocates_inside_a_capture(cp, real_gpu):
    with cp.cuda.Stream(non_blocking=True) as stream:
        source = cp.asarray(np.ones(1000, np.int64))
        source * 2 * 3
        stream.begin_capture()
        result = source * 2 * 3
        graph = stream.end_capture()
        source *= 5
        graph.launch(stream)
        assert set(result.get()) == {30}


def test_cupy_and_buffers_exchange_memory(cp):
    buffer = weir.Buffer(weir.default_resource(), 64, weir.Stream())
    with cp.cuda.Stream() as stream:
        array = cp.from_dlpack(buffer)
        array.data.memset_async(9, 64)
        imported = weir.Buffer.from_dlpack(array, stream)
        stream.synchronize()
    assert imported.pointer == array.data.ptr == buffer.pointer
    alive = weakref.ref(stream)
    del stream, array, imported
    assert alive() is not None
    assert set(cp.asarray(buffer).get()) == {9}


def test_no_python_code_runs_for_an_array(cp):
    def churn():
        for _ in range(3):
            cp.ndarray(100)
            cp.cuda.alloc_pinned_memory(100)

    def calls():
        churn()
        seen = set()
        sys.setprofile(lambda frame, event, _: seen.add(frame.f_globals["__name__"]))
        churn()
        sys.setprofile(None)
        return {module for module in seen if module.startswith("weir")}

    assert not calls()
    with cp.cuda.Stream(), cp.cuda.MemoryHook():
        assert calls()
    with cp.cuda.Stream():
        assert not calls()


def test_an_array_s_memory_describes_itself(cp):
    array = cp.empty(1000, "u1")
    memory = array.data.mem
    assert (memory.ptr, memory.size, memory.device_id) == (array.data.ptr, 1000, 0)
    assert weir.default_resource(0).block_size(int(memory)) == 1000
    assert cp.empty(0).data.ptr == 0 and cp.cuda.alloc(np.int32(8)).mem.size == 8
    with pytest.raises(TypeError):
        cp.cuda.alloc("8")
    with pytest.raises(weir.InvalidArgument, match="a size"):
        cp.cuda.alloc(-1)
    for size in (2**50, 2**64 - 1):
        with pytest.raises(cp.cuda.memory.OutOfMemoryError):
            cp.cuda.alloc(size)
    assert cp.get_default_memory_pool().used_bytes() == 1024


def test_each_gpu_has_its_own_arrays_and_figures(cp, two_gpus):
    pool, second = cp.get_default_memory_pool(), weir.default_resource(1)
    with cp.cuda.Device(1):
        array = cp.empty(MIB, "u1")
        assert (array.device.id, pool.used_bytes()) == (1, MIB) and second.owns(array.data.ptr)
    assert pool.used_bytes() == 0
    pointer = array.data.ptr
    del array
    with cp.cuda.Device(1):
        assert pool.used_bytes() == 0 and cp.empty(MIB, "u1").data.ptr == pointer


def test_a_full_heap_waits_without_the_gil(cp):
    stream = cp.cuda.Stream(non_blocking=True)
    with stream:
        cp.empty(32 * MIB, "u1")
    memory = weir.default_resource(0)
    memory.set_limit(memory.statistics().held_bytes)
    assert driver.waits_for(stream.ptr, lambda: cp.empty(32 * MIB, "u1"))


@pytest.mark.filterwarnings("ignore:ExternalStream")
@pytest.mark.parametrize("wrap", ["ExternalStream", "from_external"])
def test_an_array_may_outlive_an_external_stream(cp, capfd, wrap):
    before, pool, raw = live(), cp.get_default_memory_pool(), driver.RawStream()
    handle = driver.handle(raw)
    if wrap == "ExternalStream":
        stream = cp.cuda.ExternalStream(handle)
    elif hasattr(cp.cuda.Stream, wrap):
        borrowed = type("Borrowed", (), {"__cuda_stream__": lambda _: (0, handle)})
        stream = cp.cuda.Stream.from_external(borrowed())
    else:
        pytest.skip("needs CuPy 14")
    with stream:
        assert len({cp.empty(8 * MIB, "u1").data.ptr for _ in range(3)}) == 1
        array, pinned = cp.empty(8 * MIB, "u1"), cp.cuda.alloc_pinned_memory(MIB)
    del raw
    del array, pinned
    assert pool.used_bytes() == 0 and pool.free_bytes() >= 8 * MIB
    pool.free_all_blocks()
    assert live() == before and pool.free_bytes() < 8 * MIB
    assert capfd.readouterr().err == ""


def test_a_thread_s_default_stream_gets_back_what_other_threads_free(cp):
    def make():
        with cp.cuda.Stream.ptds:
            return cp.empty(8 * MIB, "u1")

    with ThreadPoolExecutor(1) as producer:
        box = [producer.submit(make).result()]
        pointer = box.pop().data.ptr
        assert make().data.ptr != pointer
        assert producer.submit(make).result().data.ptr == pointer


def test_stream_0_is_the_thread_s_own_where_cupy_is_told_so(cp, python):
    code = f"""
        {WITH_CUPY}
        from concurrent.futures import ThreadPoolExecutor
        def address(stream):
            with stream:
                return cupy.empty(8 << 20, "u1").data.ptr
        mine = address(cupy.cuda.Stream.null)
        assert mine == address(cupy.cuda.Stream.ptds)
        assert mine != ThreadPoolExecutor().submit(address, cupy.cuda.Stream.null).result()
        """
    python("-m", "weir", "run", "-c", code, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1")


def test_memory_hooks_see_each_array_and_the_heap_s_growth(cp):
    events = []

    class Recorder(cp.cuda.MemoryHook):
        def __getattribute__(self, name):
            if name.endswith("process"):
                return lambda **details: events.append((name, details))
            return super().__getattribute__(name)

    size, memory = 64 * MIB, weir.default_resource(0)
    held = memory.statistics().held_bytes
    with Recorder():
        array = cp.empty(size - 1, "u1")
        block = {"mem_ptr": array.data.ptr, "pmem_id": id(array.data.mem)}
        del array
    cp.empty(1)
    sized = {"device_id": 0, "mem_size": size}
    grown = {"device_id": 0, "mem_size": events[1][1]["mem_size"]}
    assert 0 < grown["mem_size"] <= memory.statistics().held_bytes - held
    assert events == [
        ("malloc_preprocess", {**sized, "size": size - 1}),
        ("alloc_preprocess", grown),
        ("alloc_postprocess", {**grown, "mem_ptr": block["mem_ptr"]}),
        ("malloc_postprocess", {**sized, "size": size - 1, **block}),
        ("free_preprocess", {**sized, **block}),
        ("free_postprocess", {**sized, **block}),
    ]


def test_arrays_may_outlive_the_interpreter(cp, python):
    code = f"""
        {WITH_CUPY}
        import sys
        cupy.cuda.MemoryHook().__enter__()
        with cupy.cuda.Stream():
            sys.kept = kept = cupy.empty(8), cupy.cuda.alloc_pinned_memory(8)
        """
    assert python("-m", "weir", "run", "-c", code).stderr == ""
