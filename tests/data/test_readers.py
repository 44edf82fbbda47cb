import json

import pytest
from PIL import Image

import cytoray
from cytoray.data.dataset import open_dataset
from cytoray.data.tables import format_table
from cytoray.errors import UserError
from helpers import SHARED, needs_shared, write_coco, write_image

CRIC = """image_id,image_filename,cell_id,bethesda_system,nucleus_x,nucleus_y
1,a.png,1,Negative for intraepithelial lesion,20,30
1,a.png,2,ASC-US,40,10
2,b.png,3,HSIL,5,6
"""
VOC = """<annotation><filename>a.png</filename><size><width>64</width><height>48</height></size>
<object><name>{}</name><bndbox><xmin>2</xmin><ymin>3</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""


def cells(folder):
    return [
        (sample.name, cell.label, cell.box) for sample in open_dataset(str(folder)).samples for cell in sample.cells
    ]


@pytest.mark.parametrize(
    "saved",
    [
        CRIC,
        CRIC.replace(",", ";"),
        CRIC.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffExport of the lab\n\n" + CRIC.replace("\n", "\n,,,,,\n"),
        CRIC.upper(),
        CRIC.replace("ASC-US", "asc_us"),
    ],
)
def test_cric_reads_the_same_however_it_was_saved(saved, tmp_path):
    write_image(tmp_path / "images/a.png", 1)
    write_image(tmp_path / "images/b.png", 2)
    (tmp_path / "classifications.csv").write_bytes(saved.encode())
    assert cells(tmp_path) == [
        ("images/a.png", "NILM", (-25, -15, 65, 75)),
        ("images/a.png", "ASC-US", (-5, -35, 85, 55)),
        ("images/b.png", "HSIL", (-40, -39, 50, 51)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"), [("40,10", "x,10", "line 3: nucleus_x"), ("HSIL", "HSLI", "line 4.*Did you mean HSIL")]
)
def test_a_bad_row_is_named(old, new, message, tmp_path):
    (tmp_path / "classifications.csv").write_text(CRIC.replace(old, new))
    with pytest.raises(UserError, match=message):
        open_dataset(str(tmp_path))


@pytest.mark.parametrize(("separator", "number"), [(";", "1.024"), ("\t", "1,024")])
def test_a_thousands_mark_is_never_read_as_decimals(separator, number, tmp_path):
    (tmp_path / "classifications.csv").write_text(CRIC.replace(",", separator).replace("40", number))
    with pytest.raises(UserError, match=r"line 3: nucleus_x .* thousands or decimals"):
        open_dataset(str(tmp_path))


def test_coco_keeps_empty_images_and_repairs_boxes(tmp_path):
    document = write_coco(tmp_path, [["LSIL", "LSIL", "HSIL"], []])
    document["annotations"][0]["bbox"] = [50, 40, 30, 30]
    document["annotations"][1]["bbox"] = [5, 5, 0, 1]
    (tmp_path / "labels.json").write_text(json.dumps(document))
    assert cells(tmp_path) == [("field 0.png", "HSIL", (10, 6, 30, 30)), ("field 0.png", "LSIL", (50, 40, 64, 48))]
    dataset = open_dataset(str(tmp_path))
    assert len(dataset.samples) == 2
    assert "clipped" in dataset.notes[0]
    assert "left out" in dataset.notes[1]


def test_voc_with_classes_of_its_own(tmp_path):
    write_image(tmp_path / "a.png")
    (tmp_path / "a.xml").write_text(VOC.format("Platelets"))
    assert cells(tmp_path) == [("a.png", "Platelets", (2, 3, 30, 40))]


def test_xml_entities_are_refused(tmp_path):
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY e "LSIL">]>' + VOC.format("&e;"))
    with pytest.raises(UserError, match="not plain, valid XML"):
        open_dataset(str(tmp_path))


@pytest.mark.parametrize(("stored", "upright"), [((48, 64), True), ((64, 48), False)])
def test_the_stated_size_says_whether_boxes_follow_exif_rotation(stored, upright, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", stored).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.xml").write_text(VOC.format("LSIL").replace("a.png", "a.jpg"))
    (sample,) = open_dataset(str(tmp_path)).samples
    assert (sample.size, sample.upright) == ((64, 48), upright)


def test_a_resized_image_is_refused(tmp_path):
    write_coco(tmp_path, [["LSIL"]])
    write_image(tmp_path / "field 0.png", size=(32, 24))
    with pytest.raises(UserError, match=r"32 × 24 px, but .* says 64 × 48"):
        open_dataset(str(tmp_path))


def test_formulas_stay_text():
    assert format_table(["name", "x"], [["=1+1", -2.5]]) == b"name,x\n'=1+1,-2.5\n"


@needs_shared
def test_public_data_sets():
    cric = cytoray.inspect(SHARED / "cric")
    assert cric["classes"] == {"NILM": 3364, "ASC-US": 317, "LSIL": 359, "ASC-H": 66, "HSIL": 145, "SCC": 67}
    assert (cric["images"], cric["problems"]) == (183, [])
    without_images = cytoray.inspect(next(SHARED.glob("formats/**/tct-val.json")))
    assert (without_images["images"], without_images["objects"]) == (1547, 3443)
