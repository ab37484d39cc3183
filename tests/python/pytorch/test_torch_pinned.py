"""Pinned tensors. Those that need no kernels run on the simulated driver too."""

import gc
import os

import pytest

import driver
import weir

MIB = 2**20
pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")


@pytest.fixture
def heap(torch, gpu):
    torch.empty(1, pin_memory=True)
    torch._C._host_emptyCache()
    torch.cuda.reset_peak_host_memory_stats()
    torch.cuda.reset_accumulated_host_memory_stats()
    memory = weir._core.default_pinned(0)
    yield memory
    memory.set_limit(None)


@pytest.fixture
def pinned(torch, heap):
    def make(mib, value=None):
        tensor = torch.empty(int(mib * MIB), dtype=torch.uint8, pin_memory=True)
        return tensor if value is None else tensor.fill_(value)

    return make


def test_the_figures_are_the_heaps_and_no_size_is_rounded(torch, heap, pinned):
    before = torch.cuda.host_memory_stats()
    tensor = pinned(34)
    assert tensor.is_pinned()
    assert heap.block_size(tensor.data_ptr()) == 34 * MIB
    assert pinned(0).numel() == 0

    def change(key):
        return torch.cuda.host_memory_stats()[key] - before[key]

    assert change("allocated_bytes.current") == change("active_bytes.current") == 34 * MIB
    assert change("active_requests.current") == change("num_host_alloc") == 1
    assert change("host_alloc_time.count") == 1
    del tensor
    assert (change("allocated_bytes.current"), change("active_bytes.current")) == (34 * MIB, 0)
    torch._C._host_emptyCache()
    assert change("allocated_bytes.current") == 0
    assert change("num_host_free") == change("host_free_time.count") == 1
    assert change("allocated_bytes.peak") == change("active_bytes.peak") == 34 * MIB
    torch.cuda.reset_peak_host_memory_stats()
    assert change("allocated_bytes.peak") == change("active_bytes.peak") == 0


def test_tensors_are_aligned_for_direct_io_and_fill_their_holes(heap, pinned):
    tensors = [pinned(mib) for mib in (0.0001, 0.01, 0.3, 1.1, 4, 4, 4.1, 2.3)]
    assert [tensor.data_ptr() % 4096 for tensor in tensors[1:]] == [0] * 7
    held = heap.statistics()["held_bytes"]
    for index, size in enumerate([tensor.numel() for tensor in tensors]):
        tensors[index] = None
        tensors[index] = pinned(size / MIB)
    assert heap.statistics()["held_bytes"] == held


@pytest.mark.parametrize("through", ["tensor", "slice", "numpy"])
@pytest.mark.parametrize("on_default", [False, True])
def test_a_source_is_not_reused_before_its_copy(torch, pinned, empty, through, on_default):
    stream = torch.cuda.default_stream() if on_default else torch.cuda.Stream()
    source, target = pinned(8, 1), empty(4)
    address = source.data_ptr()
    # The last has a context that is not weir's, and a pointer inside the block.
    part = {
        "tensor": lambda tensor: tensor[: 4 * MIB],
        "slice": lambda tensor: tensor[4 * MIB :],
        "numpy": lambda tensor: torch.from_numpy(tensor.numpy()[4 * MIB :]),
    }[through](source)
    with driver.stalled(stream.cuda_stream), torch.cuda.stream(stream):
        target.copy_(part, non_blocking=True)
        del source, part
        later = pinned(8, 2)
    torch.cuda.synchronize()
    assert target.cpu().unique().tolist() == [1]
    assert later.data_ptr() != address == pinned(8).data_ptr()


def test_a_full_heap_waits_for_a_copy_and_then_says_that_it_is_full(torch, heap, pinned, empty):
    heap.set_limit(heap.statistics()["held_bytes"] + 8 * MIB)
    stream, box, target = torch.cuda.Stream(), [pinned(8)], empty(8)

    def copy_and_replace():
        with torch.cuda.stream(stream):
            target.copy_(box.pop(), non_blocking=True)
        box.append(pinned(8))

    assert driver.waits_for(stream.cuda_stream, copy_and_replace)
    with pytest.raises(torch.OutOfMemoryError, match=r"pinned tensor.*limit"):
        pinned(8)


