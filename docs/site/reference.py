"""Writes the reference pages for C++, C and Python, from the public headers and the package."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEADERS = ROOT / "include" / "weir"

# The title of each page of the C++ reference, and the folders of its headers.
CPP_PAGES = {
    "Resources": ("resources", "pools"),
    "Buffers": ("buffers",),
    "Streams, graphs and errors": ("runtime",),
    "Plugins": ("plugins",),
}
PYTHON_MODULES = ("weir", "weir.torch", "weir.cupy", "weir.numba", "weir.cuda_core")

_FIRST = ("resource", "buffer", "stream")
_DETAIL = re.compile(
    r"^namespace detail \{\n([^\n]*\n\}|.*?^\}  // namespace detail)$", re.DOTALL | re.MULTILINE
)
_COMMENT = re.compile(r"/\*(.*?)\*/\n?", re.DOTALL)


def write(pages: Path, headers: Path) -> list[str]:
    """Returns the names of the pages. `headers` gets the copies that Doxygen is to read."""
    texts = {
        f"cpp-{folders[0]}": _cpp_page(title, folders, headers)
        for title, folders in CPP_PAGES.items()
    }
    texts |= {"c": _c_page(), "python": _python_page()}
    pages.mkdir(parents=True)
    for name, text in texts.items():
        (pages / f"{name}.rst").write_text(text)
    return [f"{pages.name}/{name}" for name in texts]


def _heading(title: str, line: str) -> str:
    return f"{title}\n{line * len(title)}\n\n"


def _cpp_page(title: str, folders: tuple[str, ...], copies: Path) -> str:
    page = _heading(f"C++: {title.lower()}", "=")
    if folders != ("plugins",):
        page += "``#include <weir/weir.hpp>`` gives all of these.\n\n"
    copies.mkdir(exist_ok=True)
    headers = [file for folder in folders for file in sorted((HEADERS / folder).iterdir())]
    for header in sorted(headers, key=lambda file: file.stem not in _FIRST):
        text = _DETAIL.sub("", header.read_text())
        text = re.sub(r"^inline .* detail::\w+\(.*\{\n.*\n\}$", "", text, flags=re.MULTILINE)
        if "\nnamespace weir {" not in text:
            continue
        # Doxygen groups each header's names, so that they keep their order and their company.
        group = header.stem
        text = text.replace(
            "\nnamespace weir {", f"\nnamespace weir {{\n/** @addtogroup {group}\n@{{ */\n"
        )
        (copies / header.name).write_text(text.replace("}  // namespace weir", "/** @} */ }"))
        page += _heading(group.replace("_", " ").capitalize(), "-")
        if folders == ("plugins",):
            page += f"``#include <weir/plugins/{header.name}>``\n\n"
        # A plain comment speaks of the whole header if it comes before the first name.
        opening = re.split(r"^(?:///|class|template)", text, flags=re.MULTILINE)[0]
        page += " ".join(re.findall(r"^// (.*)", opening, re.MULTILINE)) + "\n\n"
        page += (
            f".. doxygengroup:: {group}\n   :content-only:\n   :members:\n   :undoc-members:\n\n"
        )
    return page


def _c_page() -> str:
    """In the C headers a comment covers all that follows, up to the next or to an empty line."""
    interface = (
        (HEADERS / "weir.h").read_text().split("#pragma GCC visibility")[1].partition("\n")[2]
    )
    version = (HEADERS / "version.h").read_text().partition("\n\n")[2].removesuffix("#endif\n")
    page = (
        _heading("C interface", "=")
        + "``#include <weir/weir.h>``. Any thread may call any function.\n\n"
    )
    page += _heading("Versions, types and errors", "-")
    for part in re.split(r"\n\n|\n(?=/\*)", version + interface):
        found = _COMMENT.match(part)
        comment = " ".join(found[1].replace("\n *", " ").split()) if found else ""
        code = _COMMENT.sub("", part).strip()
        if not code and comment:
            title, _, rest = comment.partition(".")
            page += _heading(title, "-") + rest.strip() + "\n\n"
        elif code.startswith(("#", "typedef")):
            page += f".. code-block:: c\n\n{textwrap.indent(part.strip(), '   ')}\n\n"
        elif code:
            calls = (" ".join(call.split()) for call in code.rstrip(";").split(";"))
            page += ".. c:function:: " + f"\n{'':16}".join(calls) + f"\n\n   {comment}\n\n"
    return page


def _python_page() -> str:
    page = _heading("Python package", "=")
    for module in PYTHON_MODULES:
        page += _heading(module, "-") + f".. automodule:: {module}\n\n"
    return page
