from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

from cytoray.data.dataset import Reading
from cytoray.data.readers.reviewed import COLUMNS
from cytoray.data.slide_lists import list_slides
from cytoray.data.tables import format_table
from cytoray.methods import get_method
from cytoray.workflows import inputs
from cytoray.workflows.progress import Display
from helpers import write_coco
from slide_helpers import glass, with_cells, write_slide


def test_every_slide_is_listed_once_whatever_is_wrong_with_the_files_around_it(tmp_path):
    for name in ("a.tif", "b.tif", "Negative/unlisted.tif", "Jane Doe/c.tif"):
        write_slide(tmp_path / name, glass(300, 300))
    (tmp_path / "other scanner.kfb").write_bytes(b"KFB")
    (tmp_path / "b.geojson").write_text('{"type": "Feature')
    Image.new("RGB", (40, 40)).save(tmp_path / "label.jpg")
    (tmp_path / "manifest.csv").write_text("slide;label;mpp\na.tif;LSIL;0,3\na.tif;HSIL;\nb.tif;;\ngone.svs;NILM;\n")
    samples, notes = list_slides(str(tmp_path))
    assert [(sample.name, bool(sample.uri), sample.label, sample.mpp) for sample in samples] == [
        ("Jane Doe/c.tif", True, None, None),
        ("Negative/unlisted.tif", True, "Negative", None),
        ("a.tif", True, "LSIL", 0.3),
        ("b.tif", True, None, None),
        ("gone.svs", False, "NILM", None),
        ("other scanner.kfb", True, None, None),
    ]
    assert all(any(text in note for note in notes) for text in ("listed twice", "b.geojson", "label.jpg"))


@pytest.mark.parametrize("hierarchy", [None, "slide-profile"])
def test_group_by_keeps_a_patient_on_one_side_across_data_slides_and_added_cells(tmp_path, hierarchy):
    write_coco(tmp_path / "fields", [["LSIL", "HSIL"]] * 20)
    slides = {}
    for number in range(20):
        path = tmp_path / "slides" / ("NILM", "HSIL")[number // 2 % 2] / f"slide {number}.tif"
        centres = np.random.default_rng(number).integers(0, 300, (9, 2)).tolist()
        slides[number] = write_slide(path, with_cells(glass(300, 300), centres))

    def split(extras):
        reading, kind = Reading(hierarchy=hierarchy, group_by=r" (\d+)\.", mpp=0.5), get_method("pgcc")
        with ExitStack() as stack:
            return inputs.split_data(
                kind, None, tmp_path / "fields", str(tmp_path), reading, None, extras, stack, Display(True)
            )

    sides = {int(sample.name[6:-4]): sample.split for sample in split(inputs.Extras()).samples}
    rows = [[str(slides[n]), 0.5, 5, 5, 40, 40, "HSIL", "", "", ""] for n, side in sides.items() if side != "train"]
    (tmp_path / "reviewed.csv").write_bytes(format_table(COLUMNS, rows))
    dataset = split(inputs.Extras(slides=tmp_path / "slides", add=[tmp_path / "reviewed.csv"]))
    assert len(dataset.samples) == 20
    fitting = {int(sample.name.partition(" ")[2][:-4]): sample.split for sample in dataset.slides.samples}
    assert fitting == {number: side for number, side in sides.items() if side != "train"}
