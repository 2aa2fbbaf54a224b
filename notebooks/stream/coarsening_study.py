"""What the notebooks on the coarsening paper share: graphs, yardsticks, and the form of their results.

What is trained, for how long, and what follows from it stands in each notebook.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import cycle, product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from graphalloc import InputError, stream
from graphalloc import experiments as ex
from graphalloc.stream import learning, workloads

# The paper's policy, this project's remedied one, and each one's pipeline with a rule in the model's place.
FAITHFUL, REMEDIED = "coarsen-once+metis", "coarsen-to-level+metis"
THRESHOLD_RULE, LEVEL_RULE = "heavy-edge-once+metis", "heavy-edge-to-level+metis"
# The remedied pipeline and its rules with packing, which heeds links, in METIS's place.
PACKED, PACKED_RULE = "coarsen-to-level+packing", "heavy-edge+packing"
POLICIES = {FAITHFUL: False, REMEDIED: True}
COARSE_BASELINE = "coarsen-once+graph-enc-dec"
# Steps of each neural baseline that take as long as one of Graph-enc-dec.
BASELINES = {"graph-enc-dec": 1.0, "gdp": 1.7, "hierarchical": 2.8}

# Larger graphs cost more, so their settings take this share of the training and of the other graphs.
_SHARES = {"large": (0.5, 0.5), "excess": (0.5, 0.5), "xlarge": (0.15, 1 / 3)}
_SEARCH_STEPS = 2000  # for each operator and stream of a typical graph
_METIS = stream.Method("metis")


@dataclass(frozen=True)
class Data:
    """A setting's problems to train and validate on, and its (graph, cluster) pairs to test on."""

    name: str
    train: list
    validation: list
    test: list

    @classmethod
    def of(cls, name: str, splits: dict[str, list]) -> Data:
        train, validation = (
            [stream.Problem.of(*case) for case in splits[s]] for s in ("train", "validation")
        )
        return cls(name, train, validation, splits["test"])


def generated(setting: str, graphs: dict[str, int]) -> Data:
    """A generated setting, with the counts in `graphs`."""
    if not isinstance(graphs, dict) or set(graphs) != {"train", "validation", "test"}:
        raise InputError(f"graphs is {graphs}. Give a count each for train, validation and test.")
    trained, others = _SHARES.get(setting, (1, 1))
    counts = {
        split: int(np.ceil(n * (trained if split == "train" else others))) for split, n in graphs.items()
    }
    calls = [{"setting": setting, "split": split, "count": count} for split, count in counts.items()]
    return Data.of(setting, dict(zip(counts, ex.sweep(workloads.instances, calls), strict=True)))


@dataclass(frozen=True)
class Run:
    """A model to train, from random weights or from those in `start`. `train` fills in `trained`.

    A baseline with a `coarsener` places that one's groups. A `partitioner` takes METIS's place.
    """

    label: str
    data: Data
    settings: object
    start: dict | None = None
    coarsener: object = None
    trained: object = None
    partitioner: Callable | None = None

    @property
    def options(self) -> dict:
        return {"partitioner": self.partitioner} if self.partitioner else {}

    @property
    def placer(self) -> Callable:
        if isinstance(self.settings, learning.ReinforceSettings):
            return learning.GreedyCoarsener(self.trained.weights, **self.options)
        own = learning.Baseline(self.settings, self.trained.weights)
        return replace(self.coarsener, partitioner=own) if self.coarsener else own


def coarsener_settings(
    steps: int, embedding_sizes: list[int], seed: int, device: str
) -> learning.ReinforceSettings:
    """The notebooks' parameters as the trainer takes them."""
    node_size, edge_size = embedding_sizes
    return learning.ReinforceSettings(
        steps=steps, node_size=node_size, edge_size=edge_size, validations=4, seed=seed, device=device
    )


def continued(run: Run, data: Data, steps: int) -> Run:
    """Plan to fine-tune a coarsener: slowly, or it forgets, and the paper's policy without its guide."""
    gently = (
        {"learning_rate": 1e-3} if run.settings.remedies else {"learning_rate": 5e-4, "metis_guided": False}
    )
    return Run(run.label, data, replace(run.settings, steps=steps, **gently), run.trained.weights)


def baseline(name: str, data: Data, steps: int, seed: int, device: str) -> Run:
    """Plan to go on training a shipped baseline, for as long as `steps` steps of Graph-enc-dec take."""
    shipped = learning.Baseline.shipped(name)
    chosen = {"steps": round(steps * BASELINES[name]), "validations": 2, "seed": seed, "device": device}
    return Run(name, data, replace(shipped.settings, **chosen), shipped.weights)


def on_coarse_graphs(run: Run, coarsener: Run) -> Run:
    """Plan to go on training Graph-enc-dec, on what a trained coarsener leaves of its graphs."""
    model = coarsener.placer
    calls = [{"model": model, "problems": part} for part in (run.data.train, run.data.validation)]
    coarse = Data(run.data.name, *ex.sweep(_coarsened, calls), run.data.test)
    return Run(COARSE_BASELINE, coarse, run.settings, run.trained.weights, model)


