"""Draws the charts of a Markdown page from its tables, so that each figure stands once.

    python3 bench/charts.py [--check] [PAGE]

An image `![Title](charts/NAME.svg)` asks for a chart of the next table, with a panel for each
column. A cell's first word is its figure.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

IMAGE = re.compile(r"!\[(?P<title>[^]]+)\]\((?P<path>charts/[\w-]+\.svg)\)")
FIGURE = re.compile(r"\d[\d,]*(\.\d+)?(?=\s|$)")

WIDTH, MARGIN, GAP, ROW, BAR, CHARACTER = 800, 16, 20, 20, 13, 6.8
# The chart brings its own background: a page's theme need not be the one that the browser reports.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title, .heading { font-weight: 600 }
.title { font-size: 14px }
.label { text-anchor: end }
.page { fill: #ffffff; stroke: #d1d9e0 }
.weir { fill: #0969da }
.other { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117; stroke: #3d444d }
  .weir { fill: #4493f8 }
  .other { fill: #656c76 }
}
"""


@dataclass
class Table:
    columns: list[str]
    rows: list[tuple[str, list[str]]]


def first_table(lines: list[str]) -> Table:
    """It must come before the next heading."""
    section = takewhile(lambda line: not line.startswith("#"), lines)
    start = dropwhile(lambda line: not line.startswith("|"), section)
    cells = [
        [cell.strip().replace("`", "") for cell in line.strip()[1:].removesuffix("|").split("|")]
        for line in takewhile(lambda line: line.startswith("|"), start)
    ]
    if len(cells) < 3 or len(cells[0]) < 2:
        raise ValueError("no table of figures follows it in its section")
    for row in cells:
        if len(row) != len(cells[0]):
            raise ValueError(f"the row '{row[0]}' has {len(row)} cells, not {len(cells[0])}")
    return Table(cells[0][1:], [(row[0], row[1:]) for row in cells[2:]])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def panel(table: Table, column: int, x: float, y: float, width: float) -> Iterator[str]:
    """Bars start at zero, and each panel has its own linear scale."""
    yield text(x, y, table.columns[column], "heading")
    figures = [FIGURE.match(cells[column]) for _, cells in table.rows]
    values = [float(figure[0].replace(",", "")) if figure else 0 for figure in figures]
    room = width - CHARACTER * max(len(figure[0]) if figure else 0 for figure in figures) - 5
    for (name, cells), figure, value in zip(table.rows, figures, values, strict=True):
        y += ROW
        if not figure:
            yield text(x, y, cells[column])
            continue
        length = max(1, room * value / (max(values) or 1))
        style = "weir" if name.startswith("weir") else "other"
        yield (
            f'<rect x="{x:.0f}" y="{y - BAR + 2:.0f}" width="{length:.1f}" height="{BAR}" '
            f'class="{style}"/>'
        )
        yield text(x + length + 5, y, figure[0])


def chart(title: str, table: Table) -> str:
    count = len(table.columns)
    across = 2 if count == 4 else min(count, 3)
    left = MARGIN + CHARACTER * max(len(name) for name, _ in table.rows) + 8
    pitch = (WIDTH - MARGIN + GAP - left) / across
    parts = [text(MARGIN, 26, title, "title")]
    y = 54
    for first in range(0, count, across):
        for index, (name, _) in enumerate(table.rows, 1):
            parts.append(text(left - 8, y + index * ROW, name, "label"))
        for column in range(first, min(first + across, count)):
            parts += panel(table, column, left + (column - first) * pitch, y, pitch - GAP)
        y += (len(table.rows) + 1) * ROW + 14
    height = y - MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{escape(title)}</title>",
            f"<style>{STYLE}</style>",
            f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="6" class="page"/>',
            *parts,
            "</svg>\n",
        ]
    )


def charts(page: Path) -> dict[Path, str]:
    lines = page.read_text(encoding="utf-8").splitlines()
    drawn = {}
    for number, line in enumerate(lines, 1):
        if image := IMAGE.search(line):
            path = page.parent / image["path"]
            try:
                if path in drawn:
                    raise ValueError("an earlier chart has this name")
                drawn[path] = chart(image["title"], first_table(lines[number:]))
            except ValueError as error:
                raise ValueError(f"{page}:{number}: {image['path']}: {error}") from None
    if not drawn:
        raise ValueError(f"{page} has no chart. Put ![Title](charts/NAME.svg) above a table")
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
    parser.add_argument("page", nargs="?", type=Path, default=default)
    parser.add_argument("--check", action="store_true", help="only fail if a chart is out of date")
    arguments = parser.parse_args()
    try:
        for path, svg in charts(arguments.page).items():
            if path.exists() and path.read_text(encoding="utf-8") == svg:
                continue
            if arguments.check:
                raise ValueError(f"{path} is out of date. Run bench/charts.py")
            path.parent.mkdir(exist_ok=True)
            path.write_text(svg, encoding="utf-8")
            print(path)
    except (OSError, ValueError) as error:
        sys.exit(f"charts.py: {error}")


if __name__ == "__main__":
    main()
