"""Runs the manual's examples as they stand on its pages, in this process, with small data and small recipes."""

import contextlib
import json
import os
import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

import cytoray
from buckets import bucket
from cytoray import storage
from cytoray.cli.app import main
from cytoray.cluster.connection import connected
from cytoray.data import synthetic
from cytoray.methods import METHODS
from cytoray.workflows import checks, diagnosis, fitting, inputs, preparation, slide_runs
from doc_helpers import PAGES, lines_of, shell_lines, tokens
from helpers import ROOT
from manual_helpers import INPUTS, TRIALS, shrink

pytestmark = pytest.mark.slow

PAGES_WITH_THEIR_OWN_TEST = {"week.md": "docs/test_week.py", "adding-a-method.md": "methods/test_adding_a_method.py"}
NOT_RUN_HERE = {
    r"make test$|source \.venv/bin/activate$": "the suite itself, and its environment",
    r"make demo$": "takes minutes; cluster/test_isolated.py runs its job",
    r"make (head|stop)$|ray job submit |export (RAY_ADDRESS|\$\(grep RAY_AUTH)": (
        "needs a head; cluster/test_isolated.py and cluster/test_two_nodes.py submit jobs"
    ),
    r"kubectl ": "needs Kubernetes; test_infra.py checks the files",
    r"make benchmark$|python benchmarks/": "takes minutes to hours, and mostly the public data",
    r"mlflow models serve |printf .*\| *$|curl http://127.0.0.1:5001/|export MLFLOW_TRACKING_URI=": (
        "a server; workflows/test_training.py starts and asks it"
    ),
    r"cytoray ui$": "serves until it is interrupted; browsing.py starts the same server",
}
OURS = re.compile(r"(\w+=\S+ )*(cytoray |jobs/\w+\.py )|export HF_")

TRAINED = r"Model: +models:/[\w-]+/\d+\.", "report.html metrics.json recipe.yaml"
PRINTS_AND_WRITES = {
    **dict.fromkeys(METHODS, TRAINED),
    "ablate": (r"Table: ", "ablation.md ablation.json"),
    "compare": (r"\nbinary +[1-9]", ""),
    "doctor": (r"\A(ok .*\n){6}\Z", ""),
    "evaluate": (r"AP50|HSIL\+", "report.html metrics.json"),
    "export": (r"differ by at most", "model.onnx model.json"),
    "inspect": (r"14 images(.|\n)*No problems found", ""),
    "predict": (r" of 1 images", "predictions.csv images.csv"),
    "prepare": (r"Images: 12 cut", "cytoray.json"),
    "review": (r"of [1-9]\d* labels are suspect", "review.html review.csv cells.csv"),
    "screen": (r"Slides: +12 (screened|inadequate)\n", "worklist.csv index.html uncertain.csv hard-negatives.csv"),
    "stages": (r"(Stored|Would be removed): [1-9]", ""),
    "tune": (rf"Winner: +trial \d of {TRIALS}", "report.html recipe.yaml campaign.json trials.csv winner/metrics.json"),
    "weights": (rf"\A(.*B  .*\n){{{2 * len(METHODS)}}}Downloads", ""),
}
AFTER_PYTHON = {
    "data.md": lambda names: len(list(Path("smears/images").iterdir())) == 300,
    "models.md": lambda names: set(names["rows"]["image"]) == {0} and {"label", "score", "x0"} < set(names["rows"]),
    "python.md": lambda names: len(names["tuned"].trials) == TRIALS and len(names["screened"].slides) == 12,
}


def is_left_out(line):
    return any(re.match(pattern, line) for pattern in NOT_RUN_HERE)


def examples(page):
    """Each line of shell and each block of Python that is to be run, with its language, in the page's order."""
    if page.name in PAGES_WITH_THEIR_OWN_TEST:
        return
    for block in (token for token in tokens(page) if token.type == "fence"):
        if block.info == "sh":
            yield from (("sh", line) for line in lines_of(block.content) if not is_left_out(line))
        elif block.info not in ("csv", "text", "yaml"):
            yield block.info, block.content


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """One without a cluster, on which a detector has been trained."""
    home = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        shrink(patch)
        os.environ["CYTORAY_HOME"] = str(home / "cytoray")
        # Ray is started once for all who ask for it. Small jobs must not see it, or each would start a worker.
        for module in (fitting, inputs, preparation, slide_runs):
            patch.setattr(module, "cluster_exists", lambda: False)
        # A process for each group of checks would have the recipes at full size, and a Ray of its own.
        patch.setattr(diagnosis, "run_bounded", lambda name, asked: list(checks.run_group(checks.GROUPS[name], asked)))
        cytoray.train("pgcc", INPUTS["data"](home / "data"), quiet=True)
        with connected():
            yield home


