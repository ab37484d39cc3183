import ctypes
import subprocess
import sys

import pytest

import weir


def test_an_error_names_the_scopes_that_hold_memory():
    memory = weir.Resource("host,limit=8MiB")

    @weir.scope("cache")
    def make_cache():
        return weir.Buffer(memory, 4 << 20)

    with pytest.raises(KeyError), weir.scope("model"):
        kept = [make_cache(), weir.Buffer(memory, 2 << 20)]
        raise KeyError
    kept.append(weir.Buffer(memory, 1 << 20))
    owners = "`model/cache` 4.00 MiB, `model` 2.00 MiB, no scope 1.00 MiB"
    with pytest.raises(weir.OutOfMemory, match=owners):
        weir.Buffer(memory, 2 << 20)


@pytest.mark.parametrize(("name", "error"), [("", weir.InvalidArgument), (7, TypeError)])
def test_a_bad_scope_name_is_refused(name, error):
    with pytest.raises(error, match="scope's name"), weir.scope(name):
        pass


def test_the_checking_mode_reports_on_request(capfd):
    with weir.scope("suspect"):
        buffer = weir.Buffer(weir.Resource("host,check=true"), 100)
    assert weir.check_memory() == 0
    ctypes.memset(buffer.pointer, 0, 101)
    assert weir.check_memory() == 1
    assert "overrun: 1 byte changed at offset 100" in capfd.readouterr().err
    assert weir.report_leaks() == 1
    assert "100 bytes in 1 block allocated in scope `suspect`" in capfd.readouterr().err


def errors_of(code):
    start = "import ctypes, os, weir\nmemory = weir.Resource('host,check=true')\n"
    command = [sys.executable, "-c", start + code]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_blocks_that_outlive_the_interpreter_take_one_line():
    errors = errors_of("""
for name in "ab":
    with weir.scope(name):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(weir.Buffer(memory, 100)))
""")
    assert len(errors.splitlines()) == 1
    assert "200 bytes in 2 blocks live at exit" in errors
    assert "weir.report_leaks()" in errors


def test_a_forked_child_does_not_count_its_parents_findings():
    errors_of("""
buffer = weir.Buffer(memory, 100)
ctypes.memset(buffer.pointer, 0, 101)
del buffer
if os.fork() == 0:
    os._exit(weir.check_memory())
assert os.wait()[1] == 0
assert weir.check_memory() == 1
""")
