"""A notebook's outputs: tables, figures and findings, shown in place and saved beside it."""

import base64
import io
import warnings
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from graphalloc.experiments.context import current_run, notebook_name
from graphalloc.experiments.formatting import as_text
from graphalloc.experiments.inputs import REPLACED_FOLDERS
from graphalloc.experiments.provenance import package_versions
from graphalloc.experiments.tables import Formats, ShownTable, flattened
from graphalloc.spreadsheets import write_csv
from graphalloc.style import apply_style
from graphalloc_core.errors import DataWarning
from graphalloc_core.io.files import atomic_path, write_bytes, write_text
from graphalloc_core.wording import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Marks the outputs that a page moves to its top or bottom.
ROLE_KEY = "graphalloc"

_ROWS_UNFOLDED, _ROWS_SHOWN = 16, 80
_VERSIONS_SHOWN = ("python", "graphalloc", "numpy", "pandas", "numba", "torch", "dgl", "lightgbm", "pymetis")


class Report:
    """A notebook's tables, figures and answer. Making one sets the plot style and prints versions.

    Args:
        name: The notebook's path, as in "stream/01_name".

    Attributes:
        folder: Where the notebook's files go.
    """

    def __init__(self, name: str) -> None:
        run, name = current_run(), notebook_name(name)
        self.folder = run.staging or run.out / name
        REPLACED_FOLDERS.add((run.out / name).resolve())
        self._notes: set[tuple[str, int]] = set()
        apply_style()
        # A cell that runs twice must not chain one report behind another.
        earlier = getattr(warnings.showwarning, "__self__", None)
        self._show_other_warning: Any = getattr(earlier, "_show_other_warning", warnings.showwarning)
        warnings.simplefilter("always", DataWarning)  # Python would show it only on a cell's first run.
        warnings.showwarning = self._show_warning  # type: ignore[assignment]
        versions = package_versions()
        line = ", ".join(
            f"{package} {versions[package]}" for package in _VERSIONS_SHOWN if package in versions
        )
        _display(f"<small>{escape(line)}</small>", line, role="versions")

    def notice(self, text: str) -> None:
        """Put something to know before reading on at the top of the page.

        Args:
            text: Such as that the data is generated.
        """
        _display(f"<p><strong>{escape(text)}</strong></p>", text, role="notice", lines=[text])

    def say(self, text: str) -> None:
        """Show a paragraph that is computed from the results.

        Args:
            text: Plain text.
        """
        _display(f"<p>{escape(text)}</p>", text)

    def table(
        self,
        name: str,
        frame: pd.DataFrame,
        caption: str = "",
        *,
        formats: Formats | None = None,
        across: str | None = None,
    ) -> None:
        """Show a table, and save it as `name`.csv, with its numbers as numbers, and as `name`.tex.

        Args:
            name: The files' name.
            frame: Columns "low" and "high", or "X low" and "X high", directly after a column X are its
                interval, and are shown in its cell.
            caption: What the table holds.
            formats: For each column, a format such as "{:.1%}", a function, or one of these for each row.
            across: A column whose values are shown as headings. The CSV file keeps a row for each.
        """
        self._table("table", name, frame, caption, formats or {}, across)

    def verdicts(self, frame: pd.DataFrame, caption: str = "", *, formats: Formats | None = None) -> None:
        """Show the notebook's one table of verdicts, which its page puts under the answer.

        Args:
            frame: As for `table`. It is saved as verdicts.csv.
            caption: What was compared, on how many cases.
            formats: As for `table`.
        """
        self._table("verdicts", "verdicts", frame, caption, formats or {}, None)

    def figure(self, name: str, figure: "Figure", caption: str = "", *, headline: bool = False) -> None:
        """Show a figure, and save it as `name`.png and `name`.pdf.

        Args:
            name: The files' name.
            figure: A matplotlib figure, which is then closed.
            caption: What the figure shows.
            headline: Whether the front page may show it.
        """
        import matplotlib.pyplot as plt
        from IPython.display import display

        figure.savefig(image := io.BytesIO(), format="png", bbox_inches="tight", facecolor="white")
        write_bytes(self.folder / f"{name}.png", png := image.getvalue())
        figure.set_layout_engine("none")  # The PNG's layout stands, and is slow to find again.
        with atomic_path(self.folder / f"{name}.pdf") as temporary:
            figure.savefig(temporary, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
        plt.close(figure)
        about = {"role": "figure", "name": name, "caption": caption, "headline": headline}
        metadata = {ROLE_KEY: about, "image/png": {"alt": caption or name}}
        display(
            {"image/png": base64.b64encode(png).decode(), "text/plain": name}, metadata=metadata, raw=True
        )
        if caption:
            _display(f'<p class="caption">{escape(caption)}</p>', caption, role="caption")

    def findings(self, headline: str, *more: str) -> None:
        """End the notebook with its answer, which its page puts at the top.

        Args:
            headline: The answer, which the front page shows too.
            *more: Further paragraphs, for the notebook's own page.
        """
        lines = [as_text(line) for line in (headline, *more)]
        html = "".join(f"<p><strong>{escape(line)}</strong></p>" for line in lines)
        _display(html, "\n".join(lines), role="findings", lines=lines)
        if not current_run().staging:
            self.say(f"This notebook's tables and figures are in {self.folder}")

    def _table(
        self, role: str, name: str, frame: pd.DataFrame, caption: str, formats: Formats, across: str | None
    ) -> None:
        flat = flattened(frame)
        write_csv(flat, self.folder / f"{name}.csv")
        shown = ShownTable(flat if across or role == "verdicts" else flat.head(_ROWS_SHOWN), formats, across)
        whole = bool(across) or len(shown.rows) == len(flat)
        if whole:
            write_text(self.folder / f"{name}.tex", shown.latex())
        else:
            caption += f" The first {_ROWS_SHOWN} of {len(flat):,} rows; the CSV file has all."
        body = f'<div class="scroll">{shown.html()}</div>'
        if len(shown.rows) > _ROWS_UNFOLDED and role == "table":
            body = f"<details><summary>Table of {len(shown.rows):,} rows</summary>{body}</details>"
        html, text = f'<p class="caption">{escape(caption)}</p>{body}', f"{caption} ({name}.csv)"
        _display(html, text, role=role, name=name, latex=whole)

    def _show_warning(
        self, message: Warning | str, category: type[Warning], *rest: Any, **named: Any
    ) -> None:
        """A gap in the data belongs in the report, once, and without a traceback's paths."""
        from IPython import get_ipython

        # In JupyterLab a cell that runs again has lost its outputs, so each run shows the note anew.
        run_of_cell = 0 if current_run().staging else getattr(get_ipython(), "execution_count", 0)
        text = printable(f"Note on the data: {message}")
        if not issubclass(category, DataWarning):
            self._show_other_warning(message, category, *rest, **named)
        elif (text, run_of_cell) not in self._notes:
            self._notes.add((text, run_of_cell))
            _display(f'<p class="caption">{escape(text)}</p>', text)


def _display(html: str, text: str, **about: Any) -> None:
    from IPython.display import display

    display({"text/html": html, "text/plain": text}, metadata={ROLE_KEY: about} if about else {}, raw=True)
