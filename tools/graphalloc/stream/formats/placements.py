"""Placement files, as JSON or CSV, and the file of constraints on a placement."""

import json
from typing import TYPE_CHECKING, Any

import msgspec

from graphalloc.files import parse_json
from graphalloc.spreadsheets import write_csv
from graphalloc.stream.constraints import Constraints
from graphalloc.stream.fields import (
    Text,
    check_keys,
    column_name,
    columns,
    convert,
    json_or_none,
    naming,
    plain_name,
    shown,
    upgraded,
    whole,
)
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike, read_text, write_text
from graphalloc_core.io.stored import StoredFormat
from graphalloc_core.io.tables import read_table

if TYPE_CHECKING:
    from graphalloc.stream.simulation import Simulation

PLACEMENT = StoredFormat("graphalloc-placement", 1, "a placement", "Use 1, or leave it out.")
CONSTRAINTS = StoredFormat("graphalloc-constraints", 1, "constraints", "Use 1, or leave it out.")

_COLUMNS = {name: name for name in ("operator", "device", "device_name", "version")}


class _Placement(msgspec.Struct):
    assignment: dict[str, Any]
    device_names: list[Text] = []


class _Row(msgspec.Struct):
    operator: str
    device: str = ""
    device_name: str = ""


class _Constraints(msgspec.Struct):
    pinned: dict[str, Any] = {}
    together: list[list[Text]] = []
    apart: list[list[Text]] = []


def write_placement(result: "Simulation", path: PathLike) -> None:
    """Write a placement, with the devices' names, so that the file still holds after a device is lost.

    Args:
        result: What `place` or `simulate` returned.
        path: CSV if the name ends in .csv, otherwise JSON.
    """
    if plain_name(path).suffix.lower() == ".csv":
        import pandas as pd

        table = pd.DataFrame({"operator": result.graph.ids, "device": result.placement})
        if (names := result.cluster.names) is not None:
            table["device_name"] = [names[device] for device in result.placement]
        write_csv(table.assign(version=PLACEMENT.version), path)
    else:
        write_text(path, json.dumps(placement_document(result), indent=1, ensure_ascii=False) + "\n")


def placement_document(result: "Simulation") -> dict[str, Any]:
    """The content of a JSON placement file."""
    names = result.cluster.names
    return {
        "version": PLACEMENT.version,
        "graph": result.graph.name,
        "devices": result.cluster.devices,
        **({} if names is None else {"device_names": list(names)}),
        "relative_throughput": result.relative_throughput,
        "throughput": result.throughput,
        "assignment": dict(result.assignment),
    }


def read_placement(path: PathLike) -> dict[str, int | str]:
    """Read a placement file.

    Args:
        path: What `write_placement` wrote, or a JSON object that maps operators to devices.

    Returns:
        Each operator's device: its name where the file has names, otherwise its index.
    """
    with naming(path):
        document = json_or_none(path)
        assignment = _from_table(path) if document is None else _from_json(document, path)
        if not assignment:
            raise InputError("the file places no operators. Give each operator a device.")
        return assignment


def _from_json(document: Any, path: PathLike) -> dict[str, int | str]:
    if isinstance(document, dict) and not any(isinstance(value, dict | list) for value in document.values()):
        return _devices(document, "")
    document = upgraded(document, PLACEMENT, path)
    names = convert(document, _Placement).device_names
    assignment = _devices(document["assignment"], "assignment.")
    for operator, device in assignment.items():
        if names and isinstance(device, str) and device.isdecimal() and device not in names:
            device = whole(device, f"assignment.{operator}")
        if names and isinstance(device, int):
            if device >= len(names):
                raise InputError(
                    f"assignment.{operator} is {device}, past the last of device_names. Correct it."
                )
            assignment[operator] = names[device]
    return assignment


def _devices(given: dict[str, Any], where: str) -> dict[str, int | str]:
    """Each operator's device by name or index. A null is refused, as it would drop an operator."""
    return {
        key: value if isinstance(value, str) else whole(value, where + key) for key, value in given.items()
    }


def _from_table(path: PathLike) -> dict[str, int | str]:
    def is_header(cells: list[str]) -> bool:
        names = set(map(column_name, cells))
        return "operator" in names and not names.isdisjoint({"device", "device_name"})

    table = read_table(path, is_header=is_header, expected="a header with the columns operator and device")
    header = columns(table.header, _COLUMNS, path)
    assignment: dict[str, int | str] = {}
    name_of: dict[str, str] = {}
    index_of: dict[str, str] = {}
    for line, cells in table.rows:
        filled = {key: cell for key, cell in zip(header, cells, strict=True) if cell}
        row = convert(upgraded(filled, PLACEMENT, f"{path}, line {line}"), _Row, f"line {line}")
        operator, index, name = row.operator, row.device, row.device_name
        if not (index or name):
            raise InputError(f"line {line}, device is missing. Add it.")
        if name_of and not name:
            raise InputError(
                f"line {line} has no device_name, unlike the lines above. Add it, or remove the row."
            )
        if operator in assignment:
            raise InputError(f"line {line} places {shown(operator)} a second time. Keep one row.")
        if (
            name
            and index
            and (name_of.setdefault(index, name), index_of.setdefault(name, index)) != (name, index)
        ):
            raise InputError(
                f"line {line} pairs device {index} with {shown(name)}, unlike an earlier line. "
                "Change both columns, or delete one."
            )
        is_index = index.lstrip("-").replace(".", "", 1).isdecimal()
        assignment[operator] = name or (whole(index, f"line {line}, device") if is_index else index)
    return assignment


def read_constraints(path: PathLike) -> Constraints:
    """Read a constraints file.

    Args:
        path: JSON with any of `pinned` (operator to device), `together` and `apart` (lists of operators).

    Returns:
        The constraints, for `place` or `size`.
    """
    with naming(path):
        document = upgraded(parse_json(read_text(path), path), CONSTRAINTS, path)
        # An ignored constraint would be a broken one, so a warning is not enough.
        check_keys(document, ("version", *_Constraints.__struct_fields__), path, refuse=True)
        given = convert(document, _Constraints)
        pinned = _devices(document.get("pinned") or {}, "pinned.")
        return Constraints(pinned=pinned, together=given.together, apart=given.apart)
