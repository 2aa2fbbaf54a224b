import json
import os
import signal

SQUARES = (
    "report.table('squares', pd.DataFrame({'y': ex.sweep(square, [dict(x=x, trace=trace) for x in xs])}))"
)


def test_only_what_depends_on_a_change_runs_again(project):
    data = project.root / "data" / "numbers"
    data.mkdir(parents=True)
    (data / "xs").write_text("1 2")
    project.notebook("1_a", "", "xs = map(int, (ex.dataset('numbers') / 'xs').read_text().split())", SQUARES)
    project.notebook("2_b", "", "report.findings(f\"Sum {ex.load_table('1_a', 'squares').y.sum()}\")")
    assert f"Report: {project.out / 'index.html'}" in project.reproduce()
    assert "Sum 5" in (project.out / "index.html").read_text()

    project.probe.write_text(project.probe.read_text() + "\n# A comment.\ndef unrelated(): ...\n")
    assert project.reproduce().count("up to date") == 2

    (data / "xs").write_text("1 2 3")
    project.reproduce()
    assert [call[0] for call in project.calls()] == ["1", "2", "3"]
    assert "Sum 14" in (project.out / "index.html").read_text()

    project.probe.write_text(project.probe.read_text().replace("x * x", "x**2"))
    assert project.reproduce().count("up to date") == 1  # The table that 2_b reads is as it was.
    assert len(project.calls()) == 6


def test_a_result_is_not_stored_if_the_package_was_edited_while_it_was_computed(project):
    gate = project.root / "gate"
    gate.touch()
    project.notebook("a", "", f"ex.stage(square, x=3, trace=trace, gate={str(gate)!r})")
    with project.start() as runner:
        project.wait_for_calls(1)
        project.probe.write_text(project.probe.read_text().replace("x * x", "x**2"))
        gate.unlink()
        runner.communicate(timeout=600)
    assert runner.returncode == 0 and not list(project.out.rglob("*.stage"))


def test_a_failure_names_its_cell_and_the_other_notebooks_still_run(project):
    project.notebook("1_bad", "", "report.table('half', pd.DataFrame({'a': [1]}))", "1 / 0")
    project.notebook("2_good", "", "report.findings('Fine')")
    output = project.reproduce(status=1)
    assert "1_bad failed in cell 5:\n    1 / 0\n  ZeroDivisionError" in output
    assert not (project.out / "1_bad").exists()
    index = (project.out / "index.html").read_text()
    assert "The last run of 1_bad failed" in index and "Fine" in index


def test_a_kill_loses_only_the_running_stage(project):
    gate = project.root / "gate"
    gate.touch()
    slow = f"ex.stage(square, x=3, trace=trace, gate={str(gate)!r})"
    project.notebook("a", "xs = [1, 2]", SQUARES, slow)
    with project.start() as runner:
        project.wait_for_calls(3)
        runner.kill()
        os.kill(int(project.calls()[-1][1]), signal.SIGKILL)
    assert not (project.out / "a").exists()

    gate.unlink()
    project.reproduce()
    assert [(x, resumed) for x, _, resumed in project.calls()[2:]] == [("3", "False"), ("3", "True")]
    assert (project.out / "a" / "squares.csv").read_text() == "y\n1\n4\n"
    assert not list(project.out.glob(".partial*"))


def test_two_runs_at_once_do_the_work_once(project):
    project.notebook("a", "xs = [1, 2]", SQUARES)
    runs = [project.start(), project.start()]
    outputs = [run.communicate(timeout=600)[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert sum("up to date" in output for output in outputs) == 1
    assert len(project.calls()) == 2


def test_a_page_is_fit_to_share(project):
    (project.root / "mine.txt").write_text("<script>x</script>")
    project.notebook(
        "a",
        "log = None\nflag = True",
        "import warnings\nwarnings.warn('noise')\nname = ex.input_file(log).read_text()\nprint(log, flag)",
        "report.table('names', pd.DataFrame({'name': [name, '=A1']}), name)\nreport.notice(name)",
        "import matplotlib.pyplot as plt\nreport.figure('line', plt.figure(), name)",
        "report.findings(name)",
    )
    project.reproduce("-p", "log", project.root / "mine.txt", "-p", "flag", "false")
    folder = project.out / "a"
    page = (folder / "index.html").read_text()
    assert "mine.txt False" in page and "data:image/png;base64" in page
    assert page.index("The question?") < page.index("Answer") < page.index("<summary>Code")
    for text in (page, (project.out / "index.html").read_text()):
        assert "<script" not in text and "&lt;script&gt;" in text
        assert "UserWarning" not in text and str(project.root) not in text
    assert "'=A1" in (folder / "names.csv").read_text()
    record = json.loads((folder / "run.json").read_text())
    assert record["parameters"] == {"log": "mine.txt", "flag": False}
    assert len(record["inputs"][0]["sha256"]) == 64
    assert record["hardware"]["cores"] >= 1 and "pandas" in record["versions"]


def test_an_unknown_parameter_stops_the_run_before_it_starts(project):
    project.notebook("a", "seed = 0", SQUARES)
    output = project.reproduce("-p", "sed", 1, status=2)
    assert output == "error: Unknown parameter 'sed': no chosen notebook has it. Did you mean 'seed'?\n"
    assert not project.out.exists()


def test_editing_a_users_module_reruns_the_notebook_and_its_stages_on_workers(project):
    module = project.root / "notebooks" / "mine.py"
    module.write_text("def gain(x):\n    return x + 1\n")
    sweep = "ys = ex.sweep(twice, [{'x': 1}, {'x': 2}])\nreport.table('ys', pd.DataFrame({'y': ys}))"
    project.notebook("a", "", "import mine\ndef twice(x):\n    return 2 * mine.gain(x)", sweep)
    project.reproduce("--workers", 2)
    assert (project.out / "a" / "ys.csv").read_text() == "y\n4\n6\n"
    assert "up to date" in project.reproduce()
    module.write_text("def gain(x):\n    return x + 10\n")
    project.reproduce()
    assert (project.out / "a" / "ys.csv").read_text() == "y\n22\n24\n"


def test_each_run_of_a_sweep_keeps_its_own_output(project):
    project.notebook("a", "x = 0", "report.table('ys', pd.DataFrame({'y': [x * x]}))")
    project.reproduce("--sweep", "x", 2, 3, "--out", "swept")
    assert [(project.root / f"swept/x={x}/a/ys.csv").read_text() for x in (2, 3)] == ["y\n4\n", "y\n9\n"]


def test_a_notebook_refuses_an_input_that_its_own_outputs_would_replace(project):
    project.notebook(
        "a",
        "current = None",
        "current and ex.input_file(current)",
        "report.table('x', pd.DataFrame({'x': [1]}))",
    )
    project.reproduce()
    assert "would overwrite it" in project.reproduce("-p", "current", project.out / "a/x.csv", status=2)
    assert (project.out / "a/x.csv").read_text() == "x\n1\n"
