"""Libraries beside PyTorch, each in a process of its own."""

import ctypes
import importlib.util
import textwrap

import pytest

import driver

HOOK = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"


@pytest.fixture
def program(torch, python):
    def run(code, **variables):
        prelude = "import os, pytest, torch, weir.torch\nweir.torch.install()\n"
        return python("-c", prelude + textwrap.dedent(code), **variables)

    return run


def test_network_cards_can_register_tensors(empty):
    tensor, has_rdma, capable = empty(64), ctypes.c_int(), ctypes.c_uint64()
    gpu_direct_rdma_with_vmm, is_gpu_direct_rdma_capable = 110, 15
    driver.call("cuDeviceGetAttribute", ctypes.byref(has_rdma), gpu_direct_rdma_with_vmm, 0)
    if not has_rdma:
        pytest.skip("needs GPUDirect RDMA")
    question = is_gpu_direct_rdma_capable, tensor.data_ptr()
    driver.call("cuPointerGetAttribute", ctypes.byref(capable), *question)
    assert capable.value == 1


@pytest.mark.parametrize("missing", ["", "peer"], ids=["as_they_are", "no_path"])
def test_tensors_move_between_gpus(program, two_gpus, missing):
    if missing and not driver.is_simulated():
        pytest.skip("needs the simulated driver")
    code = "assert torch.tensor([1, 2]).to(0).to(1).to(0).tolist() == [1, 2]"
    program(code, WEIR_SIM_MISSING=missing)


def test_nccl_registers_no_part_of_the_heap(program):
    code = f"""
        import ctypes
        assert os.environ["{HOOK}"] == "0"
        os.environ["{HOOK.removeprefix("TORCH_")}"] = "True"
        os.environ["NCCL_GRAPH_REGISTER"] = "1"
        torch.empty(1, device="cuda")
        try:
            group = torch.distributed.ProcessGroupNCCL(torch.distributed.HashStore(), 0, 1)
            assert group.size() == 1
        except RuntimeError as error:  # Newer releases start NCCL at once, which needs a real GPU.
            assert "NCCL communicator" in str(error) and "sim_runtime" in os.environ["LD_PRELOAD"]
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        assert getenv(b"NCCL_GRAPH_REGISTER") == getenv(b"{HOOK.removeprefix("TORCH_")}") == b"0"
        os._exit(0)
    """
    warnings = program(code, **{HOOK: "1"}).stderr
    assert warnings.count(f"{HOOK} is not safe") == 1
    assert warnings.count("NCCL_GRAPH_REGISTER=1 is not safe") == 1


def test_vllm_copies_a_captured_input(program, tmp_path):
    folder = tmp_path / "vllm/distributed/device_communicators"
    folder.mkdir(parents=True)
    (folder / "custom_all_reduce.py").write_text(
        "class CustomAllreduce:\n"
        "    def all_reduce(self, inp, *, out=None, registered=False):\n"
        "        return inp, out, registered\n"
    )
    program("""
        from vllm.distributed.device_communicators.custom_all_reduce import CustomAllreduce
        assert CustomAllreduce().all_reduce(1, out=2, registered=True) == (1, 2, False)
    """)


@pytest.fixture
def with_memory_saver(program):
    if importlib.util.find_spec("torch_memory_saver") is None:
        pytest.skip("needs torch_memory_saver")
    if driver.is_simulated() and not hasattr(ctypes.CDLL(None), "cuMemCreate"):
        pytest.skip("needs a driver that can be linked to")
    from torch_memory_saver import configure_subprocess

    def run(code, **variables):
        prelude = "from torch_memory_saver import torch_memory_saver as saver\n"
        with configure_subprocess():
            return program(prelude + textwrap.dedent(code), **variables)

    return run


def test_memory_saver_frees_a_region_in_its_default_mode(with_memory_saver):
    with_memory_saver("""
        outside = torch.tensor([7]).cuda()
        with saver.region(enable_cpu_backup=True):
            tensor = torch.empty(2**24, dtype=torch.int64, device="cuda")
        tensor[-2:].copy_(torch.tensor([1, 2]))
        torch.cuda.synchronize()
        before = torch.cuda.mem_get_info()[0]
        saver.pause()
        assert torch.cuda.mem_get_info()[0] - before > 0.9 * tensor.nbytes
        assert outside.tolist() == [7]
        saver.resume()
        assert tensor[-2:].tolist() == [1, 2]
        with pytest.raises(weir.NotSupported, match="Capture with torch.cuda.graph"):
            saver.cuda_graph(torch.cuda.CUDAGraph())
    """)


def test_memory_saver_stops_where_it_would_free_nothing(with_memory_saver):
    code = """
        with pytest.raises(weir.NotSupported, match="Unset it"):
            saver.pause()
    """
    with_memory_saver(code, TMS_INIT_ENABLE="1")
