"""Real runtimes and libraries under `weir run --preload`. They need a GPU.

WEIR_MPI names the prefix of an Open MPI 5 with CUDA and UCX.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from weir import _paths

HERE = Path(__file__).parent
PRELOAD = ("-m", "weir", "run", "--preload")
# The native command installs no plugin, so a framework's own allocator calls the driver.
NATIVE = ("-m", "weir", "run", "env", "-u", "WEIR_FRAMEWORKS", _paths.COMMAND, "run", "--preload")
MIB = 2**20


def require(*packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")


def peaks(folder):
    heaps = json.loads((folder / "out.json").read_text())["heaps"]
    return [heap["peak_live_bytes"] for heap in heaps if heap["memory"] == "device"]


@pytest.fixture
def compile_program(real_gpu, tmp_path):
    def build(*flags):
        if (nvcc := shutil.which("nvcc")) is None:
            pytest.skip("needs nvcc")
        libraries = f"-rpath,{Path(nvcc).resolve().parents[1]}/lib64"
        command = [nvcc, "-arch=native", *flags, "-Xlinker", libraries, "-o", tmp_path / "program"]
        subprocess.run([*command, HERE / "preload_runtime.cu"], check=True)
        return "./program"

    return build


@pytest.mark.parametrize(
    "flag", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"]
)
def test_a_program_of_the_runtime_api_runs_on_the_heap(compile_program, python, tmp_path, flag):
    python(*PRELOAD, "--limit", "256MiB", "--json", "out.json", compile_program(flag))
    assert peaks(tmp_path) == [256 * MIB]


def test_the_checking_mode_finds_a_kernel_s_overrun(compile_program, python):
    result = python(*PRELOAD, compile_program(), "overrun", WEIR_CONF="check=true")
    assert "overrun: 4 bytes changed at offsets 4000 to 4003" in result.stderr


def test_jax_and_pytorch_share_one_limit_and_reuse_each_other_s_memory(real_gpu, python):
    require("jax", "torch")
    code = """
        import jax, jax.numpy as jnp, pytest, torch, weir
        count = 3 * 2**28  # 3 GiB of floats, so two arrays pass the limit.
        for turn in range(2):
            array = jnp.full(count, turn + 1.0).block_until_ready()
            assert weir.default_resource(0).statistics().live_bytes >= 4 * count
            assert float(array[-1]) == turn + 1
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(count, device="cuda")
            del array
            tensor = torch.full([count], turn + 5.0, device="cuda")
            with pytest.raises(Exception, match="RESOURCE_EXHAUSTED"):
                jnp.full(count, 0.0).block_until_ready()
            assert tensor.min().item() == tensor.max().item() == turn + 5
            del tensor
        assert weir.default_resource(0).statistics().peak_held_bytes <= 4 * 2**30
    """
    python(*PRELOAD, "--limit", "4GiB", "-c", code)


def test_rmm_s_resources_reach_the_heap(real_gpu, python):
    require("rmm")
    code = """
        import rmm, weir
        data = bytes(range(256)) * 2**17
        for make in (
            rmm.mr.CudaMemoryResource,
            rmm.mr.CudaAsyncMemoryResource,
            lambda: rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), "64MiB"),
        ):
            rmm.mr.set_current_device_resource(make())
            buffer = rmm.DeviceBuffer.to_device(data)
            assert weir.default_resource(0).statistics().live_bytes >= len(data)
            assert buffer.copy().tobytes() == data
            del buffer
        assert rmm.mr.available_device_memory()[1] == 2**30
    """
    python(*PRELOAD, "--limit", "1GiB", "-c", code)


@pytest.mark.parametrize("launcher", [PRELOAD, NATIVE], ids=["plugin", "cudaMalloc"])
def test_cublas_cufft_cudnn_and_nccl_give_the_right_results(real_gpu, python, tmp_path, launcher):
    require("torch")
    (tmp_path / "job.py").write_text("""
import os, torch

def work(rank, store):
    # NCCL refuses two ranks on one GPU of one host.
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.backends.cudnn.allow_tf32 = False
    images, filters = torch.randn(8, 16, 64, 64), torch.randn(32, 16, 3, 3)
    for operation, arguments in (
        (torch.matmul, (images, images)),
        (torch.fft.fft2, (images,)),
        (torch.nn.functional.conv2d, (images, filters)),
    ):
        on_gpu = operation(*(argument.cuda() for argument in arguments))
        torch.testing.assert_close(on_gpu.cpu(), operation(*arguments), atol=1e-3, rtol=1e-3)
    torch.distributed.init_process_group("nccl", store, rank=rank, world_size=2)
    numbers = torch.full([2**23], rank + 1.0, device="cuda")
    torch.distributed.all_reduce(numbers)
    assert (numbers == 3).all()
    torch.distributed.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, [f"file://{os.getcwd()}/store"], nprocs=2)
""")
    python(*launcher, "--json", "out.json", sys.executable, "job.py")
    assert [peak >= 32 * MIB for peak in peaks(tmp_path)] == [True, True]


@pytest.mark.parametrize(
    ("settings", "evidence"),
    [
        ("pml=ucx pml_ucx_tls=any pml_ucx_devices=any", "cuda_ipc/cuda"),
        ("pml=ob1 btl=self,smcuda btl_smcuda_cuda_ipc_verbose=100", "Received CUDA IPC ACK"),
    ],
    ids=["ucx", "smcuda"],
)
def test_two_mpi_ranks_exchange_stitched_blocks(real_gpu, python, settings, evidence):
    if "WEIR_MPI" not in os.environ:
        pytest.skip("needs Open MPI, in WEIR_MPI")
    folder = Path(os.environ["WEIR_MPI"]).absolute()
    pairs = (setting.split("=") for setting in [*settings.split(), "opal_cuda_support=1"])
    variables = {f"OMPI_MCA_{name}": value for name, value in pairs}
    variables |= {"UCX_TLS": "self,sm,cuda_copy,cuda_ipc", "UCX_PROTO_INFO": "y"}
    mpirun = [folder / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    job = [sys.executable, *PRELOAD, HERE / "job_mpi.py", folder / "lib/libmpi.so"]
    result = python("-m", "weir", "run", *mpirun, *job, **variables)
    assert result.stdout.count("is right on device\n") == 2
    assert evidence in result.stdout + result.stderr
