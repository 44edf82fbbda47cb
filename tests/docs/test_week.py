"""The commands of docs/week.md, as they stand there, from a wheel that is installed outside the checkout."""

import csv
import json
import os
import re
import shlex
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
import yaml

from cytoray.methods import METHODS
from doc_helpers import named_files, shell_lines
from helpers import ROOT, SMALL_ENCODER, TINY
from slide_helpers import glass, with_cells, write_lab, write_slide

pytestmark = pytest.mark.slow
PAGE = ROOT / "docs/week.md"
SMALL = {"encoder.yaml": SMALL_ENCODER, "detector.yaml": TINY}
RAY_LOG = re.compile(r"pid=\d|Traceback|Warning|\b(INFO|WARNING|ERROR)\b|\x1b\[")


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def install(source, folder):
    """It borrows this environment's libraries. A path in a .pth file brings no other .pth file, and so no checkout."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    options = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-cache-dir"
    pip("--python", folder / "bin/python", "install", *options, source)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return variables | {"PATH": f"{folder}/bin{os.pathsep}{os.environ['PATH']}"}


def write_folder(folder):
    write_lab(folder / "slides")
    for number in range(2):
        pixels = with_cells(glass(700, 500, number), [(100, 100), (300, 380), (600, 150)])
        dark = with_cells(pixels, [(330 + 90 * number, 200)], cytoplasm=(200, 90, 90), nucleus=(0, 0, 0))
        write_slide(folder / f"new-slides/new{'x' * number}.tif", dark, compression="jpeg")
    for name, text in named_files(PAGE).items():
        (folder / name).write_text(yaml.safe_dump(SMALL[name] | yaml.safe_load(text), sort_keys=False))


def review(folder):
    """In the reader's place. The page's own saving is tested in a browser, in tests/reports."""
    rows = list(csv.DictReader((folder / "screened/uncertain.csv").read_text().splitlines()))
    first = {row["slide"]: row for row in reversed(rows)}
    with (folder / "reviewed.csv").open("w") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(row | {"label": "LSIL"} for row in first.values())


def test_the_wheel_holds_the_whole_package_the_search_spaces_and_the_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        metadata = message_from_bytes(archive.read(next(name for name in names if name.endswith("/METADATA"))))
    source = (file for file in (ROOT / "platform/cytoray").rglob("*.*") if file.suffix != ".pyc")
    expected = {str(file.relative_to(ROOT / "platform")) for file in source}
    expected |= {f"cytoray/search_spaces/{file.name}" for file in (ROOT / "search_spaces").iterdir()}
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert metadata["License-Expression"] == "Apache-2.0"
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_an_install_from_a_git_url_has_the_command_and_the_search_spaces(tmp_path):
    """pip clones the last commit, so a file that was never added is missed here."""
    variables = install(f"git+{ROOT.as_uri()}", tmp_path / "venv")

    def run(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    assert set(METHODS) < set(re.findall(r"^  (\S+)", run("cytoray", "--help"), re.MULTILINE))
    script = "from cytoray.tuning import space; print(space.read_space('pgcc_thresholds').method, space.__file__)"
    assert run("python", "-c", script).startswith(f"pgcc {tmp_path}/venv/")


def test_the_week_runs_as_it_is_written(wheel, tmp_path):
    """Ray starts once, for the search: jobs this small run in the command's own process."""
    variables = install(wheel, tmp_path / "venv") | {"CYTORAY_HOME": str(tmp_path / "home")}
    write_folder(folder := tmp_path / "lab")

    def run(line):
        done = subprocess.run(shlex.split(line), cwd=folder, env=variables, capture_output=True, text=True, timeout=400)
        print(f"$ {line}\n{done.stderr}{done.stdout}")
        assert done.returncode == 0
        assert not RAY_LOG.search(done.stderr + done.stdout)
        return done.stdout

    assert run("python -c 'import cytoray; print(cytoray.__file__)'").startswith(str(tmp_path / "venv"))
    printed = {}
    for line in shell_lines(PAGE):
        if "reviewed.csv" in line:
            review(folder)
        printed[line.split()[1]] = run(line)

    def metrics(out):
        return json.loads((folder / out / "metrics.json").read_text())

    listed = re.findall(r"^models:/(\S+)", printed["models"], re.MULTILINE)
    assert listed == ["dasimclr/1", "pgcc/3", "pgcc/2", "pgcc/1"]
    assert "models:/pgcc/2, site=" in printed["evaluate"]
    assert "is inadequate: About" in printed["screen"]
    for file in re.findall(r"`(\w+/[\w.]+)`", PAGE.read_text()):
        assert (folder / file).stat().st_size
    assert metrics("tuned/winner")["stages"][0]["key"] == metrics("trained")["stages"][0]["key"]
    assert metrics("compared")["against"]["test"]["cells"] == metrics("trained")["test"]["cells"]
    assert "--add gives training 2 labelled cells." in metrics("retrained")["notes"]
    assert metrics("retrained")["test"]["cells"] == metrics("trained")["test"]["cells"]
