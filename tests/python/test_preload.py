"""What `weir run --preload` does to a process. tests/plugins/preload has the driver's calls."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import driver
from weir import _paths

PRELOAD = ("-m", "weir", "run", "--preload")
MIB = 2**20
# It imports nothing of weir, so it is the shim that loads the library.
PROGRAM = """
import ctypes, os, sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")

def find(name, version=12000, through=cuda.cuGetProcAddress_v2):
    address = c_void_p()
    assert through(name.encode(), byref(address), version, c_uint64(0), None) == 0
    return ctypes.cast(address, ctypes.CFUNCTYPE(ctypes.c_int))

def allocate(size, function=None):
    address = c_void_p()
    assert (function or find("cuMemAlloc"))(byref(address), c_size_t(size)) == 0
    return address

def start():
    context = c_void_p()
    assert find("cuInit")(0) == find("cuDevicePrimaryCtxRetain")(byref(context), 0) == 0
    assert find("cuCtxSetCurrent")(context) == 0

def has_library():
    return "libweir.so" in open("/proc/self/maps").read()
"""


def peaks(result):
    return [heap["peak_live_bytes"] for heap in json.loads(result.stdout)["heaps"]]


def environment_in(result):
    return dict(entry.split("=", 1) for entry in result.stdout.split("\0") if entry)


def test_every_way_to_the_driver_s_function_leads_to_the_heap(gpu, python):
    code = """
start()
for function in (
    find("cuMemAlloc"),
    find("cuMemAlloc", through=find("cuGetProcAddress")),  # As the runtime does.
    cuda.cuMemAlloc_v2,
    ctypes.CDLL("libcuda.so").cuMemAlloc_v2,
):
    allocate(2**20, function)
"""
    assert peaks(python(*PRELOAD, "--json", "-", "-c", PROGRAM + code)) == [4 * MIB]


def compiled(folder, name, source, *options):
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler")
    command = ["cc", "-xc", "-", "-xnone", "-o", folder / name, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / name


def test_a_program_that_links_the_driver_gets_the_heap_or_a_warning(gpu, python, tmp_path):
    source = """
        #include <dlfcn.h>
        int cuGetProcAddress_v2();
        int main(void) {
          void* address;
          cuGetProcAddress_v2("cuInit", &address, 12000, 0L, 0L);
          return dlsym(0, "weir_preload_get_proc_address") != 0 ? 7 : 0;
        }"""
    real = next(line for line in Path("/proc/self/maps").read_text().split() if "libcuda." in line)
    program = compiled(tmp_path, "program", source, real, "-ldl")
    assert python(*PRELOAD, program, status=7).stderr == ""
    bypassed = python(*PRELOAD, "env", f"LD_LIBRARY_PATH={Path(real).parent}", program)
    assert "keeps CUDA's allocator" in bypassed.stderr


def test_a_library_may_name_its_own_pointers_like_the_driver_s_functions(gpu, python, tmp_path):
    source = "void* cuMemAlloc_v2; void load(void) { cuMemAlloc_v2 = 0; }"
    library = compiled(tmp_path, "wrangler.so", source, "-shared", "-fPIC")
    python(*PRELOAD, "-c", f"import ctypes; ctypes.CDLL('{library}').load()")


def test_a_program_with_another_release_of_the_library_keeps_the_driver(gpu, python, tmp_path):
    old = compiled(tmp_path, "old.so", "", "-shared", f"-Wl,-soname,{_paths.LIBRARY.name}")
    code = PROGRAM + f"ctypes.CDLL('{old}'); start(); allocate(2**20)"
    assert "another release" in python(*PRELOAD, sys.executable, "-I", "-c", code).stderr


def test_gpus_with_no_path_between_them_keep_the_driver(gpu, python):
    if not driver.is_simulated():
        pytest.skip("needs the simulated driver")
    code = PROGRAM + "start(); allocate(2**20)"
    result = python(*PRELOAD, "--json", "-", "-c", code, WEIR_SIM_MISSING="peer")
    assert peaks(result) == [0] and "leaves GPU 0 to CUDA's allocator" in result.stderr


def test_any_other_symbol_is_the_driver_s_own(gpu, python):
    # No cuda.h has the second.
    names = ["cuDevicePrimaryCtxGetState", "weir_sim_control"][: 1 + driver.is_simulated()]
    code = f"""
