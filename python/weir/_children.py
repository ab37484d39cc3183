"""Passes weir on to the Python processes that this one starts, through the environment."""

import os
from pathlib import Path

from ._errors import InvalidArgument
from ._site._weir_hooks import FRAMEWORKS, NUMBA_MANAGER, NUMBA_VARIABLE, VARIABLE, inherited

_SITE = str(Path(__file__).absolute().with_name("_site"))


def inherit(framework: str) -> None:
    """Makes children, and theirs, install weir as soon as they have imported `framework`."""
    if framework not in FRAMEWORKS:
        raise InvalidArgument(f"{framework!r} is not one of {', '.join(FRAMEWORKS)}")
    os.environ[VARIABLE] = ",".join(sorted(inherited() | {framework}))
    # An empty entry would stand for the working directory.
    path = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_SITE, *(p for p in path if p != _SITE)])
    if framework == "numba":
        os.environ.setdefault(NUMBA_VARIABLE, NUMBA_MANAGER)
