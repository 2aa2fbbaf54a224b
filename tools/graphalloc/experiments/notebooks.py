"""The source notebooks, and the parameters that a profile and the user give each."""

import ast
import difflib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphalloc.files import parse_json
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import read_text

PROFILES = ("smoke", "quick", "full")

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_STUDY_ORDER = {"": 0, "stream": 1, "jobs": 2}


@dataclass(frozen=True)
class Notebook:
    name: str
    """Its path under the notebooks folder, with no suffix."""
    path: Path
    cells: list[dict[str, Any]]

    def source(self, *, tag: str | None = None) -> str:
        """The code of all cells, or of those with a tag."""
        code = [cell for cell in self.cells if cell["cell_type"] == "code"]
        chosen = [cell for cell in code if tag is None or tag in cell["metadata"].get("tags", [])]
        return "\n".join("".join(cell["source"]) for cell in chosen)

    def title(self) -> str:
        return "".join(self.cells[0]["source"]).partition("\n")[0].removeprefix("# ")

    def runs_last(self, profile: str | None) -> bool:
        """Whether it publishes timings, which need the machine alone, or reads other notebooks' tables."""
        if profile == "full" and self.source(tag="timed"):
            return True
        source = self.source()
        modules = [path for path in self.path.parent.glob("*.py") if path.stem in source]
        return "load_table" in source or any(b"load_table" in path.read_bytes() for path in modules)

    def defaults(self) -> dict[str, Any]:
        return self._literals("parameters")

    def parameters(self, profile: str, overrides: Mapping[str, str]) -> dict[str, Any]:
        """The defaults, changed by the profile and then by the overrides that this notebook has."""
        defaults = self.defaults()
        changes = self._literals("profiles").get("PROFILES", {}).get(profile, {})
        if unknown := sorted(changes.keys() - defaults.keys()):
            raise InputError(
                f"{self.name}: its {profile} profile sets {unknown[0]!r}, which is no parameter."
            )
        given = {
            name: _converted(text, defaults[name], f"Parameter {name} of {self.name}")
            for name, text in overrides.items()
            if name in defaults
        }
        return defaults | changes | given

    def _literals(self, tag: str) -> dict[str, Any]:
        found = {}
        try:
            for statement in ast.parse(self.source(tag=tag)).body:
                match statement:
                    case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                        ast.Name(name), _, ast.expr() as value
                    ):
                        found[name] = ast.literal_eval(value)
        except (SyntaxError, ValueError):
            raise InputError(f"{self.name}: its {tag} cell may only assign literal values.") from None
        return found


def running_order(name: str) -> tuple[int, str]:
    return _STUDY_ORDER.get(name.rpartition("/")[0], len(_STUDY_ORDER)), name


def find_notebooks(folder: Path, only: Sequence[str] = ()) -> list[Notebook]:
    """Notebooks in running order; with `only`, those whose name contains one of its items."""
    paths = {
        relative.with_suffix("").as_posix(): folder / relative
        for relative in (path.relative_to(folder) for path in folder.rglob("*.ipynb"))
        if not any(part.startswith(".") for part in relative.parts)
    }
    names = sorted(paths, key=running_order)
    wanted = [item.removeprefix("notebooks/").removesuffix(".ipynb") for item in only]
    for item in wanted:
        if not any(item in name for name in names):
            raise InputError(f"No notebook's name contains {item!r}. The notebooks: {', '.join(names)}.")
    chosen = [name for name in names if not wanted or any(item in name for item in wanted)]
    return [Notebook(name, paths[name], parse_json(read_text(paths[name]), name)["cells"]) for name in chosen]


def check_overrides(notebooks: Sequence[Notebook], overrides: Iterable[str]) -> None:
    """papermill only warns of an unknown parameter, and a misspelt one would pass unnoticed."""
    known = sorted({name for notebook in notebooks for name in notebook.defaults()})
    for name in overrides:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Theirs are: {', '.join(known)}."
            raise InputError(f"Unknown parameter {name!r}: no chosen notebook has it. {hint}")


def _converted(text: str, default: Any, where: str) -> Any:
    """Read an override as the type of its default, so that "false" is not a true string."""
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        if text.lower() not in _TRUTH:
            raise InputError(f"{where} must be true or false, not {text!r}.")
        return _TRUTH[text.lower()]
    if isinstance(default, list | tuple) and not text.lstrip().startswith("["):
        items = [item.strip() for item in text.split(",") if item.strip()]
        return [_converted(item, default[0] if default else None, where) for item in items]
    value = _literal(text)
    if default is None:
        return value
    number = type(value) in (int, float) and math.isfinite(value)
    if isinstance(default, float) and number:
        return float(value)
    kind = list if isinstance(default, tuple) else type(default)
    if type(value) is kind and kind is not float:
        return value
    expected = {int: "a whole number", float: "a finite number", list: "a list"}.get(kind, "a JSON object")
    raise InputError(f"{where} must be {expected}, not {text!r}.")


def _literal(text: str) -> Any:
    try:
        return None if text == "None" else json.loads(text)
    except (ValueError, RecursionError):
        return text
