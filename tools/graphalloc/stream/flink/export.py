"""Writing a placement as slot sharing groups, with the Java class that applies them."""

import re
import warnings
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from graphalloc.spreadsheets import write_csv
from graphalloc.stream.fields import listed, shown
from graphalloc.stream.flink.layout import Indices, Layout, check_cluster
from graphalloc.stream.flink.settings import FILES, Settings, write_files
from graphalloc.stream.simulation import Simulation
from graphalloc_core.errors import DataWarning, InputError
from graphalloc_core.io.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1
GROUPS_FILE = "groups.properties"
APPLYING_CLASS = files("graphalloc.stream.flink") / "java" / "SlotSharingGroups.java"
GROUP_FILES = (GROUPS_FILE, APPLYING_CLASS.name)


def write_groups(result: Simulation, folder: PathLike) -> "pd.DataFrame":
    """Write a placement in the form that stock Flink applies, and return the table of groups.

    The folder gets `groups.properties`, the class `SlotSharingGroups.java` that applies it, and the table
    as `groups.csv`. A placement that slot sharing groups cannot express is refused. If a costs file changed
    a parallelism, the folder also gets the settings that apply it, as from `Plan.write`.

    Args:
        result: What `place_groups` returned, or a simulation of a Flink job.
        folder: Where to write.

    Returns:
        A row for each vertex, with its group and that group's task managers.
    """
    import pandas as pd

    layout = Layout.of(result.graph)
    check_cluster(result.cluster)
    groups = layout.groups(result.placement)
    table = pd.DataFrame(
        {
            "group": [f"group-{group}" for group in groups],
            "task_managers": layout.group_widths(groups)[groups],
            "operator": [vertex.name for vertex in layout.vertices],
            "parallelism": layout.widths,
            "id": [vertex.id for vertex in layout.vertices],
        }
    )
    changed = [vertex.label for vertex in layout.vertices if vertex.stated_parallelism]
    settings = {}
    if changed and layout.plan.startswith("REST"):
        parallelism = {vertex.id: vertex.parallelism for vertex in layout.vertices}
        count = int(layout.group_widths(groups).sum())
        settings = Settings(parallelism, count, slots=1, version=layout.version).files()
    texts = group_files(_keys(layout), [vertex.label for vertex in layout.vertices], groups)
    write_files(folder, texts | settings, FILES + GROUP_FILES)
    write_csv(table, Path(folder) / "groups.csv")
    if changed:
        remedy = f"Apply it too, from {listed(settings)}" if settings else "Set it in the job"
        message = f"the groups are for the costs file's parallelism of {listed(changed)}. {remedy}."
        warnings.warn(message, DataWarning, stacklevel=2)
    return table


def group_files(keys: list[str], labels: list[str], groups: Indices) -> dict[str, str]:
    """The texts of `GROUP_FILES`: each vertex's group under its key, and the class that applies them."""
    lines = ["# Slot sharing groups, for SlotSharingGroups.apply.", f"version={VERSION}"]
    for key, label, group in zip(keys, labels, groups, strict=True):
        lines += [f"# {re.sub('[^ -~]', '?', label)}", f"{key}=group-{group}"]
    return {
        GROUPS_FILE: "\n".join(lines) + "\n",
        APPLYING_CLASS.name: APPLYING_CLASS.read_text(encoding="utf-8"),
    }


def _keys(layout: Layout) -> list[str]:
    """The key by which the Java class finds each vertex in the running program."""
    if layout.plan == "CAPSys profile":
        raise InputError("a CAPSys profile has no Flink ids to apply groups by. Read the job from Flink.")
    ids = [vertex.id for vertex in layout.vertices]
    for id_ in ids:
        if not re.fullmatch(r"\w+" if layout.plan.startswith("REST") else r"-?\d{1,18}", id_, re.ASCII):
            raise InputError(f"{shown(id_)} is not an id that Flink gives. Use the plan as Flink printed it.")
    if layout.plan.startswith("REST"):
        return [f"vertex.{id_}" for id_ in ids]
    if layout.plan == "compiled plan":
        first = min(map(int, ids))
        return [f"node.{int(id_) - first}" for id_ in ids]
    rank = {id_: i for i, id_ in enumerate(sorted(ids, key=int))}
    names = [re.sub(r"\[[0-9]+\]|[^A-Za-z0-9]", "", vertex.name) for vertex in layout.vertices]
    return [f"operator.{rank[id_]}.{name}" for id_, name in zip(ids, names, strict=True)]