@pytest.mark.parametrize("made", ["before", "during"])
@pytest.mark.parametrize("freed", ["during", "after"])
def test_a_captured_source_lasts_as_long_as_its_graph(torch, heap, pinned, empty, made, freed):
    held = heap.statistics()["held_bytes"]
    graph, target = torch.cuda.CUDAGraph(), empty(4)
    box = [pinned(4, 1)] if made == "before" else []
    with torch.cuda.graph(graph):
        box = box or [pinned(4, 1)]
        target.copy_(box[0], non_blocking=True)
        if freed == "during":
            box.clear()
        pinned(6)
        torch._C._host_emptyCache()
    box.clear()
    torch._C._host_emptyCache()
    others = [pinned(4, 2) for _ in range(3)]
    graph.replay()
    assert target.cpu().unique().tolist() == [1]
    del graph, others
    gc.collect()
    torch.cuda.synchronize()

    def is_all_back():
        torch._C._host_emptyCache()
        return heap.statistics()["held_bytes"] == held

    assert driver.eventually(is_all_back)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_reads_and_drops_a_pinned_tensor(torch, pinned):
    box = [pinned(0.01, 3), pinned(5, 4)]
    child = os.fork()
    if child == 0:
        total = box[0][0].item() + box[1][-1].item()
        box.clear()
        os._exit(total)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert box[1][-1].item() == 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_pins_its_batches_from_a_pinned_data_set(torch, heap):
    data = torch.arange(4096).reshape(64, 64).pin_memory()
    loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=1, pin_memory=True)
    batches = list(loader)
    assert all(heap.block_size(batch.data_ptr()) for batch in batches)
    assert torch.cat(batches).equal(data)


def test_offloaded_activations_give_the_same_gradients(torch, kernels, heap):
    def gradient():
        torch.manual_seed(0)
        weight = torch.randn(1024, 1024, device="cuda", requires_grad=True)
        for length in (700, 1900, 1100, 3000):
            value = torch.randn(length, 1024, device="cuda")
            for _ in range(8):
                value = torch.tanh(value @ weight / 32)
            value.sum().backward()
        return weight.grad

    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        offloaded = gradient()
    assert heap.statistics()["peak_live_bytes"] > 100 * MIB
    assert offloaded.equal(gradient())


PIN = """
    import torch, weir.torch
    weir.torch.install()
    tensor = torch.empty(5 << 20, dtype=torch.uint8, pin_memory=True)
    torch.cuda.init()
    print(torch.cuda.host_memory_stats()["allocated_bytes.current"] >> 20)
"""


def test_the_heap_can_be_turned_off_or_limited(installed_torch, python):
    setting = {"PYTORCH_ALLOC_CONF": "pinned_num_register_threads:2"}
    off = python("-c", PIN, WEIR_PINNED_CONF="off", **setting)
    assert (off.stdout, off.stderr) == ("8\n", "")
    limited = python("-c", PIN, WEIR_PINNED_CONF="limit=4MiB", status=1, **setting)
    assert "pass the limit of 4" in limited.stderr
    assert "pinned_num_register_threads in PYTORCH_ALLOC_CONF" in limited.stderr
    wrong = python("-c", PIN, WEIR_PINNED_CONF="limits=4MiB", status=1)
    assert "WEIR_PINNED_CONF: " in wrong.stderr


def test_a_gpu_that_cannot_register_memory_keeps_pytorchs_own(installed_torch, gpu, python):
    if not driver.is_simulated():
        pytest.skip("needs the simulated driver")
    run = python("-c", PIN, WEIR_SIM_MISSING="host_register")
    assert run.stdout == "8\n"
    assert "leaves pinned memory to PyTorch" in run.stderr
