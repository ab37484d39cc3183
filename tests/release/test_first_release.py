"""What worked with the first release works with this one. `./dev release compatibility` runs it.

The lists of names, flags and settings come from that release's own files, so none can be forgotten.
"""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
FIRST = Path(os.environ["WEIR_FIRST_RELEASE"])
SOURCE = FIRST / "source"
OLD_COMMAND, NEW_COMMAND = FIRST / "build/bin/weir", BUILD / "bin/weir"
SIMULATED = str(BUILD / "tests/sim")
LOG = "Action,Pointer,Size,Stream\nallocate,0x100,3000000,0\nfree,0x100,3000000,0\n"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.csv").write_text(LOG)


def run(*command, statuses=(0,), **variables):
    """On the simulated driver, unless LD_LIBRARY_PATH is given."""
    environment = {**os.environ, "LD_LIBRARY_PATH": SIMULATED, **variables}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode in statuses, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """This release, installed."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def flags(prefix):
    [library] = prefix.glob("**/libweir.so")
    return [f"-I{prefix}/include", f"-L{library.parent}", "-lweir", f"-Wl,-rpath,{library.parent}"]


# C++ and C


def test_the_consumers_build_and_run(prefix, flags):
    run("cmake", "-S", SOURCE / "tests/package", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", ".")
    run("./consumer")
    run("cc", "-std=c99", "-Wpedantic", "-Werror", SOURCE / "tests/package/consumer.c", *flags)
    run("./a.out")


def test_the_sharing_examples_build_and_run(flags):
    for name in ("producer", "consumer"):
        run("c++", "-std=c++20", SOURCE / f"examples/{name}.cpp", "-o", name, *flags)
    run("./producer", "./consumer")


CUDA_EXAMPLES = [path.name for path in sorted(SOURCE.glob("examples/*.cu"))] + ["plugin.c"]


@pytest.mark.parametrize("name", CUDA_EXAMPLES)
def test_the_cuda_examples_build_and_run(flags, name):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    options = [re.sub(r"^-Wl,", "-Xlinker=", flag) for flag in flags]
    if name == "plugin.c":
        options.append("-Xlinker=--disable-new-dtags")
    else:
        options.append("-std=c++20")
    if name == "rmm.cu":
        wheels = ROOT / ".deps/rmm_next"
        options += [f"-I{wheels}/librmm/include/rapids", "-Xlinker=--no-as-needed"]
        for wheel, library in (("librmm", "rmm"), ("rapids_logger", "rapids_logger")):
            folder = wheels / wheel
            options += [f"-I{folder}/include", f"-L{folder}/lib64", f"-l{library}"]
            options.append(f"-Xlinker=-rpath,{folder}/lib64")
        options.append("-Xlinker=--allow-shlib-undefined")
    run("nvcc", SOURCE / "examples" / name, *options)
    real = os.environ.get("LD_LIBRARY_PATH", "")
    if run("./a.out", statuses=(0, 77), LD_LIBRARY_PATH=real).returncode == 77:
        pytest.skip("it builds, and needs a GPU to run")


@pytest.fixture(scope="module")
def old_c_program(tmp_path_factory):
    source, program = Path(__file__).with_name("c_program.c"), tmp_path_factory.mktemp("c") / "old"
    header = (SOURCE / "src/weir/weir.h").read_text()
    functions = set(re.findall(r"^\w.* (weir_\w+\()", header, re.MULTILINE))
    assert len(functions) > 20 and not {
        name for name in functions if name not in source.read_text()
    }
    library = [FIRST / "build/lib/libweir.so", "-Wl,--allow-shlib-undefined"]
    run("cc", "-std=c99", source, f"-I{SOURCE}/src", *library, "-o", program)
    return lambda build, **variables: run(
        program, LD_LIBRARY_PATH=f"{build}/lib:{SIMULATED}", **variables
    )


def test_a_c_program_runs_on_the_new_library_with_no_rebuild(old_c_program):
    assert int(old_c_program(BUILD).stdout) > int(old_c_program(FIRST / "build").stdout) == 1


# Logs


def replay(command, log):
    result = json.loads(run(command, "replay", log, "--json").stdout)
    return result["events"], result["peak_live_bytes"], result["warnings"]


@pytest.mark.parametrize("writer", [FIRST / "build", BUILD], ids=["old", "new"])
def test_weir_conf_writes_a_log_that_replays(old_c_program, writer):
    old_c_program(writer, WEIR_CONF="limit=1GiB,log=run.csv")
    assert replay(NEW_COMMAND, "run.csv") == (6, (3 << 20) + 2500, [])


def test_a_long_old_log_replays_as_it_did():
    stress = "stress --resource device,log=old.csv --limit 64MiB --operations 20000 --seed 1"
    run(OLD_COMMAND, *stress.split())
    events, peak, _ = replay(NEW_COMMAND, "old.csv")
    assert events >= 20000 and (events, peak) == replay(OLD_COMMAND, "old.csv")[:2]


# The command

COMMANDS = [
    "info --json",
    "replay job.csv --resource device --limit 1GiB --repeat 2 --report report.html --json",
    "replay job.csv --compare --resource host --resource pinned --json",
    "replay job.csv --limit 2MiB",
    "replay absent.csv",
    "stress --resource device --seconds 60 --operations 2000 --threads 2 --streams 2 --limit 64MiB"
    " --seed 1 --json",
    "stress --threads 0",
    "--version",
]


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys(item, f"{path}/{name}")}
    return {path}


@pytest.mark.parametrize("subcommand", ["info", "replay", "stress"])
def test_every_flag_is_tried(subcommand):
    known = set(re.findall(r"--[a-z-]+", run(OLD_COMMAND, subcommand, "--help").stdout))
    tried = {word for line in COMMANDS if line.startswith(subcommand) for word in line.split()}
    assert known - tried == {"--help"}


@pytest.mark.parametrize("line", COMMANDS)
def test_statuses_and_json_keys_stay(line):
    old = run(OLD_COMMAND, *shlex.split(line), statuses=(0, 1, 2))
    for command in ([NEW_COMMAND], [sys.executable, "-m", "weir"]):
        new = run(*command, *shlex.split(line), statuses=(old.returncode,))
        if "--json" in line:
            assert keys(json.loads(old.stdout)) <= keys(json.loads(new.stdout))


# Settings

SPECS = [
    "resource=device,device=1,limit=75%,log=log.csv,check=true,initial-size=0.5g,peers=0",
    "device,read-peers=1,handle-type=fd,granularity=4MiB,address-hint=0x700000000000,rdma=true",
    "Device, Stitch=off, initial_size=8 MB,",
    "device,rdma=false,handle-type=none",
    "device-pool,max-size=1GiB,release-threshold=0,follow-events=no,opportunistic=0",
    "pinned-pool,internal-dependencies=false,numa-node=0,handle-type=fd",
    "device-plain,peers=1",
    "pinned,numa-node=any",
    "host-numa,numa-node=0,granularity=2MiB",
    "pinned-plain",
    "managed,prefer-device=yes",
    "host,limit=4194304",
]


def test_every_setting_and_resource_is_tried():
    table = (SOURCE / "docs/configuration.md").read_text().partition("\n## Settings")[2]
    settings = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    assert len(settings) > 15
    assert set(settings) <= set(re.findall(r"([\w-]+)=", " ".join(SPECS).lower()))
    resources = json.loads(run(OLD_COMMAND, "info", "--json").stdout)["resources"]
    names = {resource["name"].partition(",")[0] for resource in resources}
    assert names <= {spec.partition(",")[0] for spec in SPECS}


@pytest.mark.parametrize("spec", SPECS)
def test_a_setting_still_works(spec):
    old, new = (
        json.loads(run(command, "replay", "job.csv", "--resource", spec, "--json").stdout)
        for command in (OLD_COMMAND, NEW_COMMAND)
    )
    assert (new["resource"], new["peak_live_bytes"]) == (old["resource"], 3000000)


# Python. The sources are read, and not imported, as the adapters need their frameworks.


def definitions(file):
    """The classes and functions of a module, with those that it imports from its package."""
    found = {}
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.ImportFrom) and (node.module or "").rpartition(".")[2][:1] == "_":
            other = file.with_name(node.module.rpartition(".")[2] + ".py")
            if other.exists():
                found = definitions(other) | found
    return found


def public_names(file):
    """Each name of `__all__`, and each public member of a class there, with its definition."""
    names = ast.literal_eval(re.search(r"__all__ = (\[.*?\])", file.read_text(), re.DOTALL)[1])
    found = {name: node for name, node in definitions(file).items() if name in names}
    assert set(found) == set(names)
    for name, node in list(found.items()):
        for member in node.body if isinstance(node, ast.ClassDef) else []:
            inner = getattr(member, "name", None) or getattr(
                getattr(member, "target", 0), "id", "_"
            )
            if not inner.startswith("_") or inner.endswith("__"):
                found[f"{name}.{inner}"] = member
    return found


def parameters(function):
    """The positional parameters in order, and the keyword-only ones, each with its default."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    return [
        [(name.arg, value and ast.unparse(value)) for name, value in zip(*pair, strict=True)]
        for pair in ((positional, defaults), (given.kwonlyargs, given.kw_defaults))
    ]


