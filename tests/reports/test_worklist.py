"""The review page, in a real browser and opened from its folder."""

import csv
import dataclasses
import shutil

import numpy as np
import pytest

from cytoray import storage
from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.readers.reviewed import COLUMNS
from cytoray.data.tables import format_table
from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.reports import wording
from cytoray.reports.gallery import gallery_files
from cytoray.reports.worklist import page_files
from cytoray.slides.files import open_slide
from slide_helpers import around, glass, with_cells, write_slide

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP, FORMULA = "</script><img src=x onerror=alert(1)>", '=SUM(1,"2")'
CLASSES = ("NILM", FORMULA, MARKUP, *(f"kind {letter}" for letter in "abcdefgh"), "__proto__")
NAME = '=1+1, "é" <img src=x onerror=alert(2)>.tif'
CENTRES = [(100 + 150 * number, 200 + 60 * number) for number in range(6)]
BOXES = [around(*centre) for centre in CENTRES]


def write(folder, files):
    for name, content in files.items():
        storage.write_bytes(f"{folder}/{name}", content)


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    """The first slide's cards show the rows 1, 0, 2 (flagged), then 3 and 0 (uncertain), then 4."""
    root = tmp_path_factory.mktemp("screened")
    scores = np.linspace(0.9, 0.2, 6)
    found = Findings(CLASSES[:3], np.array(BOXES), np.array([1, 2, 1, 0, 1, 0]), scores, scores > 0.6, scores)
    clean, none = dataclasses.replace(found, flagged=np.zeros(6, bool)), np.array([], int)
    cases = [
        (NAME, found, np.array([3, 0]), np.array([4]), {"status": "screened", "grade": MARKUP, "counts": {MARKUP: 1}}),
        ("ungraded.tif", clean, none, none, {"status": "screened"}),
        ("sparse.tif", clean, none, none, {"status": "inadequate", "problem": f"Too few {MARKUP}"}),
    ]
    profiles = []
    for number, (name, findings, uncertain, hard, stated) in enumerate(cases):
        uri = str(write_slide(root / "scans" / name, with_cells(glass(1000, 700, number), CENTRES)))
        profiles.append(profile := SlideProfile(name, uri, f"slides/{number}", size=(1000, 700), mpp=0.5, **stated))
        with open_slide(uri) as slide:
            write(root / "out #1" / profile.folder, gallery_files(slide, profile, findings, uncertain, hard))
    profiles.append(SlideProfile("broken.svs", f"{root}/broken.svs", "slides/3", "unreadable", f"Damaged {MARKUP}"))
    write(root / "out #1", page_files(profiles, f"model {MARKUP}", CLASSES, True, [f"Note {MARKUP}"]))
    return root / "out #1", profiles


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, screened):
    """Any test fails at an error, at a dialog that markup has opened, and at a request for anything elsewhere."""
    folder, faults = screened[0], []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(f"{folder.as_uri()}/") or faults.append(sent.url))
        page.on("filechooser", lambda _: None)  # Listening only when the key is pressed would be too late at times.
        page.goto((folder / "index.html").as_uri())
        expect(page.locator(".card")).to_have_count(6)
        yield page
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def save(page, folder):
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def load(page, path):
    with page.expect_file_chooser() as chooser:
        press(page, "l")
    chooser.value.set_files(path)


def test_text_stays_text_and_no_doubtful_slide_looks_negative(page):
    for text in (wording.RESEARCH_USE, wording.SYNTHETIC, f"model {MARKUP}", f"Note {MARKUP}", NAME):
        expect(page.locator("body")).to_contain_text(text)
    expect(page.locator(".slide .badge")).to_have_text([MARKUP, "no grade", "⚠ inadequate", "⚠ unreadable"])
    expect(page.locator("#gallery h3")).to_contain_text([MARKUP, FORMULA, "Most uncertain", "false alarms"])
    expect(page.locator("#cell .scale")).to_have_text("50 µm")
    press(page, "h")
    expect(page.locator(".heat")).to_be_hidden()
    page.locator(".marker", has_text="0.62").click()
    expect(page.locator("#cell")).to_contain_text("at 400, 320 px")
    press(page, "ArrowUp")
    expect(page.locator("#cell")).to_contain_text("at 250, 260 px")

    press(page, "n")
    expect(page.locator("#gallery h3")).to_contain_text("under the operating point")
    press(page, "n")
    expect(page.locator("#heading .warning")).to_contain_text(f"cannot be called negative. Too few {MARKUP}")
    press(page, "n", "a", "ArrowDown")
    expect(page.locator("#heading .warning")).to_contain_text(f"has no result. Damaged {MARKUP}")
    expect(page.locator(".card, #profile table, img")).to_have_count(0)
    press(page, "/", *"sparse", "Enter")
    expect(page.locator(".slide:visible")).to_have_count(1)
    expect(page.locator("#heading h2")).to_contain_text("sparse.tif")
    expect(page.locator("#tally")).to_have_text("0 decisions")


