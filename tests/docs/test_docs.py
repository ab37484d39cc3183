"""The manual's links lead somewhere, and its snippets compile or run."""

import gzip
import importlib.util
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from weir import _paths

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

PYTHON_CONTEXT = """
import cuda.core, torch, weir
device = cuda.core.Device(0)
device.set_current()
stream = device.create_stream()
def train(): torch.ones(9, device="cuda")
"""


def snippets(*languages):
    for page in PAGES:
        text = page.read_text()
        for match in FENCE.finditer(text):
            if match[1] in languages:
                yield page, text.count("\n", 0, match.start(2)) + 1, match[2]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    text = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def public_names():
    """Those of C, Python and C++. In the headers, what starts a line is at namespace level."""
    headers = ROOT / "include/weir"
    names = re.findall(r"^\w.* (weir_\w+)\(", (headers / "weir.h").read_text(), re.MULTILINE)
    for file in ROOT.glob("python/weir/**/*.py"):
        for listed in re.findall(
            r"^__all__ = \[(.*?)\]", file.read_text(), re.DOTALL | re.MULTILINE
        ):
            names += re.findall(r"\w+", listed)
    detail = r"^namespace (weir::)?detail \{\n([^\n]*\n\}|.*?^\}  // namespace (weir::)?detail)$"
    kinds = [
        r"(?:class|struct|enum class) (?:WEIR_API )?(\w+).*[{}];?$",
        r"using (?!CU)(\w+)",
        r"inline constexpr \S+ (\w+)",
        r"(?!requires|template)[\w\[][^(\n]* (\w+)\(",
    ]
    for file in headers.glob("*/*.hpp"):
        text = re.sub(detail, "", file.read_text(), flags=re.DOTALL | re.MULTILINE)
        names += [name for kind in kinds for name in re.findall(f"(?m)^{kind}", text)]
    return set(names)


def test_every_public_name_is_listed_as_stable():
    """So that none becomes public by accident."""
    quoted = " ".join(re.findall(r"`(.*?)`", (ROOT / "docs/stability.md").read_text()))
    names = public_names()
    assert {"weir_malloc", "BuildError", "Access", "Slice", "unlimited", "to_dlpack"} <= names
    assert names - set(re.findall(r"\w+", quoted)) == set()


def test_charts_show_the_tables():
    subprocess.run([sys.executable, "bench/charts.py", "--check"], cwd=ROOT, check=True)


