"""The rules of docs/architecture.md."""

import ast
import importlib
import json
import runpy
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__"): path
    for folder in ("lib", "tools")
    for path in sorted((ROOT / folder).rglob("*.py"))
}
NOTEBOOK_FILES = [
    path
    for path in sorted(ROOT.glob("notebooks/**/*"))
    if path.suffix in (".py", ".ipynb") and ".ipynb_checkpoints" not in path.parts
]
HEAVY = {"torch", "dgl", "dask", "distributed", "IPython", "papermill"}

# A module imports only from its own layer and earlier ones. It is in the layer of its longest listed prefix.
LAYERS = [
    "graphalloc_core",
    "graphalloc_core.io",
    "graphalloc_core.simulator",
    "graphalloc_core.coarsening",
    "graphalloc_core.logs",
    "graphalloc_core.clustergcn",
    "graphalloc",
    "graphalloc.stream.constraints",
    "graphalloc.stream.fields",
    "graphalloc.stream.flink.profiles",
    "graphalloc.stream.formats",
    "graphalloc.stream.workloads",
    "graphalloc.stream.views",
    "graphalloc.stream.placers",
    "graphalloc.stream.learning",
    "graphalloc.stream",
    "graphalloc.stream.flink",
    "graphalloc.jobs.formats",
    "graphalloc.jobs.log",
    "graphalloc.jobs.hpcgcn",
    "graphalloc.jobs.slurm",
    "graphalloc.jobs.history",
    "graphalloc.jobs.models",
    "graphalloc.jobs.advice",
    "graphalloc.jobs",
    "graphalloc.jobs.site",
    "graphalloc.experiments",
    "graphalloc.cli",
    "graphalloc.__main__",
]
PUBLIC = set(runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))["PACKAGES"])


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
    return name if name in FILES or not name.startswith("graphalloc") else name.rpartition(".")[0]


def layer_of(module):
    return LAYERS.index(max((layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")), key=len))


IMPORTS = {
    module: set(map(module_of, imported_names(ast.parse(path.read_text())))) for module, path in FILES.items()
}


def importers(*libraries):
    return {module for module, names in IMPORTS.items() if any(n.split(".")[0] in libraries for n in names)}


def test_imports_have_no_circle():
    order = TopologicalSorter({module: names & FILES.keys() for module, names in IMPORTS.items()})
    assert set(order.static_order()) == set(FILES)


def test_no_module_imports_from_a_later_layer():
    pairs = [(module, name) for module, names in IMPORTS.items() for name in names & FILES.keys()]
    assert [(module, name) for module, name in pairs if layer_of(name) > layer_of(module)] == []


def test_the_core_s_tests_need_no_tools():
    files = [ROOT / "tests" / "conftest.py", *(ROOT / "tests" / "core").rglob("*.py")]
    names = {name for file in files for name in imported_names(ast.parse(file.read_text()))}
    assert [name for name in names if name.split(".")[0] == "graphalloc"] == []


def test_one_module_imports_safetensors():
    assert importers("safetensors") == {"graphalloc_core.io.stored"}


def test_nothing_is_pickled_but_for_dask_and_the_private_cache():
    assert importers("pickle", "joblib", "cloudpickle") == {
        f"graphalloc.experiments.{name}" for name in ("cache", "stages")
    }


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
