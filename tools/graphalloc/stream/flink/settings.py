"""Applying a plan without touching the job: the options that change, and the request to rescale."""

import json
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from graphalloc.stream.fields import shown
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike, read_bytes, write_text
from graphalloc_core.wording import counted

OVERRIDES = "pipeline.jobvertex-parallelism-overrides"
FILES = ("config.yaml", "settings.sql", "flinkdeployment.yaml", "flinkdeployment-first.yaml", "rescale.json")
_SIGNATURE = "Written by graphalloc."
# JSON has no comments, so a request is known by its shape.
_IS_OURS = re.compile(
    rb"(#|--|//) Written by graphalloc|# Slot sharing groups, for "
    rb'|\{\s*"\w+": \{\s*"parallelism": \{\s*"lowerBound": 1,'
)
_CHAINS = "Leave the job's default parallelism as it is: its chains and their ids depend on it."


def route_note(version: tuple[int, ...]) -> str:
    """How the parallelism is set on this version of Flink, unless an option does it."""
    rescale = "under the adaptive scheduler, by --apply or rescale.json, again after each submission"
    if not version:
        return f"The version is unknown. Flink 2 ignores the overrides (FLINK-38770): rescale {rescale}."
    if version < (1, 17):
        return "This Flink has no option for the parallelism of a vertex. Set it in the job."
    return f"On Flink 2 the parallelism is set {rescale}." if version >= (2,) else ""


def rescale_request(parallelism: dict[str, int]) -> dict[str, dict[str, dict[str, int]]]:
    """The body of PUT /jobs/:id/resource-requirements. From a lower bound of 1, no lost slot stops it."""
    return {id_: {"parallelism": {"lowerBound": 1, "upperBound": n}} for id_, n in parallelism.items()}


@dataclass(frozen=True)
class Settings:
    """What changes for a job to run at this parallelism. `slots` and `cores` are None where they stay."""

    parallelism: dict[str, int]
    task_managers: int
    rescales: bool = True
    slots: int | None = None
    cores: float | None = None
    balances: bool = False
    version: tuple[int, ...] = ()
    is_adaptive: bool = False

    @property
    def overrides(self) -> dict[str, str]:
        """The option that sets the parallelism. It names every vertex, as it replaces any earlier value."""
        if odd := [id_ for id_ in self.parallelism if not re.fullmatch(r"\w+", id_, re.ASCII)]:
            raise InputError(f"{shown(odd[0])} is not an id that Flink gives. Use the job as Flink wrote it.")
        value = ",".join(f"{id_}:{tasks}" for id_, tasks in self.parallelism.items())
        return {OVERRIDES: value} if self._can_rescale_since((1, 17)) else {}

    @property
    def cluster_options(self) -> dict[str, str]:
        """The options that need a restart of the cluster."""
        options = {"taskmanager.numberOfTaskSlots": str(self.slots)} if self.slots else {}
        if self.balances:
            options["taskmanager.load-balance.mode"] = "TASKS"
        if self.rescales and self.version >= (2,) and not self.is_adaptive:
            options["jobmanager.scheduler"] = "adaptive"
        return options

    @property
    def options(self) -> dict[str, str]:
        """The options for config.yaml. Flink 2 would ignore the overrides there (FLINK-38770)."""
        return (self.overrides if self.version < (2,) else {}) | self.cluster_options

    def files(self) -> dict[str, str]:
        """The text of each file that has something to change, by its name."""
        size = counted(self.task_managers, "task manager")
        size += f" of {self.cores:g} core(s)" if self.cores else ""
        pairs = [f'{key}: "{value}"' for key, value in self.options.items()]
        statements = [f"SET '{key}' = '{value}';" for key, value in self.options.items() if key == OVERRIDES]
        texts = {
            "config.yaml": self._commented("#", f"Merge into config.yaml, and run {size}.", pairs),
            "settings.sql": self._commented("--", "Run before the job's statements.", statements),
        }
        # On Flink 2 the operator applies overrides only in place, which any other change prevents.
        if self.version >= (2,) and self.rescales:
            alone = "Apply it alone, so that the operator rescales in place."
            first = "Apply it first, and wait until the job runs."
            texts["flinkdeployment.yaml"] = self._patch(alone, self.overrides, None)
            texts["flinkdeployment-first.yaml"] = self._patch(first, self.cluster_options, self.cores)
        else:
            advice = f"It takes {size}; set no taskManager.replicas."
            texts["flinkdeployment.yaml"] = self._patch(advice, self.options, self.cores)
        if self._can_rescale_since((1, 18)):
            texts["rescale.json"] = json.dumps(rescale_request(self.parallelism), indent=1)
        return {name: text + "\n" for name, text in texts.items() if text}

    def _can_rescale_since(self, version: tuple[int, int]) -> bool:
        return self.rescales and (not self.version or self.version >= version)

    def _patch(self, advice: str, options: dict[str, str], cores: float | None) -> str:
        lines = ["  flinkConfiguration:", *(f'    {k}: "{v}"' for k, v in options.items())] if options else []
        lines += ["  taskManager:", "    resource:", f"      cpu: {cores:g}"] if cores else []
        advice = f"A merge patch for a FlinkDeployment. {advice}"
        return self._commented("#", advice, ["spec:", *lines]) if lines else ""

    def _commented(self, mark: str, advice: str, lines: list[str]) -> str:
        note = f"{_CHAINS} {route_note(self.version)}" if self.rescales else ""
        comment = textwrap.wrap(f"{_SIGNATURE} {advice} {note}", 100, break_on_hyphens=False)
        return "\n".join([*(f"{mark} {line}" for line in comment), *lines]) if lines else ""


def write_files(folder: PathLike, texts: dict[str, str], names: tuple[str, ...] = FILES) -> list[str]:
    """Write the texts, remove an earlier plan's files of the other `names`, and return the names written."""
    paths = [Path(folder).expanduser() / name for name in names]
    # The folder may be Flink's own conf, or hold the user's own deployment.
    foreign = [path for path in paths if path.is_file() and not _IS_OURS.match(read_bytes(path))]
    if taken := [path for path in foreign if path.name in texts]:
        raise InputError(f"{taken[0]} exists, and graphalloc did not write it. Name another folder.")
    for path in paths:
        if path.name in texts:
            write_text(path, texts[path.name])
        elif path.is_file() and path not in foreign:
            path.unlink()
    return list(texts)