def test_c_and_cpp_snippets_compile(tmp_path):
    if "WEIR_DOCS_NVCC" not in os.environ:
        pytest.skip("needs nvcc, RMM and DLPack, as CTest gives them")
    source = '#include "docs/context.cuh"\n'
    for page, line, code in snippets("c", "cpp"):
        if "int main()" in code:
            continue
        body = f'#line {line} "{page}"\n' + re.sub(r"(?m)^#include.*", "", code)
        if not code.startswith("TEST"):
            body = f"void line_{line}() {{\n{body}}}"
        source += f"namespace manual::{page.stem}_md {{\n{body}\n}}\n"
    assert source.count("namespace manual::") > 10
    (tmp_path / "snippets.cu").write_text(source)
    command = [*os.environ["WEIR_DOCS_NVCC"].split("|"), "-std=c++20", "-w"]
    command += ["--fdevice-syntax-only", "-ptx", "snippets.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.fixture
def run(tmp_path):
    """Runs a line of shell in the test's folder, on the simulated driver, and gives its output."""
    if "WEIR_DOCS_DRIVER" not in os.environ:
        pytest.skip("needs the simulated driver, as CTest gives it")
    commands = (
        f'set -o pipefail; python() {{ "{sys.executable}" "$@"; }}; '
        'weir() { python -m weir "$@"; }; torchrun() { python -m torch.distributed.run "$@"; }; '
    )
    environment = {**os.environ, "LD_LIBRARY_PATH": os.environ["WEIR_DOCS_DRIVER"]}
    return lambda line: subprocess.check_output(
        ["bash", "-c", commands + line], cwd=tmp_path, env=environment, text=True
    )


def test_the_first_program_prints_what_the_page_says(run, tmp_path):
    [(page, code)] = [(page, code) for page, _, code in snippets("cpp") if "int main()" in code]
    (tmp_path / "app.cpp").write_text(code)
    flags = f'-I"{_paths.INCLUDE}" "{_paths.LIBRARY}" -Wl,-rpath,"{_paths.LIBRARY.parent}"'
    printed = run(f"${{CXX:-c++}} -std=c++20 -Wall -Wextra -Werror app.cpp {flags} && ./a.out")
    assert f"It prints `{printed.strip()}`" in page.read_text()


def test_commands_and_settings_work(run, tmp_path):
    """On a log of two events, which stands in for every log that they name."""
    [log] = [code for _, _, code in snippets("") if code.startswith("Thread,")]
    (tmp_path / "bench/traces").mkdir(parents=True)
    for name in ["job.csv", *(log.relative_to(ROOT) for log in ROOT.glob("bench/traces/*.xz"))]:
        (tmp_path / name).write_text(log)
    (tmp_path / "job.csv.gz").write_bytes(gzip.compress(log.encode()))
    event = {"action": "alloc", "addr": 512, "size": 512, "stream": 0}
    (tmp_path / "job.pickle").write_bytes(pickle.dumps({"device_traces": [[event]]}))
    lines = {line for _, _, code in snippets("sh") for line in code.splitlines()}
    commands = {line.removeprefix("build/bin/") for line in lines if "weir replay" in line}
    settings = {
        found for page in PAGES for found in re.findall(r"WEIR_CONF=[^\s`]+", page.read_text())
    }
    assert len(commands) > 3 and len(settings) > 3
    for command in sorted(commands):
        assert "live" in run(command), command
    for setting in sorted(settings):
        run(f'{setting} "{sys.executable}" -c "import weir; weir.default_resource(0)"')


@pytest.mark.parametrize(
    "line",
    {line: 0 for _, _, code in snippets("sh") for line in code.splitlines() if "weir run" in line},
)
def test_launch_lines_give_every_rank_weir(run, tmp_path, line):
    """tests/python/check_wheel.sh has the `pip install`."""
    ranks = re.search(r"--nproc-per-node (\d+)", line)
    if ranks and importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    job = "import os; os.write(1, (os.environ['WEIR_FRAMEWORKS'] + '\\n').encode())"
    (tmp_path / "package").mkdir()
    for name in ("train.py", "package/module.py"):
        (tmp_path / name).write_text(job)
    (tmp_path / "simulation").write_text("#!/bin/sh\nprintenv WEIR_FRAMEWORKS || true")
    (tmp_path / "simulation").chmod(0o755)
    local = "export PET_STANDALONE=1 PET_LOCAL_ADDR=127.0.0.1; "
    printed = run(local + line.removeprefix("pip install . && ")).split()
    assert ["torch" in names for names in printed] == [True] * (int(ranks[1]) if ranks else 1)


def test_the_dockerfile_builds_the_backend_ahead(run, tmp_path):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    [code] = [code for _, _, code in snippets("dockerfile")]
    script = code.replace("ENV ", "export ").replace("RUN ", "").replace("/opt", str(tmp_path))
    assert Path(run(script).strip()).is_relative_to(tmp_path)
    assert run(f"export CXX=false; {script}") == run(script)


def test_cmake_snippets_are_those_of_the_package_test():
    tested = (ROOT / "tests/package/CMakeLists.txt").read_text()
    names = {"<url>": "${WEIR_URL}", "<commit>": "${WEIR_COMMIT}", "(app": "(consumer"}
    for _, _, code in snippets("cmake"):
        for line in code.splitlines():
            assert re.sub(r"<\w+>|\(app", lambda match: names[match[0]], line) in tested


@pytest.mark.parametrize("code", [code for _, _, code in snippets("python")], ids=lambda _: "")
def test_python_snippets_run(code, tmp_path):
    compile(code, "snippet", "exec")
    pytest.importorskip("cuda.core")
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a real GPU")
    subprocess.run([sys.executable, "-c", PYTHON_CONTEXT + code], cwd=tmp_path, check=True)
