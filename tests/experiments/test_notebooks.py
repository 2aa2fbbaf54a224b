import pytest

from graphalloc import InputError
from graphalloc.experiments.context import NOTEBOOKS
from graphalloc.experiments.notebooks import PROFILES, Notebook, find_notebooks

CELLS = {
    "parameters": "n = 1\nrate = 0.5\nflag = True\nname = 'a'\nsizes = [1]\nlog = None",
    "profiles": "PROFILES = {'full': {'n': 20, 'rate': 0.1}}",
}
EXAMPLE = Notebook(
    "example",
    NOTEBOOKS,
    [{"cell_type": "code", "source": source, "metadata": {"tags": [tag]}} for tag, source in CELLS.items()],
)


def test_overrides_beat_the_profile_and_take_their_default_s_type():
    given = {"rate": "2", "flag": "False", "name": "007", "sizes": "3, 4", "log": "a b.txt"}
    expected = {"n": 20, "rate": 2.0, "flag": False, "name": "007", "sizes": [3, 4], "log": "a b.txt"}
    assert EXAMPLE.parameters("full", given) == expected


@pytest.mark.parametrize(
    ("name", "text"), [("n", "1.5"), ("rate", "NaN"), ("flag", "maybe"), ("sizes", "1,x")]
)
def test_an_override_of_the_wrong_type_is_refused(name, text):
    with pytest.raises(InputError, match=f"Parameter {name} of example must be"):
        EXAMPLE.parameters("quick", {name: text})


def test_timed_notebooks_wait_for_an_idle_machine_only_in_the_full_profile():
    timed, summary, other = find_notebooks(NOTEBOOKS, ["stream/07", "stream/09", "stream/10"])
    assert timed.runs_last("full") and not timed.runs_last("quick")
    assert summary.runs_last("quick") and not other.runs_last("full")


def test_a_name_that_matches_nothing_lists_the_notebooks():
    with pytest.raises(InputError, match="contains 'nothing'. The notebooks: 00_start_here, stream/"):
        find_notebooks(NOTEBOOKS, ["nothing"])


@pytest.mark.parametrize("notebook", find_notebooks(NOTEBOOKS), ids=lambda notebook: notebook.name)
def test_source_notebooks_keep_their_shape(notebook):
    assert "".join(notebook.cells[0]["source"]).startswith("# ")
    assert sum("parameters" in cell["metadata"].get("tags", []) for cell in notebook.cells) == 1
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert f'Report("{notebook.name}")' in notebook.source()
    assert notebook.title().endswith("?") and "report.findings(" in notebook.source()
    assert all(notebook.parameters(profile, {}).keys() == notebook.defaults().keys() for profile in PROFILES)