@pytest.mark.parametrize("module", ["__init__", "cuda_core", "cupy", "numba", "torch/__init__"])
def test_python_names_and_parameters_stay(module):
    old, new = (public_names(root / f"python/weir/{module}.py") for root in (SOURCE, ROOT))
    assert set(old) <= set(new)
    for name, node in old.items():
        if isinstance(node, ast.ClassDef):
            assert {*map(ast.unparse, node.bases)} <= {*map(ast.unparse, new[name].bases)}, name
        if isinstance(node, ast.FunctionDef):
            (positional, keywords), now = parameters(node), parameters(new[name])
            assert now[0][: len(positional)] == positional and set(keywords) <= set(now[1]), name
            added = {*now[0], *now[1]} - {*positional, *keywords}
            assert all(default for _, default in added), name


OUTDATED = [
    # It calls a private function.
    "test_settings_that_do_not_apply_are_named",
    # It expects the wording of an error.
    "snapshot4-_record_memory_history",
    # Their stand-in for CuPy has only what that release called. tests/python has a newer one.
    "test_weir_is_installed_by_the_end_of_the_import",
    "test_children_inherit_weir",
    "test_run_within_run_works",
    "test_an_existing_sitecustomize_still_runs",
    "test_the_cupy_allocators_keep_to_gpu_1_and_its_limit",
]


def test_the_old_python_tests_pass():
    shutil.copytree(SOURCE / "tests/python", "tests")
    choice = " and ".join(f"not {name}" for name in OUTDATED)
    printed = run(sys.executable, "-m", "pytest", "-q", "tests", "-k", choice).stdout
    assert int(re.search(r"(\d+) passed", printed)[1]) > 100
