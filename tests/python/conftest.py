import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import driver
import static_runtime
import weir

# Streams that share one of the GPU's queues stall together, so ask for all of the queues.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


@pytest.fixture(autouse=True)
def own_environment():
    """An install() leaves settings for children, which are not meant for the next test's."""
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def gpu():
    """GPU 0, real or simulated, with its context current."""
    if weir.device_count() == 0:
        pytest.skip("needs a GPU or the simulated driver")
    driver.make_current(0)


@pytest.fixture
def two_gpus():
    if weir.device_count() < 2:
        pytest.skip("needs two GPUs or the simulated driver")


@pytest.fixture
def real_gpu():
    if weir.device_count() == 0 or driver.is_simulated():
        pytest.skip("needs a real GPU")


@pytest.fixture
def cp(gpu):
    """CuPy, on a weir that holds nothing of earlier tests."""
    cupy = pytest.importorskip("cupy")
    if driver.is_simulated() and not static_runtime.CAN_REDIRECT:
        pytest.skip("CuPy runs on the simulated driver only on x86-64")
    static_runtime.redirect()
    weir.cupy.install()
    gc.collect()
    cupy.empty(1)  # Until then its pool leaves the heap alone.
    pools = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
    for pool in pools:
        pool.free_all_blocks()
    yield cupy
    for pool in pools:
        pool.set_limit(0)
    weir.default_resource(0).set_limit(None)


def search_path(variable, *first):
    """Absolute, for a child in another folder."""
    folders = [*first, *os.environ.get(variable, "").split(":")]
    return ":".join(os.path.abspath(folder) for folder in folders if folder)


@pytest.fixture
def python(tmp_path):
    """Runs Python in the test's folder, checks its exit status, and returns the result."""

    def run(*arguments, status=0, path=(), stdin=None, **variables):
        search = {
            "PYTHONPATH": search_path("PYTHONPATH", *path, Path(__file__).parent),
            "LD_LIBRARY_PATH": search_path("LD_LIBRARY_PATH"),
        }
        result = subprocess.run(
            [sys.executable, *(textwrap.dedent(str(argument)) for argument in arguments)],
            cwd=tmp_path,
            env={**os.environ, **search, **variables},
            input=stdin,
            capture_output=True,
            errors="replace",  # Open MPI's debug output is not all text.
            timeout=120,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
