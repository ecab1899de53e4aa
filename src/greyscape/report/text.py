"""Plain text of 80 columns, with no colours or other control characters."""

import textwrap
from collections.abc import Iterable, Sequence

from greyscape.study.errors import harmless

WIDTH, MOST_ROWS, LONGEST_NAME = 80, 40, 24


def wrap(text: str, indent: int = 0, more: int = 0) -> list[str]:
    first, later = " " * indent, " " * (indent + more)
    return textwrap.wrap(harmless(text), WIDTH, initial_indent=first, subsequent_indent=later)


def table_of(rows: Sequence[Sequence[str]], most: int = MOST_ROWS) -> list[str]:
    """Aligned columns. Names are cut to fit; numbers never are, and go in a second table if they must."""
    cells = [[harmless(cell) for cell in row] for row in rows[: most + 1]]
    for row in cells:
        row[0] = row[0] if len(row[0]) <= LONGEST_NAME else f"{row[0][: LONGEST_NAME - 8]}...{row[0][-5:]}"
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[1:] = [min(width, WIDTH - widths[0] - 4) for width in widths[1:]]
    parts = [[0]]
    for column, width in list(enumerate(widths))[1:]:
        if sum(widths[k] + 2 for k in parts[-1]) + width + 2 > WIDTH:
            parts.append([0])
        parts[-1].append(column)
    lines = [
        "".join(f"  {row[k][: widths[k]]:{widths[k]}}" for k in part).rstrip()
        for part in parts
        for row in cells
    ]
    left = len(rows) - len(cells)
    return [line for line in lines if line] + [f"  ... and {left:,} more"] * bool(left)


def joined(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)