def _coarsened(model: learning.GreedyCoarsener, problems: list) -> list:
    return [problem.contract(model.groups(problem)) for problem in problems]


def _train(
    train: list, validation: list, settings: object, options: dict, checkpoint_dir: Path | None = None
) -> object:
    neural = isinstance(settings, learning.BaselineSettings)
    trainer = learning.train_baseline if neural else learning.train_coarsener
    return trainer(train, validation, settings, checkpoint_dir=checkpoint_dir, **options)


def train(plans: Iterable[Run]) -> list[Run]:
    """Train the planned runs side by side. A run that another notebook has made comes from the cache."""
    plans = list(plans)
    calls = [
        {
            "train": p.data.train,
            "validation": p.data.validation,
            "settings": p.settings,
            "options": {"initial": p.start, **p.options},
        }
        for p in plans
    ]
    return [replace(plan, trained=done) for plan, done in zip(plans, ex.sweep(_train, calls), strict=True)]


def placers(runs: list[Run], setting: str | None = None) -> dict[str, list]:
    """The runs' placers by label, a list of them for several seeds; only those trained on `setting`."""
    chosen = [run for run in runs if setting in (None, run.data.name)]
    return {run.label: [one.placer for one in chosen if one.label == run.label] for run in chosen}


@dataclass(frozen=True)
class HeavyEdges:
    """No learning: collapse the streams above `threshold` links, or to a `level` with all logits zero."""

    threshold: float = 0.0
    level: tuple | None = None
    partitioner: Callable = _METIS

    def __call__(self, problem: stream.Problem, seed: int) -> np.ndarray:
        logits = problem.traffic - self.threshold if self.level is None else np.zeros(len(problem.traffic))
        groups = learning.greedy_groups(problem, logits, self.level)
        return self.partitioner(problem.contract(groups), seed)[groups]


def mean_throughput(placer: Callable, problems: list) -> float:
    return float(np.mean([problem.score(placer(problem, 0)) for problem in problems]))


def tuned_rules(data: Data, partitioner: Callable = _METIS) -> dict[str, HeavyEdges]:
    """Both heavy-edge rules, each with the parameters that do best on the validation graphs."""
    candidates = {
        THRESHOLD_RULE: [HeavyEdges(load, None, partitioner) for load in (0.1, 0.2, 0.35, 0.6, 1.0, 2.0)],
        LEVEL_RULE: [
            HeavyEdges(0.0, level, partitioner) for level in product((-0.7, 0.0, 0.7, 1.4), (-0.4, 0.0, 0.4))
        ],
    }
    return {
        label: rules[
            np.argmax(ex.sweep(mean_throughput, [{"placer": r, "problems": data.validation} for r in rules]))
        ]
        for label, rules in candidates.items()
    }


def test(data: Data, methods: dict) -> stream.Comparison:
    """Place the test graphs with `methods`, and with METIS, METIS-oracle and the search as yardsticks."""
    size = np.median([graph.n_operators + len(graph.senders) for graph, _ in data.test])
    search = stream.Method("search", steps=int(_SEARCH_STEPS * size))
    everything = {"metis": "metis", **methods, "metis-oracle": "metis-oracle", "search": search}
    return stream.compare(everything, {data.name: data.test}, mapper=ex.sweep)


def joined(studies: Iterable[stream.Comparison]) -> stream.Comparison:
    return stream.Comparison(pd.concat([study.scores for study in studies], ignore_index=True))


def gains(table: pd.DataFrame) -> pd.Series:
    """The rows of `Comparison.table` as text by (setting, method), such as "31% (28% to 34%)"."""
    rows = table.set_index(["setting", "method"])
    return rows.apply(lambda row: ex.with_interval(row.improvement_pct, row.low, row.high, "{:.0f}%"), axis=1)


def lead_in_words(row: pd.Series) -> str:
    """A row of `Comparison.leads`, such as "ahead by 4.0 (1.2 to 6.9) points"."""
    if row.high < 0:
        return f"behind by {ex.with_interval(-row.lead_points, -row.high, -row.low, '{:.1f}')} points"
    points = ex.with_interval(row.lead_points, row.low, row.high, "{:.1f}")
    return f"ahead by {points} points" if row.low > 0 else f"about even, at {points} points"


def in_words(items: Iterable[str], last: str = "and") -> str:
    *first, final = items
    return f"{', '.join(first)} {last} {final}" if first else final


def listed(table: pd.DataFrame, method: str) -> str:
    """A method's improvement in each setting of a table, such as "45%, 17% and 25%"."""
    return in_words(
        f"{round(gain, 0) + 0:.0f}%" for gain in table[table["method"] == method]["improvement_pct"]
    )


def yes_or_no(outcomes: Iterable[bool]) -> str:
    outcomes = list(outcomes)
    return "Yes" if all(outcomes) else "In part" if any(outcomes) else "No"


