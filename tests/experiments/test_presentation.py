import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from graphalloc import DataWarning, InputError
from graphalloc import experiments as ex
from graphalloc.experiments import front_page, prose
from graphalloc.experiments.tables import ShownTable


def test_a_column_has_one_format_and_no_negative_zero():
    frame = pd.DataFrame(
        {"gain": [12.34, -0.001, -25.0], "share": [0.5, np.nan, 0.031], "n": [1, 20, 30_000]}
    )
    rows = ShownTable(frame, {"share": "{:.0%}"}).markdown().splitlines()[2:]
    assert rows == ["| 12.3 | 50% | 1 |", "| 0.0 |  | 20 |", "| −25.0 | 3% | 30,000 |"]


def test_counts_and_intervals_read_as_words():
    assert (ex.counted(1, "device"), ex.counted(1200, "device")) == ("1 device", "1,200 devices")
    assert ex.with_interval(-5, -11, -0.2, "{:.0f}") == "−5 (−11 to 0)"


def test_users_text_stays_text_in_each_kind_of_table():
    table = ShownTable(pd.DataFrame({"name": [r"<b>\input{x}|$_"]}), {})
    assert "&lt;b&gt;" in table.html()
    assert r"\textless{}b\textgreater{}\textbackslash{}input\{x\}\textbar{}\$\_ \\" in table.latex()
    assert table.markdown().endswith(r"| &lt;b&gt;\\input{x}\|\$\_ |")


def test_equations_become_mathml_and_links_lead_to_pages():
    html = prose.authored("It is $a_i * b_j * c$ in [one](../jobs/1.ipynb), not `$HOME/$USER`.\n\n$$x\n+ y$$")
    assert html.count("<math") == 2 and "<em>" not in html and "<li>" not in html
    assert 'href="../../jobs/1/index.html"' in html and "$HOME/$USER" in html


def test_a_table_from_another_profile_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHALLOC_RESULTS", str(tmp_path))
    folder = tmp_path / "interactive" / "a"
    folder.mkdir(parents=True)
    (folder / "scores.csv").write_text("x\n1\n")
    (folder / "run.json").write_text(json.dumps({"profile": "smoke"}))
    with pytest.warns(DataWarning, match="another run, of the smoke profile"):
        assert ex.load_table("a", "scores").x.tolist() == [1]


def test_a_relative_path_works_from_the_root_and_a_miss_says_where_it_was_sought(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ex.input_file("notebooks/00_start_here.ipynb").is_file()
    with pytest.raises(InputError, match=f"Looked for {tmp_path}/absent and /.*/absent"):
        ex.input_file("absent")


def test_a_method_keeps_its_colour_and_no_two_names_share_one():
    colours = ex.palette(["x", "metis", "auto", "y", "coarsen+metis"])
    assert colours["auto"] == ex.color("auto")
    assert len(set(colours.values())) == 5


def test_an_interval_is_one_cell_on_the_page_and_three_numbers_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHALLOC_RESULTS", str(tmp_path))
    rows = [("a", "small", -18, -20, -15), ("a", "large", 15, 8, 20), ("b", "small", 1, np.nan, np.nan)]
    frame = pd.DataFrame(rows, columns=["method", "setting", "gain", "low", "high"])
    shown = ShownTable(frame, {"gain": "{:.0f}%"}, across="setting")
    assert shown.headings == ["method", "small", "large"]
    assert shown.rows == [("a", "−18% (−20% to −15%)", "15% (8% to 20%)"), ("b", "1%", "")]
    report = ex.Report("example")
    report.table("gains", frame, formats={"gain": "{:.0f}%"}, across="setting")
    pd.testing.assert_frame_equal(pd.read_csv(report.folder / "gains.csv"), frame)


def test_a_wide_table_goes_on_below_in_latex_and_repeats_its_labels():
    frame = pd.DataFrame({"method": ["metis"]} | {f"column{i}": [1e9 + i] for i in range(12)})
    latex = ShownTable(frame, {}).latex()
    assert latex.count(r"\begin{tabular}") == latex.count("metis") > 1
    assert all(latex.count(f"{1e9 + i:,.0f}") == 1 for i in range(12))


def test_control_characters_reach_no_kind_of_table():
    table = ShownTable(pd.DataFrame({"a\x1b[2J": ["b\x1b]0;c\x07\x9b\u202e"]}), {})
    assert "".join([table.html(), table.latex(), table.markdown()]).replace("\n", "").isprintable()


def test_a_verdict_needs_an_interval_clear_of_zero():
    found = ex.verdict([1, -1, -2, np.nan], [2, 1, -1, np.nan])
    assert found.tolist() == ["ahead", "level", "behind", "too few cases"]


def test_a_pdf_has_no_type_3_font(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHALLOC_RESULTS", str(tmp_path))
    report = ex.Report("example")
    figure, ax = plt.subplots()
    ax.set_title("$x^2$ and text")
    report.figure("figure", figure)
    pdf = (report.folder / "figure.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_a_png_keeps_every_shade_of_a_colour_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHALLOC_RESULTS", str(tmp_path))
    report = ex.Report("example")
    figure, ax = plt.subplots()
    figure.colorbar(ax.imshow([[0, 1]], cmap="viridis"))
    report.figure("figure", figure)
    pixels = np.round(255 * plt.imread(report.folder / "figure.png")).reshape(-1, 4)
    shades = plt.get_cmap("viridis")(np.arange(256))
    assert len(set(map(tuple, np.round(255 * shades))) - set(map(tuple, pixels))) < 10


def test_a_term_is_explained_as_the_notebook_s_study_uses_it():
    headings = {"": "Both studies"} | front_page.plan()["glossaries"]
    tables = [f"### {heading}\n| **edge** | `of` {study or 'both'} |" for study, heading in headings.items()]
    glossaries = front_page.glossaries("\n".join(["## Glossary", *tables]))
    for notebook, meaning in ("stream/a", "of stream"), ("jobs/a", "of jobs"), ("a", "of both"):
        assert front_page.terms(glossaries, notebook, "Two Edges") == {"edge": meaning}
    assert front_page.terms(glossaries, "a", "A hedge") == {}
