"""Terminal text. Whatever came from a model goes through `printable`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """The text on one line, with control characters spelled out so that a terminal obeys none."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: int = 2
) -> list[str]:
    """Aligned lines. A column whose cells all start like numbers is aligned to the right."""
    body = [[printable(f"{c:,}" if type(c) is int else c) for c in row] for row in rows]
    numeric = [
        all(cell[:1] in "-0123456789" for cell in column) for column in zip(*body, strict=True)
    ]
    cells = [list(header), *body] if header and body else body
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        " " * indent
        + "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]


def byte_size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
