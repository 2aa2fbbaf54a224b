"""Constraints on where operators may run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphalloc_core.errors import InputError
from graphalloc_core.simulator.graph import StreamGraph


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Rules that a placement must keep, by operator id.

    Attributes:
        pinned: The device, by index or name, that an operator must be on.
        together: Lists of operators that must share a device.
        apart: Lists of operators of which no two may share a device.
    """

    pinned: Mapping[str, int | str] = field(default_factory=dict)
    together: Sequence[Sequence[str]] = ()
    apart: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.pinned, Mapping):
            raise InputError(f"pinned is {self.pinned!r}. Map operator ids to devices, as in {{'read': 0}}.")
        object.__setattr__(self, "pinned", dict(self.pinned))
        for name in ("together", "apart"):
            object.__setattr__(self, name, _groups(name, getattr(self, name)))


def operator_index(graph: StreamGraph, operator: str, where: str) -> int:
    """Look up an operator that the argument `where` names."""
    if operator not in graph.index:
        raise InputError(f"{where}: the graph has no operator {operator!r}. Remove or correct it.")
    return graph.index[operator]


def _groups(name: str, groups: object) -> tuple[tuple[str, ...], ...]:
    remedy = "Use a list of lists of operator ids, such as [['a', 'b']]."
    if not isinstance(groups, list | tuple):
        raise InputError(f"{name} is {groups!r}. {remedy}")
    for i, group in enumerate(groups):
        if not isinstance(group, list | tuple | set | frozenset) or not all(
            isinstance(x, str) for x in group
        ):
            raise InputError(f"{name}[{i}] is {group!r}. {remedy}")
    # Sorting sets keeps results the same from run to run.
    return tuple(tuple(group if isinstance(group, Sequence) else sorted(group)) for group in groups)
