"""The methods of CuPy's default pools, and captures, during which they must not wait."""

import pytest

import driver
import weir
from frameworks import MIB, WITH_CUPY


@pytest.fixture
def pool(cp):
    return cp.get_default_memory_pool()


def held():
    return weir.default_resource(0).statistics().held_bytes


def test_the_pool_counts_arrays_and_gives_memory_back(cp, pool):
    base, blocks = pool.total_bytes(), pool.n_free_blocks()
    with cp.cuda.Stream():
        small, large = cp.empty(100, "f4"), cp.empty(1024 * MIB, "u1")
    assert pool.used_bytes() == 1024 * MIB + 512
    assert pool.used_bytes() + pool.free_bytes() == pool.total_bytes() <= held()
    del small, large
    assert pool.used_bytes() == 0 and pool.free_bytes() >= 1024 * MIB
    assert pool.n_free_blocks() > blocks
    free = cp.cuda.runtime.memGetInfo()[0]
    pool.free_all_blocks()
    assert cp.cuda.runtime.memGetInfo()[0] - free >= 1000 * MIB
    assert (pool.total_bytes(), pool.n_free_blocks()) == (base, blocks)


def test_the_pool_s_malloc_is_the_allocator(cp, pool):
    assert cp.cuda.get_allocator().__self__ is pool and isinstance(pool, cp.cuda.MemoryPool)
    assert weir.default_resource(0).owns((kept := pool.malloc(size=100)).ptr)
    cp.cuda.set_allocator(None)
    cp.cuda.set_allocator(pool.malloc)
    assert weir.cupy.is_active()
    del kept
    cp.empty(64 * MIB, "u1")
    with pytest.deprecated_call():
        pool.free_all_free()
    assert pool.free_bytes() < 64 * MIB


def test_the_pinned_pool_counts_limits_and_gives_memory_back(cp):
    pool = cp.get_default_pinned_memory_pool()
    with cp.cuda.Stream():
        memory = cp.cuda.alloc_pinned_memory(8 * MIB)
    assert pool.used_bytes() == 8 * MIB <= pool.total_bytes() and len(bytes(memory)) == 8 * MIB
    pool.set_limit(12 * MIB)
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        pool.malloc(8 * MIB)
    assert pool.get_limit() == 12 * MIB
    del memory
    assert pool.n_free_blocks() > 0 and pool.free_bytes() >= 8 * MIB
    pool.free_all_blocks()
    assert (pool.used_bytes(), pool.total_bytes(), pool.n_free_blocks()) == (0, 0, 0)
    with pytest.raises(ValueError, match="either"):
        pool.set_limit(1, 0.5)


def test_the_limit_and_the_figures_are_cupy_s_alone(cp, pool):
    memory = weir.default_resource(0)
    others = weir.Buffer(memory, 64 * MIB)
    memory.set_limit(256 * MIB)
    pool.set_limit(16 * MIB)
    array = cp.empty(16 * MIB, "u1")
    assert pool.get_limit() == pool.used_bytes() == pool.total_bytes() == 16 * MIB
    with pytest.raises(cp.cuda.memory.OutOfMemoryError, match="limit set to: 16,777,216"):
        cp.empty(1)
    more = weir.Buffer(memory, 64 * MIB)
    cycle = [array]
    cycle.append(cycle)
    del array, cycle
    cp.empty(16 * MIB, "u1")
    pool.set_limit(0)
    assert (pool.get_limit(), memory.statistics().limit) == (0, 256 * MIB)
    with pytest.raises(cp.cuda.memory.OutOfMemoryError, match="limit set to: 268,435,456"):
        cp.empty(200 * MIB, "u1")
    with pytest.raises(ValueError, match="out of range"):
        pool.set_limit(fraction=2)
    del others, more


def test_the_limit_covers_what_streams_have_freed(cp, pool):
    base = held()
    cp.empty(96 * MIB, "u1")
    pool.set_limit(100 * MIB)
    for _ in range(6):
        with cp.cuda.Stream():
            cp.empty(96 * MIB, "u1")
        assert held() <= base + 100 * MIB


