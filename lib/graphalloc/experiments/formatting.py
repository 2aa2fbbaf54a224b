"""Numbers and tables as a reader sees them: one format a column, and no negative zero."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from html import escape
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

Format = str | Callable[[Any], str]

_MOST_DECIMALS = 4
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line's end, it would open an option.
    "−": "$-$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "\n": " ",
}


def with_interval(value: float, low: float, high: float, form: Format = "{:.3f}") -> str:
    """As in "18.2% (15.0% to 21.3%)"."""
    interval = f"{_text(low, form)} to {_text(high, form)}" if math.isfinite(high - low) else "no interval"
    return f"{_text(value, form)} ({interval})"


def as_markdown(text: str) -> str:
    """Text that stays text in Markdown."""
    return re.sub(r"[\\`*_\[\]|$]", r"\\\g<0>", escape(" ".join(text.split()), quote=False))


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """A table with one row of headings. An index that is more than row numbers becomes columns."""
    flat = frame.copy(deep=False)
    flat.columns = [" ".join(map(str, c)).strip() if isinstance(c, tuple) else str(c) for c in frame.columns]
    if any(frame.index.names):
        return flat.reset_index(allow_duplicates=True)
    if frame.index.dtype.kind in "iu":
        return flat.reset_index(drop=True)
    return flat.reset_index(names=[" " * (level + 1) for level in range(frame.index.nlevels)])


class ShownTable:
    """A table's cells as text."""

    def __init__(self, frame: pd.DataFrame, formats: Mapping[str, Format]) -> None:
        columns = [column for _, column in frame.items()]
        self._headings = [str(column.name).replace("_", " ") for column in columns]
        self._numeric = [column.dtype.kind in "iuf" for column in columns]
        forms = [formats.get(column.name) or _default_format(column) for column in columns]
        cells = ([_text(cell, form) for cell in column] for column, form in zip(columns, forms, strict=True))
        self._rows = list(zip(*cells, strict=True))

    def html(self) -> str:
        marks = ["" if numeric else ' class="text"' for numeric in self._numeric]

        def row(tag: str, cells: Iterable[str]) -> str:
            tags = (f"<{tag}{mark}>{escape(cell)}</{tag}>" for mark, cell in zip(marks, cells, strict=True))
            return f"<tr>{''.join(tags)}</tr>"

        head, body = row("th", self._headings), "\n".join(row("td", cells) for cells in self._rows)
        classes = "data tex2jax_ignore mathjax_ignore"  # In Jupyter, a dollar sign would open an equation.
        return f'<table class="{classes}"><thead>{head}</thead><tbody>{body}</tbody></table>'

    def markdown(self) -> str:
        rule = ["--:" if numeric else "---" for numeric in self._numeric]
        rows = [self._headings, rule, *self._rows]
        return "\n".join("| " + " | ".join(map(as_markdown, row)) + " |" for row in rows)

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        marks = str.maketrans(_LATEX)
        head, *body = (
            " & ".join(cell.translate(marks) for cell in row) + r" \\"
            for row in [self._headings, *self._rows]
        )
        alignment = "".join("r" if numeric else "l" for numeric in self._numeric)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])


def _default_format(column: pd.Series) -> str:
    """About three significant digits for the column's typical value."""
    sizes = np.abs([cell for cell in column if _is_number(cell) and math.isfinite(cell) and cell])
    if (sizes == np.round(sizes)).all():
        return "{:,.0f}" if sizes.max(initial=0) >= 10_000 else "{:.0f}"
    decimals = max(2 - math.floor(math.log10(np.median(sizes))), 0)
    return "{:.1e}" if decimals > _MOST_DECIMALS + 1 else f"{{:,.{min(decimals, _MOST_DECIMALS)}f}}"


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _text(value: Any, form: Format) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if callable(form):
        return form(value)
    if not _is_number(value):
        return str(value)
    text = form.format(value)
    return re.sub(r"^-", "−" if re.search("[1-9]|inf", text) else "", text)
