"""The report's front page, as HTML and as Markdown. `notebooks/front_page.toml` says what it shows."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphalloc.experiments.context import NOTEBOOKS, current_run
from graphalloc.experiments.notebooks import find_notebooks
from graphalloc.experiments.prose import links_in_report
from graphalloc.experiments.tables import ShownTable
from graphalloc.files import parse_json
from graphalloc.spreadsheets import read_written_csv
from graphalloc_core.io.files import read_text


def plan() -> dict[str, Any]:
    file = NOTEBOOKS / "front_page.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}


def grouped(names: Iterable[str]) -> dict[str, list[str]]:
    """Notebooks under the first heading that has a start of their name, or else under "Other"."""
    starts = plan().get("groups", {})
    groups: dict[str, list[str]] = {heading: [] for heading in [*starts, "Other"]}
    for name in names:
        groups[next((h for h in starts if name.startswith(tuple(starts[h]))), "Other")].append(name)
    return {heading: members for heading, members in groups.items() if members}


def glossaries(concepts: str) -> dict[str, dict[str, str]]:
    """Each term's meaning, by the folder of the study that uses it so. Under "" are the terms of both."""
    tables = {}
    for part in concepts.partition("## Glossary")[2].replace("`", "").split("### "):
        tables[part.partition("\n")[0]] = dict(re.findall(r"(?m)^\| \*\*(.+?)\*\* \| (.+) \|$", part))
    both = tables.get("Both studies", {})
    own = plan().get("glossaries", {})
    return {"": both} | {study: both | tables.get(heading, {}) for study, heading in own.items()}


def terms(glossaries: dict[str, dict[str, str]], notebook: str, text: str) -> dict[str, str]:
    """The meanings of the terms in a text, as the notebook's study uses them."""
    known = glossaries.get(notebook.partition("/")[0], glossaries[""])
    return {term: known[term] for term in known if re.search(rf"(?i)\b{re.escape(term)}s?(?!\w)", text)}


def guide() -> str:
    """List the notebooks, for one in the top folder.

    Returns:
        Markdown that links each notebook by its question.
    """
    titles = {
        notebook.name: notebook.title() for notebook in find_notebooks(NOTEBOOKS) if "/" in notebook.name
    }
    text = "\n\n".join(
        f"**{heading}**\n\n" + "\n".join(f"- [{titles[name]}]({name}.ipynb)" for name in names)
        for heading, names in grouped(titles).items()
    )
    return links_in_report(text) if current_run().staging else text


def benchmarks(folder: Path) -> list[dict[str, Any]]:
    """Each stored benchmark's name, record and table."""
    return [
        {
            "name": record.stem,
            "record": parse_json(read_text(record), record),
            "table": ShownTable(read_written_csv(record.with_suffix(".csv")), {}),
        }
        for record in sorted(folder.glob("*.json"))
        if record.with_suffix(".csv").exists()
    ]
