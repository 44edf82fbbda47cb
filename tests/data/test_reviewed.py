import shutil

import openpyxl
import pytest

from cytoray import storage
from cytoray.data.additions import open_additions
from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.manifest import is_manifest
from cytoray.data.readers.reviewed import COLUMNS
from cytoray.data.sources import SCREENING_INDEX
from cytoray.data.tables import format_table
from cytoray.errors import UserError
from slide_helpers import around, glass, with_cells, write_qupath, write_slide


@pytest.fixture
def slide(tmp_path):
    return write_slide(tmp_path / "lab" / "scans" / "a.tif", with_cells(glass(600, 300), [(100, 100)]), mpp=None)


def rows(slide, labels=("hsil", "", "ignore", "NILM")):
    return [[str(slide), 0.5, *around(100 * n, 100), label, "LSIL", 0.9, ""] for n, label in enumerate(labels, start=1)]


def table(path, rows, columns=COLUMNS):
    storage.write_bytes(str(path), format_table(columns, rows))
    return str(path)


def assert_read(dataset, slide):
    (sample,) = dataset.samples
    assert (sample.uri, sample.mpp, sample.coverage) == (str(slide), 0.5, "around")
    assert [(cell.box, cell.label) for cell in sample.cells] == [(around(100, 100), "HSIL"), (around(400, 100), "NILM")]
    assert [region.bounds for region in sample.ignored] == [around(300, 100)]


@pytest.mark.parametrize("format", [None, "reviewed"])
@pytest.mark.parametrize("name", ["reviewed (1).csv", "manifest.csv"])
def test_among_downloads_no_other_file_is_looked_at(tmp_path, slide, monkeypatch, format, name):
    table(tmp_path / "Downloads" / "others.csv", [["b.svs", "LSIL"]], ["slide", "label"])
    saved = table(tmp_path / "Downloads" / name, rows(slide))
    monkeypatch.delattr(storage, "list_files")
    assert not is_manifest(saved)
    assert_read(open_dataset(saved, Reading(format)), slide)


def test_a_workbook_is_read(tmp_path, slide):
    workbook = openpyxl.Workbook()
    for row in (COLUMNS, *rows(slide)):
        workbook.active.append(row)
    workbook.save(tmp_path / "uncertain.xlsx")
    assert_read(open_dataset(str(tmp_path / "uncertain.xlsx")), slide)


@pytest.mark.parametrize("former", ["/gone/a.tif", r"D:\scans\a.tif", "a.tif", "memory://bucket/scans/a.tif"])
def test_a_moved_slide_is_found_by_name(tmp_path, slide, former):
    assert_read(open_dataset(table(tmp_path / "lab" / "reviewed.csv", rows(former))), slide)
    with pytest.raises(UserError, match=r"not under .*Downloads.*a\.tif"):
        open_dataset(table(tmp_path / "Downloads" / "reviewed.csv", rows(former)))


@pytest.mark.parametrize("named", ["", "reviewed.csv"])
def test_a_data_folders_manifest_applies(tmp_path, slide, named):
    table(tmp_path / "lab" / "reviewed.csv", rows(slide))
    table(tmp_path / "lab" / "manifest.csv", [["a.tif", "P1", "north"]], ["slide", "patient", "site"])
    assert_read(dataset := open_dataset(str(tmp_path / "lab" / named)), slide)
    assert (dataset.samples[0].name, dataset.samples[0].attributes) == ("scans/a.tif", {"site": "north"})


def test_an_added_column_groups_a_patients_slides(tmp_path, slide):
    other = write_slide(tmp_path / "b.tif", with_cells(glass(500, 400), [(300, 300), (50, 200)]))
    listed = [[*row, "P1"] for row in rows(slide) + rows(other)]
    first, second = open_dataset(table(tmp_path / "reviewed.csv", listed, [*COLUMNS, "Patient"])).samples
    assert first.group == second.group


def test_tables_are_joined_unless_they_disagree(tmp_path, slide):
    table(tmp_path / "lab" / "reviewed.csv", rows(slide)[:1])
    table(tmp_path / "lab" / "reviewed (1).csv", rows(slide))
    assert_read(open_dataset(str(tmp_path / "lab")), slide)
    table(tmp_path / "lab" / "reviewed.csv", rows(slide, ["LSIL"]))
    with pytest.raises(UserError, match=r"\(1\).csv, line 2 calls a cell hsil, and .*reviewed.csv, line 2 LSIL"):
        open_dataset(str(tmp_path / "lab"))


def test_a_table_without_rows_adds_nothing_and_says_so(tmp_path, slide):
    dataset = open_dataset(str(table(tmp_path / "reviewed.csv", rows(slide))))
    assert open_additions([str(table(tmp_path / "hard-negatives.csv", []))], dataset, None) == []
    assert "Tables without rows add nothing" in dataset.notes[-1]


def test_a_table_that_nobody_filled_in_is_refused(tmp_path, slide):
    with pytest.raises(UserError, match="no row with a label"):
        open_dataset(table(tmp_path / "uncertain.csv", rows(slide, ["", ""])))


@pytest.mark.parametrize("deleted", ["label", "x0"])
def test_a_deleted_column_is_named(tmp_path, slide, deleted):
    columns = [column for column in COLUMNS if column != deleted]
    with pytest.raises(UserError, match=f"no header with the columns .*{deleted}"):
        open_dataset(table(tmp_path / "reviewed.csv", [], columns))


def test_a_moved_slides_accents_may_be_spelled_apart(tmp_path, slide):
    moved = slide.rename(slide.with_name("Zoe\u0308.tif"))
    assert_read(open_dataset(table(tmp_path / "reviewed.csv", rows("/gone/Zo\u00eb.tif"))), moved)


def test_a_screening_within_the_data_is_not_data(tmp_path, slide):
    write_qupath(slide.with_suffix(".geojson"), [("LSIL", around(100, 100))])
    out = tmp_path / "lab" / "out"
    saved = table(out / "uncertain.csv", rows(slide))
    (out / SCREENING_INDEX).write_text("{}")
    write_qupath(out / "a.geojson", [("SCC", around(200, 100))])
    shutil.copy(slide, out / "overview.tif")
    dataset = open_dataset(str(tmp_path / "lab"), Reading(mpp=0.5))
    assert (len(dataset.samples), dataset.class_counts()) == (1, {"LSIL": 1})
    assert_read(open_dataset(saved), slide)
    with pytest.raises(UserError, match="output of screen"):
        open_dataset(str(out))