@pytest.fixture
def shell(machine, tmp_path, monkeypatch, capsys):
    """Runs a line in an empty folder, checks what it prints and writes, and returns the former."""

    def run(line):
        words = shlex.split(line.removeprefix("export "))
        with contextlib.nullcontext() if line.startswith("export ") else mock.patch.dict(os.environ):
            while words and "=" in words[0]:
                os.environ.update([words.pop(0).split("=", 1)])
            if not words:
                return ""
            with mock.patch.object(sys, "argv", words), pytest.raises(SystemExit) as ended:
                main() if words[0] == "cytoray" else run_job(ROOT / words[0])
        printed, progress = capsys.readouterr()
        shown = f"$ {line}\n{progress}{printed}"
        assert ended.value.code == 0 and "Traceback" not in shown, shown
        says, files = PRINTS_AND_WRITES[words[1] if words[0] == "cytoray" else Path(words[0]).stem.replace("_", "-")]
        assert re.search(says, printed), shown
        promised = re.findall(r"^[A-Z][\w ]+: +((?:/|s3://)\S+)", printed, re.MULTILINE)
        if "--out" in words:
            promised += [f"{words[words.index('--out') + 1].rstrip('/')}/{file}" for file in files.split()]
        assert not [uri for uri in promised if not storage.exists(uri)], shown
        return shown

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with mock.patch.dict(os.environ, HOME=str(machine)):
        yield run


def run_job(script):
    assert os.access(script, os.X_OK)
    runpy.run_path(str(script), run_name="__main__")


def write_inputs(code):
    for name in {word.rstrip("/") for word in re.findall(r"[\w./-]+", code)} & set(INPUTS):
        INPUTS[name](Path(name).absolute())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_is_run_or_has_a_reason(page):
    assert not [
        code
        for language, code in examples(page)
        if not (language == "python" or (language == "sh" and OURS.match(code)))
    ]


def test_every_reason_is_still_needed_and_names_tests_that_exist():
    lines = [line for page in PAGES for line in shell_lines(page)]
    assert not [pattern for pattern in NOT_RUN_HERE if not any(re.match(pattern, line) for line in lines)]
    named = re.findall(r"[\w/]+\.py", " ".join([*NOT_RUN_HERE.values(), *PAGES_WITH_THEIR_OWN_TEST.values()]))
    assert not [file for file in named if not (ROOT / "tests" / file).exists()]


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_page_runs_as_it_is_written(page, shell, monkeypatch):
    all_code = "\n".join(code for _, code in examples(page))
    write_inputs(all_code)
    if page.name == "classifiers.md":  # It compares models that the reader has from earlier.
        shell("cytoray lcc --data cells/")
        shell("cytoray ets --data cells/")
    if page.name == "data.md":
        monkeypatch.setattr(synthetic, "Smears", partial(synthetic.Smears, width=96, height=96))
    with bucket("lab", monkeypatch) if "s3://lab/" in all_code else contextlib.nullcontext():
        for language, code in examples(page):
            if language == "sh":
                shell(code)
            else:
                exec(compile(code, f"an example in {page.name}", "exec"), names := {})
                assert AFTER_PYTHON[page.name](names)


def test_an_ablation_runs_on_a_ray_worker(shell):
    line = next(code for _, code in examples(ROOT / "docs/results.md") if "--row A" in code)
    write_inputs(line)
    # With a storage and a name of its own, it finds no stage and no row finished.
    shown = shell(f"{line} --workers 1 --storage unused --name on-a-worker --out out")
    assert shown.count("Waiting for 1 worker") == 2
    full, without = json.loads(Path("out/ablation.json").read_text())["rows"]
    assert (full["name"], full["reused"], without["name"], without["reused"]) == ("H", [], "A", [])
    assert without["difference"]["ap50_any"]["second"] == full["test"]["ap50_any"]
