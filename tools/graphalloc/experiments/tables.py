"""A table as a reader sees it: on a page, in Markdown and in LaTeX."""

import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import groupby

import pandas as pd

from graphalloc.experiments.formatting import Format, as_markdown, as_text, default_format, with_interval

Formats = Mapping[str, Format | Sequence[Format] | pd.Series]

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
    "≈": r"$\approx$",
    "ρ": r"$\rho$",
}
_TO_LATEX = str.maketrans(_LATEX)
# In characters of \footnotesize: the text of LaTeX's article class, a column's padding, a wrapped column.
_PAGE, _PADDING, _WRAPPED = 76, 2, 24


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
    """A table's cells as text. `Report.table` describes the arguments."""

    def __init__(self, frame: pd.DataFrame, formats: Formats, across: str | None = None) -> None:
        columns = list(_text_columns(frame, formats))
        if across is not None:
            columns = _spread(columns, across)
        self.headings = [as_text(heading.replace("_", " ")) for heading, _, _ in columns]
        self.numeric = [numeric for _, numeric, _ in columns]
        self.rows = list(zip(*(cells for _, _, cells in columns), strict=True))

    def html(self) -> str:
        # A phone pins the first column, so one that only groups the rows becomes headings between them.
        first = int(self._is_grouped())
        marks = ["" if numeric else ' class="text"' for numeric in self.numeric]

        def row(tag: str, cells: Sequence[str]) -> str:
            tags = (f"<{tag}{mark}>{escape(cell)}</{tag}>" for mark, cell in zip(marks, cells, strict=True))
            return f"<tr>{''.join(list(tags)[first:])}</tr>"

        lines = []
        for label, rows in groupby(self.rows, lambda cells: cells[0]):
            if first:
                title = f"<span>{escape(f'{self.headings[0]}: {label}'.lstrip(' :'))}</span>"
                lines.append(
                    f'<tr class="group"><th class="text" colspan="{len(marks) - 1}">{title}</th></tr>'
                )
            lines += [row("td", cells) for cells in rows]
        head, body = row("th", self.headings), "\n".join(lines)
        classes = "data tex2jax_ignore mathjax_ignore"  # In Jupyter, a dollar sign would open an equation.
        return f'<table class="{classes}"><thead>{head}</thead><tbody>{body}</tbody></table>'

    def markdown(self) -> str:
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        return "\n".join(
            "| " + " | ".join(map(as_markdown, row)) + " |" for row in [self.headings, rule, *self.rows]
        )

    def latex(self) -> str:
        """Tabulars for booktabs. Text wraps, and what is still too wide goes on below, with its labels."""
        widths = [self._width(column) for column in range(len(self.headings))]
        labels = [column for column in (0, 1) if not any(self.numeric[: column + 1]) and column < len(widths)]
        parts = [list(labels)]
        for column in range(len(labels), len(widths)):
            if parts[-1] != labels and sum(widths[each] + _PADDING for each in [*parts[-1], column]) > _PAGE:
                parts.append(list(labels))
            parts[-1].append(column)
        tabulars = "\n\\par\\medskip\\noindent\n".join(self._tabular(part, widths) for part in parts)
        return f"{{\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\\noindent\n{tabulars}\\par}}\n"

    def _is_grouped(self) -> bool:
        runs = [label for label, _ in groupby(row[0] for row in self.rows)] if self.headings else []
        return self.numeric[:2] == [False, False] and len(set(runs)) == len(runs) <= len(self.rows) / 2

    def _width(self, column: int) -> int:
        longest = max((_length(row[column]) for row in self.rows), default=0)
        longest_word = max(map(_length, self.headings[column].split()), default=0)
        return min(max(longest, longest_word, min(_length(self.headings[column]), 10)), _WRAPPED)

    def _tabular(self, columns: list[int], widths: list[int]) -> str:
        def cell(text: str, column: int, anchor: str) -> str:
            escaped = text.translate(_TO_LATEX)
            if _length(text) <= widths[column]:
                return escaped
            ragged = r"\raggedleft" if self.numeric[column] else r"\raggedright"
            breakable = re.sub(r"\\_|[+/]", r"\g<0>\\allowbreak{}", escaped)
            return rf"\parbox[{anchor}]{{{widths[column] * 0.53:.1f}em}}{{{ragged}\strut {breakable}\strut}}"

        head, *body = (
            " & ".join(cell(row[column], column, "t" if number else "b") for column in columns) + r" \\"
            for number, row in enumerate([self.headings, *self.rows])
        )
        alignment = "".join("r" if self.numeric[column] else "l" for column in columns)
        opening = rf"\begin{{tabular}}{{{alignment}}}"
        return "\n".join([opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _length(text: str) -> int:
    """Its width in print, in characters. A capital is half as wide again as the usual letter."""
    return len(text) + sum(map(str.isupper, text)) // 2


_Column = tuple[str, bool, list[str]]
"""A heading, whether the cells are numbers, and their text."""


def _text_columns(frame: pd.DataFrame, formats: Formats) -> Iterator[_Column]:
    columns = [column for _, column in frame.items()]
    while columns:
        values = columns.pop(0)
        name, given = str(values.name), formats.get(str(values.name))
        form = default_format(values) if given is None else given
        forms = [form] * len(values) if isinstance(form, str) or callable(form) else list(form)
        ends = [re.sub(f"^{re.escape(name)}[ _]", "", str(column.name)) for column in columns[:2]]
        if ends == ["low", "high"]:
            low, high, *columns = columns
            cells = [with_interval(*each) for each in zip(values, low, high, forms, strict=True)]
        else:
            cells = [as_text(*each) for each in zip(values, forms, strict=True)]
        yield name, values.dtype.kind in "iuf", cells


def _spread(columns: list[_Column], across: str) -> list[_Column]:
    """Each value of the column `across` becomes a heading. The other columns of text label the rows."""
    (headings,) = (cells for name, _, cells in columns if name == across)
    labels = [column for column in columns if not column[1] and column[0] != across]
    values = [column for column in columns if column[1] and column[0] != across]
    keys = list(zip(*(cells for _, _, cells in labels), strict=True))
    rows = list(dict.fromkeys(keys))
    if len(set(zip(keys, headings, strict=True))) < len(headings):
        raise ValueError(f"the columns of text and {across!r} must tell the rows apart")
    spread = [(name, False, [row[place] for row in rows]) for place, (name, _, _) in enumerate(labels)]
    for heading in dict.fromkeys(headings):
        for name, _, cells in values:
            found = {
                key: cell for key, own, cell in zip(keys, headings, cells, strict=True) if own == heading
            }
            title = f"{heading}: {name}" if values[1:] else heading
            spread.append((title, True, [found.get(row, "") for row in rows]))
    return spread
