"""Copies the manual into FOLDER/pages for Sphinx, with the navigation and the reference."""

import os
import re
import shutil
import sys
from pathlib import Path

import reference

ROOT = reference.ROOT

# Pages of docs/, in order. One that is not listed comes last among the guides.
NAVIGATION = {
    "Guides": "start python pytorch preload moving resources buffers threads graphs sharing sleep "
    "pressure adaptors debugging integration libraries building",
    "Reference": "configuration tools performance stability",
    "Internals": "architecture testing releasing",
}

_LINK = re.compile(r'(?:(?<=\]\()|(?<=src="))(?!https?:|#)([^)"#]+)')
_CODE = re.compile(r"(```.*?```|`[^`]*`)", re.DOTALL)
_LANGUAGES = {".c": "c", ".cpp": "cpp", ".hpp": "cpp", ".cu": "cuda", ".py": "python"}


def add(path: Path, pages: Path) -> Path:
    """Adds a file or a folder of the repository, and all that it links to. Returns its copy."""
    name = path.relative_to(ROOT)
    is_copied = path.suffix in (".md", ".png", ".svg")
    copy = pages / (name if is_copied else f"{name}.md")
    if name == Path("README.md"):
        copy = pages / "index.md"
    if copy.exists():
        return copy
    copy.parent.mkdir(parents=True, exist_ok=True)
    if is_copied:
        shutil.copyfile(path, copy)
    elif path.is_dir():
        files = (file.name for file in sorted(path.iterdir()) if file.suffix in _LANGUAGES)
        listing = "".join(f"- [`{file}`]({path.name}/{file})\n" for file in files)
        copy.write_text(f"# {name}/\n\n{listing}")
    else:
        language = _LANGUAGES.get(path.suffix, "text")
        copy.write_text(f"# {name}\n\n```{language}\n{path.read_text()}```\n")

    def relink(link: re.Match[str]) -> str:
        target = (path.parent / link[0]).resolve()
        if not target.exists():
            sys.exit(f"{name} links to {link[0]}, which does not exist")
        return os.path.relpath(add(target, pages), copy.parent)

    if copy.suffix == ".md":
        parts = _CODE.split(copy.read_text())
        parts[::2] = (_LINK.sub(relink, prose) for prose in parts[::2])
        # Only the pages of docs/ are all in the navigation.
        copy.write_text("---\norphan: true\n---\n" + "".join(parts))
    return copy


def main(folder: Path) -> None:
    pages = folder / "pages"
    manual = sorted(ROOT.glob("docs/*.md"))
    for path in (*manual, *ROOT.glob("*.md")):
        add(path, pages)
    found = [path.stem for path in manual]
    groups = {
        title: [f"docs/{name}" for name in names.split() if name in found]
        for title, names in NAVIGATION.items()
    }
    listed = " ".join(NAVIGATION.values()).split()
    groups["Guides"] += [f"docs/{name}" for name in found if name not in listed]
    groups["Reference"] += ["CHANGELOG", *reference.write(pages / "reference", folder / "include")]
    groups["Internals"].append("CONTRIBUTING")
    with (pages / "index.md").open("a") as index:
        for title, names in groups.items():
            print(
                "\n```{toctree}",
                f":caption: {title}",
                ":hidden:",
                *names,
                "```",
                sep="\n",
                file=index,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
