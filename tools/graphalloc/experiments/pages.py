"""A report's pages: one for each executed notebook, the front page, and a copy of the manual."""

import json
import os
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import jinja2
import nbformat
from markupsafe import Markup
from nbconvert import HTMLExporter, TemplateExporter
from nbconvert.filters import Highlight2HTML

from graphalloc.experiments import front_page, prose
from graphalloc.experiments.context import NOTEBOOKS
from graphalloc.experiments.formatting import as_markdown
from graphalloc.experiments.notebooks import running_order
from graphalloc.experiments.ownership import EXECUTED, FAILED, PAGE, RECORD, write_owned
from graphalloc.experiments.report import ROLE_KEY

_MANUAL = NOTEBOOKS.parent / "docs"
_FOLDER = Path(__file__).parent / "templates"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=jinja2.select_autoescape(),
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"prose": prose.computed, "as_markdown": as_markdown}


@dataclass(frozen=True)
class _Page:
    """`outputs` are those of a `Report`, by their role. Each is what it says of itself, with its data."""

    name: str
    record: dict[str, Any]
    title: str
    question: Markup
    cells: Markup
    outputs: dict[str, list[dict[str, Any]]]

    def lines(self, role: str) -> list[str]:
        return [line for output in self.outputs.get(role, []) for line in output["lines"]]


def write_pages(out: Path, profile: str) -> None:
    """Render every finished notebook under `out`, the front page and the manual."""
    finished = [name.removesuffix(f"/{EXECUTED}") for name in _visible(out, EXECUTED)]
    names = [name for name in sorted(finished, key=running_order) if (out / name / RECORD).exists()]
    pages = {name: _read(out, name) for name in names}
    manual = {page.stem: page.read_text(encoding="utf-8") for page in sorted(_MANUAL.glob("*.md"))}
    front = front_page.plan() | {
        "profile": profile,
        "pages": pages,
        "groups": front_page.grouped(pages),
        "failed": {name.removesuffix(FAILED): name for name in _visible(out, f"*{FAILED}")},
        "benchmarks": front_page.benchmarks(out / "benchmarks"),
        "manual": manual,
        "terms_in": partial(front_page.terms, front_page.glossaries(manual.get("concepts", ""))),
    }
    wanted: dict[str, tuple[str, dict[str, Any]]] = {PAGE: ("index.html", {}), "README.md": ("README.md", {})}
    wanted |= {f"{name}/{PAGE}": ("page.html", {"page": page}) for name, page in pages.items()}
    for name, source in manual.items():
        wanted[f"manual/{name}.html"] = "manual.html", {"name": name, "text": prose.manual_page(source)}
    for name in ("LICENSE", "CITATION.cff"):
        if (NOTEBOOKS.parent / name).exists():
            write_owned(out, name, (NOTEBOOKS.parent / name).read_text(encoding="utf-8"))
    for name, (template, values) in wanted.items():
        text = _TEMPLATES.get_template(template).render(**front, **values, root="../" * name.count("/"))
        write_owned(out, name, _without_dead_links(text, out, name, set(wanted)) + "\n")


def _visible(folder: Path, pattern: str) -> list[str]:
    found = [*folder.glob(pattern), *folder.glob(f"[!.]*/{pattern}"), *folder.glob(f"[!.]*/[!.]*/{pattern}")]
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _without_dead_links(html: str, out: Path, name: str, pages: set[str]) -> str:
    """A link to the source, or to a notebook that was not run, stays as plain text."""

    def checked(link: re.Match[str]) -> str:
        to = urlsplit(link[1])
        target = os.path.normpath(Path(name).parent / unquote(to.path))
        inside = target in pages or (not target.startswith("..") and (out / target).exists())
        return link[0] if to.scheme or not to.path or inside else link[2]

    return re.sub(r'<a href="([^"]*)">(.*?)</a>', checked, html, flags=re.DOTALL)


def _read(out: Path, name: str) -> _Page:
    notebook = nbformat.read(out / name / EXECUTED, as_version=4)
    title, question = name, ""
    if notebook.cells and notebook.cells[0].cell_type == "markdown" and notebook.cells[0].source[:2] == "# ":
        title, _, question = notebook.cells.pop(0).source.removeprefix("# ").partition("\n")
    outputs: dict[str, list[dict[str, Any]]] = {}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if about := output.get("metadata", {}).get(ROLE_KEY):
            outputs.setdefault(about["role"], []).append({**about, "data": output.data})
    record = json.loads((out / name / RECORD).read_text(encoding="utf-8"))
    cells = Markup(_exporter().from_notebook_node(notebook)[0])
    return _Page(name, record, title, prose.authored(question), cells, outputs)


@cache
def _exporter() -> TemplateExporter:
    """nbconvert's `basic` template loads no script. Its own Markdown would leave equations to one."""
    # HTMLExporter itself would parse each finished page again, which takes most of its time.
    return TemplateExporter(
        config=HTMLExporter().default_config,
        template_name="basic",
        template_file="cells.html.j2",
        extra_template_paths=[str(_FOLDER)],
        filters={
            "markdown2html": prose.computed,
            "authored": prose.authored,
            "highlight_code": Highlight2HTML(pygments_lexer="python"),
        },
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        optimistic_validation=True,
    )