def show_improvements(
    report: ex.Report, name: str, table: pd.DataFrame, reported: dict, caption: str
) -> None:
    """Show `Comparison.table`, beside what the paper `reported` by (setting, method)."""
    shown = table.set_index(["setting", "method"])[["throughput", "auc"]]
    shown.columns = ["mean throughput", "AUC (tuples/s)"]
    shown["improvement (95% interval)"] = gains(table)
    if reported:
        shown["paper"] = [f"{reported[row]}%" if row in reported else "" for row in shown.index]
    report.table(name, shown, caption, formats={"mean throughput": "{:.1%}", "AUC (tuples/s)": "{:,.0f}"})


def show_leads(report: ex.Report, leads: pd.DataFrame) -> None:
    shown = leads[["setting", "method", "rival"]].assign(outcome=leads.apply(lead_in_words, axis=1))
    report.table(
        "leads", shown, "Paired differences in points of improvement, with 95% intervals over graphs."
    )


def show_seeds(report: ex.Report, study: stream.Comparison, labels: Iterable[str]) -> pd.DataFrame:
    """Show and return these methods' improvements, with a column for each training run."""
    means = (
        study.scores.groupby(["setting", "method", "seed"], sort=False)["relative_throughput"]
        .mean()
        .unstack()
    )
    metis = means.xs("metis", level="method")[0]
    gain = 100 * (1 - (1 - means).div(1 - metis, axis=0, level="setting"))
    gain = gain[gain.index.isin(list(labels), level="method")].rename(columns=lambda n: f"run {n + 1}")
    report.table("seeds", gain, "Improvement, seed by seed.", formats=dict.fromkeys(gain, "{:.1f}%"))
    return gain


def show_throughputs(report: ex.Report, study: stream.Comparison) -> None:
    caption = "Every test graph's relative throughput. `stream.compare` takes this table as `beside`."
    report.table("throughputs", study.by_graph().round(4), caption)


def colours(labels: Iterable[str]) -> dict[str, str]:
    """A variant, such as "coarsen-once+metis, direct", has the colour of its method."""
    own = {FAITHFUL: "#56B4E9", REMEDIED: "#332288", THRESHOLD_RULE: "#DDCC77", LEVEL_RULE: "#999933"}
    own |= {"search": ex.color("auto"), "ceiling": "#AAAAAA", COARSE_BASELINE: "#44AA99"}
    own |= {PACKED: "#882255", PACKED_RULE: "#CC9966", "packing": "#777777"}
    return {label: own.get(label.split(",")[0]) or ex.color(label.split(",")[0]) for label in labels}


def plot_improvements(table: pd.DataFrame, reported: dict) -> plt.Figure:
    """A panel a setting, of `Comparison.table`, with a star for each figure that the paper `reported`."""
    settings, methods = table["setting"].unique(), list(table["method"].unique())
    size = (9 if len(settings) > 1 else 7.5, 1.3 + 0.27 * len(methods))
    figure, axes = plt.subplots(1, len(settings), figsize=size, sharey=True, squeeze=False)
    for ax, setting in zip(axes.flat, settings, strict=True):
        for row in table[table["setting"] == setting].itertuples():
            height, colour = methods.index(row.method), colours(methods)[row.method]
            ax.plot([row.low, row.high], [height, height], color=colour)
            ax.plot(row.improvement_pct, height, "o", color=colour, markersize=5)
            ax.plot(
                reported.get((setting, row.method), np.nan), height, "k*", markersize=10, fillstyle="none"
            )
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(
            title=setting, yticks=range(len(methods)), yticklabels=methods, ylim=(len(methods) - 0.5, -0.5)
        )
    figure.supxlabel(
        "improvement over METIS (%)" + ("; a star is the paper's figure" if reported else ""), size=10
    )
    return figure


def show_training(report: ex.Report, runs: list[Run]) -> None:
    """Draw each run's validation throughput, and list what it was given."""
    settings = list(dict.fromkeys(run.data.name for run in runs))
    labels = list(dict.fromkeys(run.label for run in runs))
    palette, markers = colours(labels), dict(zip(labels, cycle("os^xD+v")))
    figure, axes = plt.subplots(1, len(settings), figsize=(9, 3.2 + 0.1 * len(labels)), squeeze=False)
    lines = {}
    for run in runs:
        ax, curve = axes[0, settings.index(run.data.name)], run.trained.curve
        style = {"color": palette[run.label], "marker": markers[run.label], "markersize": 4, "lw": 1}
        (lines[run.label],) = ax.plot(curve.cpu_seconds, curve.validation, **style)
        ax.set(title=run.data.name, xlabel="training time (CPU seconds)")
    axes[0, 0].set_ylabel("relative throughput")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=2)
    report.figure(
        "learning_curves", figure, "Greedy throughput on the validation graphs, a line for each run."
    )
    rows = [
        (
            run.data.name,
            run.label,
            run.settings.seed,
            run.settings.steps,
            run.trained.best_step,
            run.trained.cpu_seconds,
        )
        for run in runs
    ]
    budgets = pd.DataFrame(rows, columns=["setting", "method", "seed", "steps", "step kept", "CPU seconds"])
    caption = "The weights kept are those that did best on the validation graphs. Times vary from run to run."
    report.table("budgets", budgets, caption, formats={"CPU seconds": "{:.0f}"})
