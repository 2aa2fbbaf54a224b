"""What the notebooks share: cached stages, sweeps, data look-up, statistics, style and reports."""

# ruff: noqa: E402
from graphalloc.errors import require

require("graphalloc.experiments", "papermill", "distributed")

from graphalloc.experiments.formatting import with_interval
from graphalloc.experiments.front_page import guide
from graphalloc.experiments.inputs import dataset, input_file, load_table
from graphalloc.experiments.provenance import publish_benchmark
from graphalloc.experiments.report import Report
from graphalloc.experiments.stages import stage, sweep
from graphalloc.experiments.style import color, palette
from graphalloc.statistics import bootstrap_interval
from graphalloc.wording import counted

__all__ = [
    "Report",
    "bootstrap_interval",
    "color",
    "counted",
    "dataset",
    "guide",
    "input_file",
    "load_table",
    "palette",
    "publish_benchmark",
    "stage",
    "sweep",
    "with_interval",
]
