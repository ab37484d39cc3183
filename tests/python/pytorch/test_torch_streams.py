"""Memory between streams: never early, never waited for needlessly, and never stranded."""

import os
import subprocess
import sys
import threading
from contextlib import nullcontext

import pytest

import driver
import weir

MIB = 2**20


def fill(tensor, value, stream):
    driver.call("cuMemsetD8Async", tensor.data_ptr(), value, tensor.numel(), stream.cuda_stream)


@pytest.mark.parametrize("mib", [0.004, 64])
@pytest.mark.parametrize("how", ["plain", "on_a_thread", "on_third", "trim", "buffer", "capped"])
def test_a_freed_tensor_may_still_be_read_on_another_stream(torch, empty, cap, gpu, how, mib):
    """As FSDP does with its gradients. It is right as long as their own stream waits in time."""
    home, reader, third = (torch.cuda.Stream() for _ in range(3))
    seen = driver.pinned(64)
    with torch.cuda.stream(home):
        box = [empty(mib)]
    address, size = box[0].data_ptr(), box[0].numel()
    fill(box[0], 1, home)
    torch.cuda.synchronize()
    if how == "capped":
        cap(0)
    with driver.stalled(reader.cuda_stream) as release:
        driver.copy_out(seen, address, reader.cuda_stream)
        if how == "on_a_thread":
            thread = threading.Thread(target=box.clear)
            thread.start()
            thread.join()
        with torch.cuda.stream(third) if how == "on_third" else nullcontext():
            box.clear()
        if how == "trim":
            weir.default_resource(0).trim()
        if how == "capped":  # The heap is full, and so rightly waits for the device.
            threading.Timer(0.05, release).start()
        if how == "buffer":
            fresh = weir.Buffer(weir.default_resource(0), size, third)
            driver.fill(fresh, 2, third.cuda_stream)
        else:
            with torch.cuda.stream(third):
                fresh = empty(mib)
            fill(fresh, 2, third)
        third.synchronize()
    torch.cuda.synchronize()
    assert set(seen) == {1}


def test_a_stream_waits_for_no_other_while_there_is_memory(torch, empty, gpu):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    before = weir.default_resource(0).statistics().handovers
    with torch.cuda.stream(first):
        empty(1024)
    with driver.stalled(first.cuda_stream), torch.cuda.stream(second):
        empty(1024)
        second.synchronize()
    assert weir.default_resource(0).statistics().handovers == before


def test_a_recorded_tensor_returns_to_its_stream_with_no_wait(torch, empty):
    side = torch.cuda.Stream()
    base = torch.cuda.memory_reserved()
    for _ in range(20):
        empty(64).record_stream(side)
        side.synchronize()
    assert torch.cuda.memory_reserved() <= base + 2 * 64 * MIB


def test_a_pool_gets_what_a_stream_has_freed(torch, empty, cap):
    cap(256)
    empty(200)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert empty(200).is_cuda


def test_two_streams_take_turns_beside_many_holes(torch, empty):
    streams, heap = [torch.cuda.Stream(), torch.cuda.Stream()], weir.default_resource(0)
    with torch.cuda.stream(streams[0]):
        cache = [empty(0.002) for _ in range(4000)]
    del cache[::2]
    moved = []
    for turn in range(20):
        with torch.cuda.stream(streams[turn % 2]):
            empty(32)
        moved.append((heap.statistics().pages_mapped, heap.statistics().handovers))
    assert moved[1] == moved[-1]


def test_scalars_do_not_pin_the_tensors_between_them(torch, empty):
    base = torch.cuda.memory_reserved()
    pairs = [(empty(60), empty(4 / MIB)) for _ in range(300)]
    scalars = [scalar for _, scalar in pairs]
    del pairs
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= base + 2 * MIB, len(scalars)


def test_tensors_are_aligned_for_textures_beside_other_blocks(torch, empty):
    memory, stream = weir.default_resource(0), torch.cuda.current_stream()
    for size in range(100, 5000, 300):
        blocks = [weir.Buffer(memory, 256, stream), empty(size / MIB)]
        torch.cuda.empty_cache()
        assert blocks[1].data_ptr() % 512 == 0


@pytest.mark.parametrize("settings", ["", "check=true"])
def test_fsdp_with_a_prefetch_stream_trains_the_same_weights(torch, kernels, tmp_path, settings):
    os.environ["WEIR_CONF"] = settings
    job = os.path.join(os.path.dirname(__file__), "job_prefetch.py")
    command = [sys.executable, "-m", "weir", "run", job, tmp_path / "store"]
    run = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert run.returncode == 0, run.stderr
    assert "0 weights differ" in run.stdout.splitlines()


def test_lowering_the_cap_does_not_wait_for_the_gpu(torch, empty, gpu):
    allowed = torch.cuda.memory_reserved() + 64 * MIB
    empty(256)
    with driver.stalled(torch.cuda.Stream().cuda_stream):
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    with pytest.raises(torch.OutOfMemoryError):
        empty(300)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= allowed