for name in {names}:
    address = ctypes.cast(cuda[name], c_void_p).value
    for line in open("/proc/self/maps"):
        low, high = (int(part, 16) for part in line.split()[0].split("-"))
        if low <= address < high:
            print(line.split()[-1])
assert not hasattr(cuda, "cuNoSuchCall")
"""
    assert python(*PRELOAD, "-c", PROGRAM + code).stdout == python("-c", PROGRAM + code).stdout


def test_nothing_is_loaded_or_initialised_for_a_program_that_does_not_allocate(gpu, python):
    code = """
not_initialised = 3
assert not has_library()
assert find("cuMemAlloc")(byref(c_void_p()), c_size_t(1)) == not_initialised
assert find("cuDeviceGetCount")(byref(c_void_p())) == not_initialised
"""
    assert python(*PRELOAD, "-c", PROGRAM + code).stderr == ""


def test_a_script_may_replace_the_library_path(gpu, python):
    result = python(*PRELOAD, "env", "LD_LIBRARY_PATH=/none", "sh", "-c", "ls /; exit 3", status=3)
    assert result.stderr == ""


def test_the_package_has_the_shim():
    """The other tests of it need a driver, and the wheel's have none."""
    for name in ("libweir-preload.so", "libweir-driver.so", "libweir-loader.so"):
        assert (_paths.LIBRARY.parent / "weir" / name).is_file()