def test_decisions_by_keyboard_survive_a_reload_and_become_annotations(page, screened, tmp_path):
    press(page, "a", "a", "5", "u", "x", "w", "ArrowRight", "3", "Delete", "n")
    expect(page.locator("#gallery .under")).to_be_visible()
    press(page, "0")
    page.reload()
    expect(page.locator("#tally")).to_have_text("5 decisions")

    saved = save(page, tmp_path)
    header, *rows = csv.reader(saved.read_text("utf-8-sig").splitlines())
    assert (saved.name, tuple(header)) == ("reviewed.csv", COLUMNS)
    assert not any(cell.startswith("=") for row in rows for cell in row)
    classes = format_table(
        ["class", "binary"], [(name, "abnormal" if n else "normal") for n, name in enumerate(CLASSES)]
    )
    (tmp_path / "classes.csv").write_bytes(classes)
    first, second = open_dataset(str(saved), Reading(hierarchy=str(tmp_path / "classes.csv"))).samples
    assert [first.uri, second.uri] == [profile.uri for profile in screened[1][:2]]
    assert {cell.box: cell.label for cell in first.cells} == {
        BOXES[1]: MARKUP,
        BOXES[0]: FORMULA,
        BOXES[3]: "__proto__",
    }
    assert [region.bounds for region in first.ignored] == [BOXES[2]]
    assert [(cell.box, cell.label) for cell in second.cells] == [(BOXES[0], "NILM")]

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("#tally")).to_have_text("0 decisions")
    load(page, saved)
    expect(page.locator("#tally")).to_have_text("5 decisions")
    assert save(page, tmp_path / "again").read_bytes() == saved.read_bytes()


def test_a_spreadsheets_table_loads_and_a_wrong_one_changes_nothing(page, screened, tmp_path):
    uri, table = screened[1][1].uri, tmp_path / "table.csv"
    rows = ["Slide;X0;Y0;X1;Y1;Label", f"{uri};76;176;124,0;224;nilm", f"{uri};1;2;3;4;", "other.svs;1;2;3;4;NILM"]
    table.write_text("\r\n".join([*rows, f"{uri};1;two;3;4;NILM"]))
    load(page, table)
    expect(page.locator("#message")).to_contain_text("table.csv was not loaded")
    expect(page.locator("#tally")).to_have_text("0 decisions")
    table.write_text("\r\n".join(rows))
    load(page, table)
    expect(page.locator("#message")).to_contain_text("Loaded 1 decision. Left out 1 row")
    press(page, "n")
    expect(page.locator(".card.decided")).to_contain_text("NILM")
    press(page, "u")
    expect(page.locator("#tally")).to_have_text("0 decisions")


def test_a_long_screening_loads_one_slide_and_has_its_own_decisions(page, screened):
    folder, profiles = screened
    press(page, "a")
    many = [dataclasses.replace(profiles[1], uri=f"/{number}.svs", folder="slides/no") for number in range(4999)]
    original = {name: (folder / name).read_bytes() for name in page_files([], "", [], False, [])}
    write(folder, page_files([profiles[0], *many], "another model", CLASSES, False, []))
    try:
        page.reload()
        expect(page.locator(".card")).to_have_count(6)
        expect(page.locator("#totals")).to_have_text("5,000 slides")
        expect(page.locator("#tally")).to_have_text("0 decisions")
        expect(page.locator(".warning:visible")).to_have_count(0)
    finally:
        write(folder, original)


def test_the_buttons_fit_a_small_laptop(page):
    page.set_viewport_size({"width": 1000, "height": 700})
    button = page.locator("#undo").bounding_box()
    assert button["x"] + button["width"] <= 1000
