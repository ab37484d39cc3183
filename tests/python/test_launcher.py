"""`weir run` with commands other than Python's own forms, its flags, and what it reports."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import driver
from weir import _paths

RUN = ("-m", "weir", "run")
MIB = 2**20
ALLOCATE = """
    import subprocess, sys, weir
    memory = weir.default_resource(0)
    weir.Buffer(memory, int(sys.argv[1]) << 20).close()
    memory.reclaim()
    memory.trim()
    memory.reset_peaks()
    if sys.argv[2:]:
        weir._core.Block(weir._core.default_pinned(0), 4 << 20, None, None)
        subprocess.run([sys.executable, __file__, sys.argv[2]], check=True)
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text, mode=0o755):
        (tmp_path / name).write_text(textwrap.dedent(text))
        (tmp_path / name).chmod(mode)

    return write


@pytest.mark.parametrize(
    "command", [["sh", "job.sh"], ["./job.sh"], ["job.sh"], ["--", "env", "sh", "job.sh"]]
)
def test_any_command_gets_its_arguments_and_the_frameworks(python, write, tmp_path, command):
    write("job.sh", '#!/bin/sh\necho "$WEIR_FRAMEWORKS $WEIR_RUN_PYTHON|$1|$2"; exit 7')
    (tmp_path / "sh").mkdir()  # A folder with a program's name is no Python program.
    result = python(*RUN, *command, "--limit", "two words", status=7)
    assert result.stdout == "cupy,numba,torch |--limit|two words\n"


@pytest.mark.parametrize("start", ["", "#!/no/such/python3\n"])
def test_a_python_script_needs_no_suffix(python, write, tmp_path, start):
    write("job", f"{start}import sys; print(sys.executable)")
    (tmp_path / "package").mkdir()
    write("package/__main__.py", "import sys; print(sys.executable)")
    for name in ("job", "package"):
        assert python(*RUN, name).stdout == f"{sys.executable}\n"


def test_flags_are_added_to_the_settings(python):
    flags = ["--limit=8GiB", "--check", "--idle-delay", "30s", "--conf", "slack=5%,limit=1g"]
    result = python(*RUN, *flags, "sh", "-c", "echo $WEIR_CONF", WEIR_CONF="rdma=false")
    assert result.stdout == "rdma=false,slack=5%,limit=1g,limit=8GiB,idle-delay=30s,check=true\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["no-such-program"], "Check its name"),
        (["--summary", "no-such-program"], "Check its name"),
        (["./job.sh"], "Make it executable"),
        (["tool"], "Check its name and the path, and that it is executable"),
        (["--limit", "lots", "touch", "ran"], "limit=lots"),
        (["--limit"], "--limit"),
        (["--json", "absent/out.json", "touch", "ran"], "absent/out.json"),
        (["--report", "absent/out.html", "touch", "ran"], "absent/out.html"),
        (["--report", "out.html", "--log", "run.csv", "touch", "ran"], "weir replay --report"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(python, write, tmp_path, arguments, words):
    write("job.sh", "#!/bin/sh\ntouch ran", mode=0o644)
    (tmp_path / "bin").mkdir()
    write("bin/tool", "#!/bin/sh\ntouch ran", mode=0o644)
    os.environ["PATH"] += f":{tmp_path}/bin"
    assert words in python(*RUN, *arguments, status=2).stderr
    assert not (tmp_path / "ran").exists()


def test_the_native_command_runs_programs_but_sends_scripts_to_the_package():
    assert subprocess.run([_paths.COMMAND, "run", "sh", "-c", "exit 9"]).returncode == 9
    refused = subprocess.run([_paths.COMMAND, "run", "job.py"], capture_output=True, text=True)
    assert "python -m weir run" in refused.stderr


@pytest.fixture
def interruptible():
    """A shell starts a background job with SIGINT ignored, which children would inherit."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("flags", [[], ["--summary"], ["--compare"]])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_command_and_ends_the_launcher_too(interruptible, flags, number):
    command = [sys.executable, *RUN, *flags, "sh", "-c", "echo started; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(number)
        assert process.wait(20) == -number
        assert process.stdout.read() == b""


def test_an_interrupt_ends_a_comparison_however_the_command_then_exits(interruptible):
    job = "trap 'kill $!; exit 5' INT; sleep 60 & echo started; wait"
    command = [sys.executable, *RUN, "--compare", "sh", "-c", job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 5
        assert process.stdout.read() == b""


def test_the_native_command_runs_an_executable_python_script(write, tmp_path):
    write("job.py", f"#!{sys.executable}\nraise SystemExit(6)")
    assert subprocess.run([_paths.COMMAND, "run", tmp_path / "job.py"]).returncode == 6


def test_a_command_ignores_no_signal_because_of_python(python):
    plain = subprocess.check_output(["grep", "SigIgn", "/proc/self/status"], text=True)
    assert python(*RUN, "grep", "SigIgn", "/proc/self/status").stdout == plain


def test_the_summary_has_each_process_s_peaks_whatever_it_resets(gpu, python, write, tmp_path):
    write("job.py", ALLOCATE)
    result = python(*RUN, "--summary", "--json", "-", "job.py", 6, 10, TMPDIR=os.fspath(tmp_path))
    heaps = json.loads(result.stdout)["heaps"]
    peaks = {(heap["memory"], heap["peak_live_bytes"], heap["peak_held_bytes"]) for heap in heaps}
    sizes = [("device", 6), ("pinned", 4), ("device", 10)]
    assert peaks == {(memory, size * MIB, size * MIB) for memory, size in sizes}
    assert len({heap["pid"] for heap in heaps}) == 2
    assert all(heap["mapping_seconds"] > 0 for heap in heaps)
    assert [line.split()[2:6] for line in result.stderr.splitlines()].count(
        ["GPU", "0", "6.00", "MiB"]
    ) == 1
    assert not list(tmp_path.glob("weir-run-*"))


def test_a_command_that_never_uses_weir_is_said_to(python):
    assert "did not allocate through weir" in python(*RUN, "--summary", "true").stderr


@pytest.mark.parametrize("has_pytorch", [False, True])
def test_compare_runs_each_allocator_and_watches_the_job_s_gpus(
    gpu, python, write, tmp_path, has_pytorch
):
    if not driver.is_simulated():
        pytest.skip("needs the simulated driver")
    write("used", "1000 0")
    code = f"""
        import os, pathlib, time, weir
        size = 20 if os.environ.get("PYTORCH_ALLOC_CONF") == "expandable_segments:True" else 30
        if "WEIR_FRAMEWORKS" in os.environ:
            size = weir.Buffer(weir.default_resource(0), 10).size
            if {has_pytorch}:
                pathlib.Path(os.environ["WEIR_RUN_FOLDER"], "pytorch").touch()
        pathlib.Path("used").write_text(f"{{1000 + size}} 99999")
        time.sleep(0.3)
        pathlib.Path("used").write_text("1000 0")
        raise SystemExit(size == 30)
    """
    result = python(*RUN, "--compare", "--json", "out.json", "-c", code)
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    expected = [("weir", 10, 0), ("without weir", 30, 1), ("expandable segments", 20, 0)]
    found = [(run["allocator"], run["peak_gpu_bytes"], run["exit_status"]) for run in runs]
    assert found == expected[: 3 if has_pytorch else 2]
    assert "without weir" in result.stderr


def test_a_live_run_gets_a_report(gpu, python, write, tmp_path):
    write("job.py", ALLOCATE)
    assert python(*RUN, "--report", "out.html", "job.py", 6).stdout == ""
    assert str(6 * MIB) in (tmp_path / "out.html").read_text()
