"""HTML elements, tables and charts. Every plain string is escaped, so a model's text stays text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

from .text import printable


class Html(str):
    """Text that is already markup."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    """An element. In an attribute's name, `_` stands for `-`, and is dropped at the end."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(value))}"'
        for key, value in attributes.items()
    )
    inner = "".join(c if isinstance(c, Html) else escape(printable(c)) for c in children)
    return Html(f"<{name}{listed}>{inner}</{name}>")


class Number(NamedTuple):
    """A table cell that is aligned right, with a bar behind it if it has a `share` of 0 to 1."""

    text: str
    share: float | None = None


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    rows = list(rows)
    kinds = [type(cell) is Number for cell in rows[0]] if rows else [False] * len(header)
    titles = (
        tag("th", title, class_="number" * is_number)
        for title, is_number in zip(header, kinds, strict=True)
    )
    body = (tag("tr", *map(_cell, row)) for row in rows)
    return tag(
        "div", tag("table", tag("thead", tag("tr", *titles)), tag("tbody", *body)), class_="scroll"
    )


def _cell(cell: object) -> Html:
    if not isinstance(cell, Number):
        return tag("td", cell)
    if cell.share is None:
        return tag("td", cell.text, class_="number")
    return tag("td", cell.text, class_="number bar", style=f"--share:{cell.share:.1%}")


class Column(NamedTuple):
    value: float
    note: str  # shown under the pointer
    is_marked: bool = False


def column_chart(columns: Sequence[Column], text: Callable[[float], str]) -> Html:
    """One column per operator, in the order they run."""
    top = max((column.value for column in columns), default=0) or 1
    gap = 0.15 if len(columns) < 150 else 0
    bars = (
        tag(
            "rect",
            tag("title", f"{note}: {text(value)}"),
            x=f"{at + gap / 2:g}",
            y=f"{100 - (height := 100 * max(value, 0) / top):.2f}",
            width=1 - gap,
            height=f"{height:.2f}",
            class_="marked" * is_marked,
        )
        for at, (value, note, is_marked) in enumerate(columns)
    )
    scale = tag("div", *(tag("span", text(top * part)) for part in (1, 0.5, 0)), class_="scale")
    plot = tag(
        "svg",
        *bars,
        viewBox=f"0 0 {max(len(columns), 12)} 100",
        preserveAspectRatio="none",
        role="img",
    )
    return tag("div", scale, plot, class_="chart")
