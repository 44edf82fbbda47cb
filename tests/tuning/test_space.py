import pytest

from cytoray.errors import UserError
from cytoray.methods import get_method
from cytoray.recipes import plain_settings
from cytoray.tuning.space import Budget, read_space
from helpers import ROOT

CLEAN = """method: pgcc
objective: [ap, false_per_image]
budget: {trials: 5, time: 2h}
parameters:
  ccfs: {choice: [true, false]}
  correction.weight: {log: [1e-2, 3], when: {ccfs: true}}
  phase_two.steps: {integer: [10, 20]}
  balance: {weights: [alpha, beta, gamma]}
"""


def read(tmp_path, text):
    (tmp_path / "space.yaml").write_bytes(text.encode())
    return read_space(str(tmp_path / "space.yaml"))


def test_a_file_saved_on_windows_in_other_letter_case_is_the_same_space(tmp_path):
    space = read(tmp_path, CLEAN)
    assert (space.budget, space.objectives) == (Budget(5, 7200), ("ap", "false_per_image"))
    assert space.parameters[1].low == 0.01
    assert read(tmp_path, "\ufeff# A title\r\n\r\n" + CLEAN.upper().replace("\n", "\r\n\r\n")) == space


@pytest.mark.parametrize("file", sorted((ROOT / "search_spaces").glob("*.yaml")), ids=lambda file: file.stem)
def test_a_shipped_space_is_found_by_name_and_holds_the_papers_values(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = read_space(file.stem)
    assert space == read_space(str(file)) == read_space(f"search_spaces/{file.name}")
    paper = plain_settings(get_method(space.method).recipes["paper"])
    assert all(p.point(paper) for p in space.parameters if p.fields[0].startswith(("correction", "balance")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("correction.weight", "correction.wieght", "Did you mean correction.weight"),
        ("correction.weight", "weight", "Did you mean correction.weight"),
        ("[1e-2, 3]", "[3, 1]", "low below high"),
        ("[1e-2, 3]", "[0, 1]", "must start above 0"),
        ("[1e-2, 3]", "[0,1, 0,9]", "To list values, write choice"),
        ("[1e-2, 3]", "0.3", "a list of at least two"),
        ("correction.weight", "correction.threshold", "must be from 0 to 1, not 3"),
        ("integer: [10, 20]", "float: [10, 20]", "Write integer or log"),
        ("integer: [10, 20]", "integr: [10, 20]", "Did you mean integer"),
        ("phase_two.steps: {integer: [10, 20]}", "predict.views: {integer: [1, 4]}", "cannot be 3"),
        ("phase_two.steps: {integer: [10, 20]}", "joint: {float: [true, false]}", "not a number"),
        ("phase_two.steps: {integer: [10, 20]}", "phase_two.steps: [10, 20]", "with float or log"),
        ("phase_two.steps: {integer: [10, 20]}", "classes: {choice: [LSIL, HSIL]}", "same task"),
        ("phase_two.steps: {integer: [10, 20]}", "balance.beta: {float: [0, 1]}", "searched twice"),
        ("phase_two.steps", "ccfs", "line 7 repeats ccfs"),
        ("when: {ccfs", "when: {cfs", "Did you mean ccfs"),
        ("gamma", "gama", "Did you mean balance.gamma"),
        ("[ap, false_per_image]", "ap5", "Did you mean ap50"),
        ("[ap, false_per_image]", "false_per_image", r"Write \[score, false_per_image"),
        ("[ap, false_per_image]", "[ap, ar, ap50]", "one metric, or two"),
        ("2h", "2", "written like 90s"),
        ("trials: 5", "trials: 0", "whole number from 1"),
        ("budget", "budgit", "Did you mean budget"),
        ("pgcc", "pgc", "Did you mean pgcc"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(old, new, message, tmp_path):
    with pytest.raises(UserError, match=f"space.yaml.*{message}"):
        read(tmp_path, CLEAN.replace(old, new))


def test_a_missing_file_is_not_replaced_by_the_shipped_one_of_its_name():
    with pytest.raises(UserError, match="There is no file mine/pgcc_full"):
        read_space("mine/pgcc_full.yaml")
