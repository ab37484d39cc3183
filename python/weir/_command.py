"""The `weir` command. `run` and `convert` are here, and the native program has the rest."""

import os
import signal
import subprocess
import sys
from typing import NoReturn

from . import _core
from ._children import inherit
from ._paths import COMMAND
from ._site._weir_hooks import FRAMEWORKS

BAD_INPUT = 2

_USAGE = """\
usage: weir COMMAND [ARG...]

  run      Run a Python program with weir under PyTorch, CuPy and Numba
  convert  Turn a PyTorch memory snapshot into a log for replay
  replay   Run an allocation log through a resource
  info     List GPUs, NUMA nodes and the resources that work
  stress   Try to make a resource corrupt or leak memory

weir COMMAND --help has the details, and weir --version the version."""

_RUN_USAGE = """\
usage: weir run SCRIPT [ARG...]
       weir run -m MODULE [ARG...]
       weir run -c CODE [ARG...]

Runs the program as python would. PyTorch, CuPy and Numba allocate from weir, there and in the
Python processes that it starts. WEIR_CONF has the settings."""


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(BAD_INPUT)


def _help_if_asked(arguments: list[str], usage: str) -> None:
    if not arguments:
        _refuse(usage)
    if arguments[0] in ("-h", "--help"):
        print(usage)
        sys.exit()


def _run(arguments: list[str]) -> NoReturn:
    """A new interpreter takes this one's place, so that the program is a true __main__."""
    _help_if_asked(arguments, _RUN_USAGE)
    if sys.flags.ignore_environment or sys.flags.no_site:
        _refuse("weir: run works through PYTHONPATH and site. Start Python without -E, -I and -S")
    if arguments[0].startswith("-") and arguments[0][:2] not in ("-", "--", "-m", "-c"):
        _refuse(f"weir: run has no option {arguments[0]}. Python's own go before `-m weir`")
    for framework in FRAMEWORKS:
        inherit(framework)
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    os.execv(sys.executable, [sys.executable, *flags, *arguments])


def main() -> NoReturn:
    arguments = sys.argv[1:]
    _help_if_asked(arguments, _USAGE)
    command = arguments[0]
    if command == "--version":
        print("weir", _core.version)
        sys.exit()
    if command == "run":
        _run(arguments[1:])
    if command not in ("replay", "info", "stress"):
        _refuse(f"weir: there is no command {command!r}\n\n{_USAGE}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which exec would pass on.
    os.execv(COMMAND, ["weir", *arguments])
