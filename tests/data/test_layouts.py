"""Folders as labs arrange them."""

import pytest
import shapely
from PIL import Image

from cytoray.data.coverage import usable_region
from cytoray.data.cutting import common_scale
from cytoray.data.dataset import Reading, open_dataset
from cytoray.errors import UserError
from helpers import write_image
from slide_helpers import around, glass, write_qupath, write_slide

CELL = [("LSIL", around(100, 100))]


def slide(path, drawn=None, **options):
    write_slide(path, glass(300 + len(str(path)), 300, sum(str(path).encode())), **options)
    if drawn:
        write_qupath(path.with_suffix(".geojson"), drawn)


def read(folder, **options):
    return open_dataset(str(folder), Reading(**options)).samples


def test_a_namesake_in_another_folder_does_not_stand_in_for_a_missing_slide(tmp_path):
    slide(tmp_path / "2023/001.tif")
    (tmp_path / "manifest.csv").write_text("file,label\n2024/001.tif,negative")
    with pytest.raises(UserError, match="names images that are not under"):
        read(tmp_path)
    (tmp_path / "manifest.csv").unlink()
    slide(tmp_path / "2024/002.tif")
    write_qupath(tmp_path / "2024/001.geojson", CELL)
    with pytest.raises(UserError, match=r"2024/001\.geojson names images that are not"):
        read(tmp_path)


def test_annotations_find_slides_on_a_share_and_not_their_previews(tmp_path):
    slide(tmp_path / "share/a.tif")
    write_image(tmp_path / "work/a.jpg")
    write_qupath(tmp_path / "work/a.geojson", CELL)
    (tmp_path / "work/manifest.csv").write_text(f"path,patient\n{tmp_path}/share/a.tif,P1")
    assert [(each.uri, len(each.cells)) for each in read(tmp_path / "work")] == [(f"{tmp_path}/share/a.tif", 1)]


@pytest.mark.parametrize("format", [None, "qupath"])
def test_folders_give_splits_and_negative_slides_but_never_a_patients_name(format, tmp_path):
    slide(tmp_path / "test/a.tif", CELL)
    slide(tmp_path / "train/Jane Doe/b.tif")
    slide(tmp_path / "train/negative/c.tif", [("ignore", around(50, 50))])
    found = [(each.split, each.label, each.coverage) for each in read(tmp_path, format=format)]
    assert found == [("test", None, "around"), ("train", None, "unmarked"), ("train", "NILM", "whole")]


def test_a_lesion_that_is_marked_but_left_out_is_hidden(tmp_path):
    line = shapely.LineString([(30, 200), (60, 230), (30, 260)])
    slide(tmp_path / "a.tif", [("complete", (0, 0, 200, 300)), *CELL, ("HSIL", around(205, 50)), ("HSIL", line)])
    (sample,) = read(tmp_path)
    visible = usable_region(sample).contains(shapely.points([(100, 100), (150, 250), (195, 50), (40, 230)]))
    assert (len(sample.cells), visible.tolist()) == (1, [True, True, False, False])


def test_an_area_is_no_cell(tmp_path):
    slide(tmp_path / "a.tif", [("Negative", (0, 0, 290, 290))], mpp=2)
    with pytest.raises(UserError, match="over 500 µm across"):
        read(tmp_path)


def test_fields_keep_the_scale_they_state_and_one_coarse_image_does_not_set_it(tmp_path):
    for name, mpp in zip("abcd", (0.25, 0.25, 0.5, 2), strict=True):
        Image.fromarray(glass(40, 30)).save(tmp_path / f"{name}.tif", dpi=(25400 / mpp,) * 2)
    samples = read(tmp_path, mpp=0.25)
    assert ([sample.mpp for sample in samples], common_scale(samples)) == ([0.25, 0.25, 0.5, 2], 0.5)


@pytest.mark.parametrize("column", ["Pat ID", "PID", "NHS number", "Hospital No", "participant_id", "Accession"])
def test_any_usual_id_groups_and_none_is_kept(column, tmp_path):
    for seed, name in enumerate("abc"):
        write_image(tmp_path / f"{name}.png", seed)
    (tmp_path / "list.csv").write_text(f"file,{column},Patient Last Name\na,1,Doe\nb,1,Doe\nc,2,Roe")
    first, second, third = read(tmp_path)
    assert (first.group == second.group != third.group, first.attributes) == (True, {})


def test_roboflows_augmented_copies_are_one_group(tmp_path):
    for seed, name in enumerate(("one", "one", "two")):
        write_image(tmp_path / f"{name}_jpg.rf.{str(seed) * 32}.jpg", seed)
    first, second, third = read(tmp_path)
    assert first.group == second.group != third.group
