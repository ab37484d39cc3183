"""Fails if a page of the site in FOLDER names a file or an anchor of the site that is not there."""

import html
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit


def values(attribute: str, page: Path) -> set[str]:
    tags = " ".join(re.findall(r"<\w[^>]*>", page.read_text()))
    return {html.unescape(value) for value in re.findall(rf'\s(?:{attribute})="([^"]*)"', tags)}


def main(folder: Path) -> None:
    anchors = {page: values("id", page) for page in folder.resolve().rglob("*.html")}
    links = [(page, urlsplit(link)) for page in anchors for link in values("href|src", page)]
    broken = []
    for page, link in links:
        target = (page.parent / unquote(link.path)).resolve() if link.path else page
        has_anchor = not link.fragment or unquote(link.fragment) in anchors.get(target, ())
        if not link.scheme and not (target.is_file() and has_anchor):
            broken.append(f"{page}: {link.geturl()}")
    if broken or not links:
        sys.exit("\n".join(["the site is empty, or has broken links:", *broken]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
