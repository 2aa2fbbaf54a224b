"""The rules of docs/architecture.md."""

import ast
import importlib
import json
import subprocess
import sys
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "lib" / "graphalloc"
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
NOTEBOOK_FILES = [
    path
    for path in sorted(ROOT.glob("notebooks/**/*"))
    if path.suffix in (".py", ".ipynb") and ".ipynb_checkpoints" not in path.parts
]
HEAVY = {"torch", "dgl", "dask", "distributed", "IPython", "papermill"}

# What each folder may import, besides itself, `io` and the package's top-level modules.
MAY_IMPORT = {
    "": "cli",
    "cli": "experiments jobs jobs.advice jobs.formats jobs.models jobs.site jobs.slurm "
    "stream stream.flink stream.formats stream.views",
    "experiments": "",
    "io": "",
    "jobs": "jobs.advice jobs.formats jobs.history jobs.models",
    "jobs.advice": "jobs jobs.history jobs.models jobs.slurm",
    "jobs.formats": "jobs jobs.slurm",
    "jobs.history": "jobs",
    "jobs.hpcgcn": "jobs jobs.models",
    "jobs.models": "jobs.history jobs.hpcgcn",
    "jobs.site": "jobs jobs.formats jobs.history jobs.slurm",
    "jobs.slurm": "",
    "stream": "stream.formats stream.learning stream.placers stream.views stream.workloads",
    "stream.flink": "stream stream.formats",
    "stream.formats": "stream",
    "stream.learning": "stream stream.placers stream.workloads",
    "stream.placers": "stream",
    "stream.views": "stream",
    "stream.workloads": "stream stream.formats",
}
PUBLIC = {
    "graphalloc",
    "graphalloc.experiments",
    "graphalloc.jobs",
    *(f"graphalloc.jobs.{name}" for name in ("hpcgcn", "site")),
    "graphalloc.stream",
    *(f"graphalloc.stream.{name}" for name in ("flink", "formats", "learning", "workloads")),
}


def imported_names(tree):
    """Every dotted name that is imported, in functions too, unless only for a type checker."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from imported_names(node)


def module_of(name):
    return name if name in FILES or not name.startswith("graphalloc.") else name.rpartition(".")[0]


def folder_of(module):
    return ".".join(FILES[module].relative_to(PACKAGE).parent.parts[:2])


IMPORTS = {
    module: set(map(module_of, imported_names(ast.parse(path.read_text())))) for module, path in FILES.items()
}


def importers(*libraries):
    return {module for module, names in IMPORTS.items() if any(n.split(".")[0] in libraries for n in names)}


def test_imports_have_no_circle():
    order = TopologicalSorter({module: names & FILES.keys() for module, names in IMPORTS.items()})
    assert set(order.static_order()) == set(FILES)


def test_each_folder_imports_only_what_it_may():
    found = defaultdict(set)
    for module, names in IMPORTS.items():
        found[folder_of(module)] |= {folder_of(name) for name in names & FILES.keys()} - {folder_of(module)}
    assert found.keys() == MAY_IMPORT.keys()
    assert {
        folder: used - {"", "io"} - set(MAY_IMPORT[folder].split()) for folder, used in found.items()
    } == {folder: set() for folder in found}


def test_one_module_imports_each_of_dgl_and_safetensors():
    assert importers("dgl") == {"graphalloc.jobs.models.clustergcn"}
    assert importers("safetensors") == {"graphalloc.io.stored"}


def test_nothing_is_pickled_but_on_its_way_to_dask():
    assert importers("pickle", "joblib", "cloudpickle") == {"graphalloc.experiments.stages"}


def test_the_public_names_load_nothing_that_the_light_install_lacks():
    script = (
        "import sys; from graphalloc.stream import *; from graphalloc.jobs import *;"
        f"from graphalloc.stream.flink import *; print(sorted({HEAVY} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_full_install_has_all_that_the_light_one_has():
    light, full = (tomllib.loads((f / "pyproject.toml").read_text())["project"] for f in (ROOT / "lib", ROOT))
    assert set(light["dependencies"]) < set(full["dependencies"])


@pytest.mark.parametrize("path", NOTEBOOK_FILES, ids=lambda path: path.name)
def test_notebooks_import_public_names_only(path):
    source = path.read_text()
    if path.suffix == ".ipynb":
        cells = json.loads(source)["cells"]
        source = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for name in set(imported_names(ast.parse(source))) - PUBLIC:
        package, _, member = name.rpartition(".")
        if name.startswith("graphalloc"):
            assert package in PUBLIC and member in importlib.import_module(package).__all__, name
