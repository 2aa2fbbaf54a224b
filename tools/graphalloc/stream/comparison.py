"""Placers' scores on the same graphs, and the paper's measures of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from graphalloc.statistics import bootstrap_interval
from graphalloc.style import line_style
from graphalloc_core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CEILING = "ceiling"
CASE_COLUMNS = ["setting", "graph", "fingerprint", "source_rate"]

# Good placers often tie. Later curves are thinner, so that they hide none beneath them.
_WIDEST, _THINNEST = 3.0, 1.3
# Of two equal methods, one wins on all of five graphs more than one time in twenty.
_FEWEST_GRAPHS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. `study[setting]` selects a setting, and `a + b` joins two comparisons.

    Attributes:
        scores: A row for each graph, method and seed. `upper_bound` is NaN where the method proves none.
    """

    scores: pd.DataFrame

    def by_graph(self) -> pd.DataFrame:
        """A row a graph and a column a method: relative throughput, as the mean over seeds.

        `ceiling` is the lowest bound that any of the methods proved.
        """
        case = [column for column in CASE_COLUMNS if column in self.scores]
        wide = self.scores.pivot_table("relative_throughput", case, "method", sort=False)
        if "upper_bound" in self.scores and self.scores["upper_bound"].notna().any():
            wide[CEILING] = self.scores.groupby(case)["upper_bound"].min()
        return wide.rename_axis(columns=None).reset_index()

    def table(self, reference: str | None = None, *, groups: ArrayLike | None = None) -> pd.DataFrame:
        """Summarise each method in each setting, and the ceiling if a method proved one.

        Args:
            reference: A method's label; by default "metis" or, without that, the first.
            groups: A label for each graph of a single setting. Graphs that share one are resampled
                together.

        Returns:
            `throughput`, the mean share of the source rate; `auc`, the mean shortfall in tuples a second;
            `improvement_pct`, the share of the reference's shortfall that the method removes, or NaN if it
            has none; `low` and `high`, its paired 95% interval, or NaN below six graphs; and the median
            `seconds` a graph.
        """
        rows = []
        for setting, wide, rates, base in self._settings(reference):
            for method, own in wide.items():
                gain = _interval(_improvement, own, base, groups=groups)
                rows.append((setting, method, len(own), own.mean(), (rates * (1 - own)).mean(), *gain))
        columns = ["setting", "method", "graphs", "throughput", "auc", "improvement_pct", "low", "high"]
        times = self.scores.reindex(columns=["setting", "method", "seconds"]).groupby(["setting", "method"])
        return pd.DataFrame(rows, columns=columns).join(times.median(), on=["setting", "method"])

    def leads(
        self,
        pairs: Sequence[tuple[str, str]],
        reference: str | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Compare methods in pairs, graph by graph.

        Args:
            pairs: (method, rival) labels.
            reference: As for `table`.
            groups: As for `table`.

        Returns:
            For each setting and pair, `lead_points` of improvement with its interval, `low` and `high`.
        """
        for label in sorted({label for pair in pairs for label in pair} - {CEILING}):
            self._known(label)
        rows = [
            (setting, own, rival, *_interval(_lead, wide[own], wide[rival], base, groups=groups))
            for setting, wide, _, base in self._settings(reference)
            for own, rival in pairs
            if own in wide and rival in wide
        ]
        return pd.DataFrame(rows, columns=["setting", "method", "rival", "lead_points", "low", "high"])

    def plot_cdf(self, ax: Axes | None = None, palette: Mapping[str, str] | None = None) -> Axes:
        """Draw each method's CDF of throughput: in tuples a second, if all graphs share a source rate.

        Args:
            ax: The axes to draw on; by default new ones.
            palette: The methods to draw, with their colours; by default all.

        Returns:
            The axes.
        """
        wide, (ax, colours) = self.by_graph(), self._canvas(ax, palette)
        rates, widths = wide["source_rate"].unique(), np.linspace(_WIDEST, _THINNEST, len(colours))
        full, unit = (rates[0], "tuples/s") if len(rates) == 1 else (100, "% of the source rate")
        for (method, colour), width in zip(colours.items(), widths, strict=True):
            dashes = line_style(method)["linestyle"]
            own = np.sort(wide[method].dropna().to_numpy())
            steps, shares = np.r_[0, own, 1] * full, np.append(np.linspace(0, 1, len(own) + 1), 1)
            label = f"{method} ({full * (1 - own.mean()):,.{0 if full >= 1000 else 1}f})"
            ax.step(steps, shares, where="post", color=colour, ls=dashes, lw=width, label=label)
        ax.set(xlabel=f"throughput ({unit})", ylabel="share of graphs", xlim=(0, 1.01 * full), ylim=(0, 1.01))
        legend = ax.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.16),
            title="method (AUC; smaller is better)",
            title_fontsize="small",
            handlelength=3,
            ncols=2 if ax.bbox.width > 5 * ax.figure.dpi else 1,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        return ax

    def plot_improvements(
        self, ax: Axes | None = None, palette: Mapping[str, str] | None = None, reference: str | None = None
    ) -> Axes:
        """Draw the improvements of `table`, for a single setting, with their intervals.

        Args:
            ax: The axes to draw on; by default new ones.
            palette: The methods to draw, with their colours; by default all.
            reference: As for `table`.

        Returns:
            The axes.
        """
        if self.scores["setting"].nunique() > 1:
            raise InputError("this comparison has several settings. Choose one, as in study['large'].")
        rows = self.table(reference).set_index("method")
        ax, colours = self._canvas(ax, palette)
        for position, (method, colour) in enumerate(colours.items()):
            ax.plot([rows.at[method, "low"], rows.at[method, "high"]], [position] * 2, color=colour)
            ax.plot(rows.at[method, "improvement_pct"], position, "o", color=colour, markersize=5)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_yticks(range(len(colours)), list(colours), parse_math=False)
        ax.set_xlabel(f"improvement over {self._known(reference)} (%)", parse_math=False)
        ax.set_ylim(len(colours) - 0.5, -0.5)
        return ax

    def __getitem__(self, setting: str) -> Comparison:
        if setting not in (settings := list(self.scores["setting"].unique())):
            raise InputError(f"there is no setting {setting!r}. Use one of: {', '.join(map(str, settings))}.")
        return Comparison(self.scores[self.scores["setting"] == setting].reset_index(drop=True))

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(pd.concat([self.scores, other.scores], ignore_index=True))

    def __repr__(self) -> str:
        return f"Comparison(methods={list(self.scores['method'].unique())}, graphs={len(self.by_graph())})"

    def _settings(self, reference: str | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series, pd.Series]]:
        """Yield each setting with its methods' throughputs, its source rates, and the reference's."""
        reference = self._known(reference)
        for setting, part in self.by_graph().groupby("setting", sort=False):
            wide = part.drop(columns=CASE_COLUMNS, errors="ignore").dropna(axis="columns", how="all")
            if CEILING in wide:
                wide[CEILING] = wide[CEILING].fillna(1.0)
            if unpaired := [label for label in (reference, *wide) if part[label].isna().any()]:
                raise InputError(
                    f"{unpaired[0]!r} has no score on some graphs of the setting {setting!r}, so its mean "
                    "cannot be compared. Run it on all, or give other graphs a setting of their own."
                )
            yield str(setting), wide, part["source_rate"], part[reference]

    def _known(self, label: str | None) -> str:
        """Return the label if it is a method's here; for None, the default reference."""
        methods = list(self.scores["method"].unique())
        if label and label not in methods:
            raise InputError(f"there is no method {label!r} here. Use one of: {', '.join(methods)}.")
        return label or ("metis" if "metis" in methods else methods[0])

    def _canvas(self, ax: Axes | None, palette: Mapping[str, str] | None) -> tuple[Axes, dict[str, str]]:
        """Return `ax` or new axes, titled with the settings, and the colour of each method to draw."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        settings = [str(name) for name in self.scores["setting"].unique() if name != "all"]
        ax.set_title(", ".join(settings), parse_math=False)
        methods = [column for column in self.by_graph() if column not in CASE_COLUMNS]
        palette = palette or {method: f"C{number}" for number, method in enumerate(methods)}
        return ax, {method: colour for method, colour in palette.items() if method in methods}


def _interval(
    statistic: Callable[..., float], *scores: pd.Series, groups: ArrayLike | None
) -> tuple[float, float, float]:
    estimate, low, high = bootstrap_interval(statistic, *scores, groups=groups)
    return (estimate, low, high) if len(scores[0]) >= _FEWEST_GRAPHS else (estimate, np.nan, np.nan)


def _improvement(throughput: np.ndarray, reference: np.ndarray) -> float:
    shortfall = 1 - reference.mean()
    return 100 * (throughput.mean() - reference.mean()) / shortfall if shortfall > 0 else np.nan


def _lead(own: np.ndarray, rival: np.ndarray, reference: np.ndarray) -> float:
    return _improvement(own, reference) - _improvement(rival, reference)