def test_the_limit_covers_holes_that_fit_nothing(cp, pool):
    base = held()
    pool.set_limit(64 * MIB)
    kept = []
    for mib in (4, 8, 16):
        arrays = [cp.empty(mib * MIB, "u1") for _ in range(32 // mib)]
        kept += arrays[::2]
        del arrays
    kept.append(cp.empty(12 * MIB, "u1"))
    assert held() <= base + 64 * MIB


def test_the_limit_breaks_no_capture_on_the_current_stream(cp, pool):
    pool.set_limit(100 * MIB)
    cp.empty(96 * MIB, "u1")
    with cp.cuda.Stream(non_blocking=True) as stream, driver.captured(stream.ptr) as destroy:
        cp.empty(96 * MIB, "u1")
    destroy()


def test_streams_that_fit_in_the_limit_never_wait(cp, pool):
    pool.set_limit(100 * MIB)
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(2)]
    with driver.stalled(streams[0].ptr):
        for stream in streams * 5:
            with stream:
                cp.empty(48 * MIB, "u1")


@pytest.mark.parametrize(("setting", "limit"), [("8388608", "8 << 20"), ("1%", "int(total / 100)")])
def test_the_limit_in_the_environment_holds(cp, python, setting, limit):
    code = f"""
        {WITH_CUPY}
        import pytest
        cupy.empty(1)
        total = cupy.cuda.runtime.memGetInfo()[1]
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(({limit}) + 1024, "u1")
        assert cupy.get_default_memory_pool().get_limit() == {limit}
        """
    python("-m", "weir", "run", "-c", code, CUPY_GPU_MEMORY_LIMIT=setting)


def test_a_pool_from_before_install_keeps_its_arrays_and_its_limit(cp, python):
    code = f"""
        {WITH_CUPY}
        import pytest, weir
        from cupy import get_default_memory_pool
        pool, size = get_default_memory_pool(), 8 << 20
        pool.set_limit(2 * size)
        older = cupy.empty(size, "u1")
        weir.cupy.install()
        newer = cupy.empty(size, "u1")
        assert weir.default_resource().owns(newer.data.ptr)
        assert pool is get_default_memory_pool() and pool.used_bytes() == 2 * size
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(1)
        del older
        cupy.empty(size, "u1")
        del newer
        pool.free_all_blocks()
        assert pool.total_bytes() == pool.n_free_blocks() == 0
        """
    python("-c", code)


def test_a_default_pool_of_another_class_is_left_alone(cp, python):
    code = f"""
        {WITH_CUPY}
        import weir
        class Own(cupy.cuda.MemoryPool):
            pass
        cupy._default_memory_pool = Own()
        weir.cupy.install()
        array = cupy.empty(1)
        assert weir.default_resource().owns(array.data.ptr)
        assert type(cupy.get_default_memory_pool()) is Own
        """
    python("-c", code)


def test_asking_an_unused_pool_makes_no_heap(cp, python):
    code = f"""
        {WITH_CUPY}
        import os
        for pool in cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool():
            pool.set_limit(1 << 30)
            pool.free_all_blocks()
            assert pool.total_bytes() == pool.n_free_blocks() == 0
        assert not os.path.exists("log.csv")
        cupy.empty(1)
        assert os.path.exists("log.csv")
        """
    python("-m", "weir", "run", "-c", code, WEIR_CONF="log=log.csv")


def test_free_all_blocks_waits_for_readers_on_other_streams(cp, pool):
    cp.empty(8 * MIB, "u1")
    assert driver.waits_for(driver.RawStream(), pool.free_all_blocks)


def test_free_all_blocks_spares_a_capture(cp, pool):
    stream = cp.cuda.Stream(non_blocking=True)
    cp.empty(8 * MIB, "u1")
    stream.begin_capture()
    pool.free_all_blocks()
    cp.get_default_pinned_memory_pool().free_all_blocks()
    assert stream.is_capturing()
    stream.end_capture()
    with stream, driver.captured(stream.ptr):
        pool.free_all_blocks()
    with driver.captured(stream.ptr):
        pool.free_all_blocks(stream)
    assert pool.free_bytes() >= 8 * MIB
    pool.free_all_blocks()
    assert pool.free_bytes() < 8 * MIB


def test_a_capture_that_fails_to_begin_holds_nothing_back(cp, pool):
    cp.empty(8 * MIB, "u1")
    with pytest.raises(RuntimeError, match="default") as kept:
        cp.cuda.Stream.null.begin_capture()
    pool.free_all_blocks()
    assert kept.traceback and pool.free_bytes() < 8 * MIB


@pytest.mark.parametrize("whose", ["weir", "cupy"])
def test_a_capture_can_have_the_memory_of_its_warm_up(cp, pool, whose):
    base = held()
    if whose == "weir":
        weir.default_resource(0).set_limit(base + 100 * MIB)
    else:
        pool.set_limit(100 * MIB)
    with cp.cuda.Stream(non_blocking=True) as stream:
        cp.empty(64 * MIB, "u1")
        stream.begin_capture()
        try:
            array = cp.empty(64 * MIB, "u1")
            array.data.memset_async(7, 64)
        finally:
            graph = stream.end_capture()
        graph.launch(stream)
        assert set(array[:64].get()) == {7} and held() <= base + 100 * MIB


def test_a_capture_with_room_to_spare_does_not_wait(cp):
    cp.empty(8 * MIB, "u1")
    stream, busy = cp.cuda.Stream(non_blocking=True), driver.RawStream()
    with driver.stalled(busy):
        stream.begin_capture()
    stream.end_capture()


def test_a_default_is_taken_until_the_first_array(cp, python):
    code = f"""
        {WITH_CUPY}
        import pytest, weir
        memory = weir.Resource("device,limit=64MiB")
        weir.set_default_resource(0, memory)
        array = cupy.empty(9)
        assert memory.owns(array.data.ptr)
        with pytest.raises(weir.Error, match="too late: CuPy"):
            weir.set_default_resource(0, weir.Resource("device"))
        assert weir.default_resource(0) == memory
        """
    python("-m", "weir", "run", "-c", code)
