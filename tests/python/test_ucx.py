"""WEIR_UCX names a folder that has UCX's lib/libucp.so.0, built with CUDA."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("job_ucx.py")


@pytest.mark.parametrize(
    ("when", "settings", "resource", "has_cuda_ipc"),
    [
        ("after", "", "device", False),
        ("before", "", "device,stitch=false", True),
        ("before", "stitch=true", "device", True),
    ],
)
def test_ucx_delivers_the_right_bytes(real_gpu, python, when, settings, resource, has_cuda_ipc):
    if "WEIR_UCX" not in os.environ:
        pytest.skip("needs UCX, in WEIR_UCX")
    library = Path(os.environ["WEIR_UCX"], "lib/libucp.so.0").absolute()
    output = python(JOB, library, when, WEIR_CONF=settings, UCX_SHM_DEVICES="all").stdout
    assert f"right on {resource}\n" in output
    transports = re.findall(r"resource .* (\w+)/\w+", output)
    assert "cuda_copy" in transports
    assert ("cuda_ipc" in transports) == has_cuda_ipc


@pytest.fixture
def after_ucx(gpu, python, tmp_path):
    """Runs code with libraries loaded that have only UCX's names and version."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")

    def run(minor, code, first=""):
        source = f"void ucp_get_version(int* a, int* b, int* c) {{ *a = 1, *b = {minor}, *c = 0; }}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libucp-1a2b.so.0"]
        subprocess.run(command, input=source, text=True, check=True)
        (tmp_path / "libuct_cuda.so.0").write_bytes(command[-1].read_bytes())
        prelude = f"""
import ctypes, driver, weir
{first}
for name in ("./libucp-1a2b.so.0", "./libuct_cuda.so.0"):
    ctypes.CDLL(name)
driver.make_current(0)

def has(memory, attribute):
    buffer, value = weir.Buffer(memory, 1, None), ctypes.c_uint64()
    driver.call("cuPointerGetAttribute", ctypes.byref(value), attribute, buffer.pointer)
    return value.value != 0

HANDLE_TYPES, RDMA = 14, 15
"""
        return python("-c", prelude + code)

    return run


@pytest.mark.parametrize(
    ("minor", "is_exportable", "has_rdma"), [(17, True, False), (21, True, True), (22, False, True)]
)
def test_a_ucx_that_has_started_gets_no_pages_that_it_would_misuse(
    after_ucx, minor, is_exportable, has_rdma
):
    code = f"""
assert weir.default_resource(0).name == "device,stitch=false"
memory = weir.Resource("device")
assert has(memory, HANDLE_TYPES) == {is_exportable}
assert has(memory, RDMA) == ({has_rdma} and has(weir.default_resource(0), RDMA))
"""
    assert after_ucx(minor, code).stderr == ""


def test_a_handle_type_that_ucx_would_misuse_is_kept_with_a_warning(after_ucx):
    result = after_ucx(22, "assert has(weir.Resource('device,handle-type=fd'), HANDLE_TYPES)")
    assert "may deliver wrong bytes" in result.stderr


def test_a_ucx_that_weir_has_configured_costs_later_heaps_nothing(after_ucx):
    code = "assert has(weir.default_resource(0), HANDLE_TYPES)"
    after_ucx(22, code, first="weir.Resource('device')")
