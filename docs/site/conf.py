"""Sphinx's settings."""

import re
import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

_ROOT = Path(__file__).parents[2]

project = "weir"
release = re.findall(r"project\(weir VERSION ([\d.]+)", (_ROOT / "CMakeLists.txt").read_text())[0]
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc"]
default_role = "code"
smartquotes = False

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4

breathe_projects = {"weir": str(_ROOT / "build-docs/xml")}
breathe_default_project = "weir"
breathe_show_include = False
cpp_maximum_signature_line_length = c_maximum_signature_line_length = 90

# So the site needs no build of weir, and no framework.
autodoc_mock_imports = ["cupy", "cupy_backends", "numba"]
autodoc_default_options = {"members": True, "undoc-members": True, "show-inheritance": True}
autodoc_member_order = "bysource"
sys.modules["weir._core"] = MagicMock(__file__="_core.so", version=release, BufferProtocol=object)
sys.modules["cuda"] = MagicMock(core=MagicMock(MemoryResource=object))

html_theme = "furo"
html_title = f"weir {release}"
html_copy_source = html_show_copyright = False
toc_object_entries_show_parents = "hide"


def _name_streams(*event: Any) -> tuple[str, str]:  # noqa: ANN401
    """The alias StreamLike would appear as the union of private protocols that it is."""
    signature, result = event[-2:]
    return signature and re.sub(
        r"int \| \S*_Standard \| \S*_Torch \| \S*_CuPy", "StreamLike", signature
    ), result


def setup(app: Any) -> None:  # noqa: ANN401
    from weir import _regions, _resource

    # The package gives these a public module, but their fields' docstrings are in the real one.
    _resource.Statistics.__module__ = _resource.__name__
    _regions.RegionStatistics.__module__ = _regions.__name__
    app.connect("autodoc-process-signature", _name_streams)