def test_without_a_driver_nothing_changes(python, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    plain, preloaded = (
        python("-m", "weir", "run", *flags, "env", "-0", LD_LIBRARY_PATH=os.fspath(tmp_path))
        for flags in ([], ["--preload"])
    )
    assert (preloaded.stdout, preloaded.stderr) == (plain.stdout, plain.stderr)


def test_a_driver_with_no_gpu_or_an_old_one_gives_its_own_answers(gpu, python):
    if not driver.is_simulated():
        pytest.skip("needs the simulated driver")
    code = PROGRAM + 'print(find("cuInit")(0), find("cuMemFree")(c_void_p(1)))'
    assert python(*PRELOAD, "-c", code, WEIR_SIM_DEVICES="0").stdout == "100 3\n"
    old = python(*PRELOAD, "-c", PROGRAM + "start(); allocate(1)", WEIR_SIM_DRIVER_VERSION="12010")
    assert "nothing is preloaded" in old.stderr


def test_a_forked_child_is_refused_as_the_driver_would(gpu, python):
    code = """
start()
address = allocate(1)
if os.fork() == 0:
    os._exit(0 in (find("cuMemFree")(address), find("cuMemAlloc")(byref(address), c_size_t(1))))
assert os.wait()[1] == find("cuMemFree")(address) == 0
"""
    assert python(*PRELOAD, "-c", PROGRAM + code, PYTHONWARNINGS="ignore").stderr == ""


def test_the_checking_mode_finds_an_overrun_and_a_double_free(gpu, python):
    code = """
start()
address = allocate(4000)
assert find("cuMemsetD8Async")(address, 1, c_size_t(4004), None) == 0
assert [find("cuMemFree")(address) for _ in range(2)] == [0, 1]
"""
    findings = python(*PRELOAD, "--check", "-c", PROGRAM + code).stderr
    assert "overrun: 4 bytes changed at offsets 4000 to 4003" in findings
    assert "double free" in findings


def test_a_mistake_in_the_settings_fails_the_allocation_and_is_named(gpu, python):
    code = PROGRAM + "start(); allocate(1)"
    assert "limt=1g" in python(*PRELOAD, "--conf", "limt=1g", "-c", code, status=1).stderr


def test_other_libraries_are_set_up_unless_the_user_has_chosen(gpu, python):
    found = environment_in(python(*PRELOAD, "env", "-0", LD_PRELOAD="libm.so.6"))
    assert found["LD_PRELOAD"].startswith("libm.so.6:")
    assert found["XLA_PYTHON_CLIENT_ALLOCATOR"] == "cuda_async"
    assert found["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert (found["NCCL_GRAPH_REGISTER"], found["UCX_RCACHE_ENABLE"]) == ("0", "n")
    chosen = environment_in(python(*PRELOAD, "env", "-0", XLA_PYTHON_CLIENT_ALLOCATOR="bfc"))
    assert chosen["XLA_PYTHON_CLIENT_ALLOCATOR"] == "bfc"
    assert "XLA_PYTHON_CLIENT_PREALLOCATE" not in chosen


def test_the_heap_stitches_and_leaves_ucx_its_transports(gpu, python, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path / "libuct_cuda.so.0"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    os.environ.pop("UCX_SHM_DEVICES", None)
    code = f"""
        import ctypes, weir
        for _ in range(2):
            assert weir.Resource("device").name == "device"
            ctypes.CDLL({os.fspath(library)!r})
        assert weir.default_resource(0).name == "device"
        assert ctypes.CDLL(None).getenv(b"UCX_SHM_DEVICES") == 0
    """
    python(*PRELOAD, "-c", code)


def test_a_second_launcher_preloads_nothing_more(gpu, python):
    once = python(*PRELOAD, "printenv", "LD_PRELOAD").stdout
    assert (
        python(*PRELOAD, _paths.COMMAND, "run", "--preload", "printenv", "LD_PRELOAD").stdout
        == once
    )


def test_compare_runs_the_baseline_with_nothing_of_the_preload(gpu, python):
    code = """
start()
allocate(2**20)
names = ("LD_PRELOAD", "XLA_PYTHON_CLIENT_ALLOCATOR", "UCX_RCACHE_ENABLE", "ASAN_OPTIONS")
print(has_library(), [name in os.environ for name in names].count(True))
"""
    for name in ("LD_PRELOAD", "XLA_PYTHON_CLIENT_ALLOCATOR", "UCX_RCACHE_ENABLE", "ASAN_OPTIONS"):
        os.environ.pop(name, None)
    assert python(*PRELOAD, "--compare", "-c", PROGRAM + code).stdout == "True 4\nFalse 0\n"


def test_the_native_command_needs_no_package_for_a_script(gpu, tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM + "start(); allocate(2**20)")
    (tmp_path / "python3").symlink_to(Path(sys.executable).resolve())
    command = [_paths.COMMAND, "run", "--preload", "--json", "-", tmp_path / "job.py"]
    variables = {**os.environ, "PATH": os.fspath(tmp_path)}
    assert peaks(subprocess.run(command, env=variables, capture_output=True, check=True)) == [MIB]


def test_a_folder_that_cannot_hold_the_links_is_named(gpu, python, tmp_path):
    (tmp_path / "a b").mkdir()
    for folder in ("a b", "absent"):
        refused = python(*PRELOAD, "true", TMPDIR=os.fspath(tmp_path / folder), status=3)
        assert "Set TMPDIR" in refused.stderr
    python(*PRELOAD, "true", TMPDIR=os.fspath(tmp_path))
    next(tmp_path.glob("weir-preload-*")).chmod(0o777)
    refused = python(*PRELOAD, "true", TMPDIR=os.fspath(tmp_path), status=3)
    assert "not this user's alone" in refused.stderr


@pytest.mark.parametrize("manager", ["weir.numba", "default"])
def test_numba_s_handle_opens_in_another_process(gpu, python, tmp_path, manager):
    pytest.importorskip("numba.cuda")
    (tmp_path / "job.py").write_text("""
import copyreg, ctypes, multiprocessing, numpy, weir
numpy.row_stack = numpy.vstack  # Some releases of numba-cuda still need it.
from numba import cuda
from numba.cuda.cudadrv.driver import IpcHandle, binding

# Numba's own pickling needs a field that cuda.bindings 13.5 no longer has.
def rebuild(data, *rest):
    handle = binding.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), data, 64)
    return IpcHandle(None, handle, *rest)

def reduce(of):
    return rebuild, (ctypes.string_at(of.handle.getPtr(), 64), of.size, of.source_info, of.offset)

copyreg.pickle(IpcHandle, reduce)

def double(handle):
    with handle as array:
        array.copy_to_device(2 * array.copy_to_host())

if __name__ == "__main__":
    numbers = numpy.arange(5_000_000)
    before, array = cuda.to_device(numbers[:9]), cuda.to_device(numbers)
    assert weir.default_resource(0).statistics().live_bytes >= numbers.nbytes
    cuda.device_array(2**25).copy_to_host()
    cuda.current_context().deallocations.clear()
    free, total = cuda.current_context().get_memory_info()
    assert (total, total - free) == (2**30, weir.default_resource(0).statistics().live_bytes)
    child = multiprocessing.get_context("spawn").Process(
        target=double, args=[array[1000:].get_ipc_handle()]
    )
    child.start()
    child.join()
    numbers[1000:] *= 2
    assert child.exitcode == 0 and (array.copy_to_host() == numbers).all()
""")
    python(*PRELOAD, "--limit", "1GiB", "job.py", NUMBA_CUDA_MEMORY_MANAGER=manager)
