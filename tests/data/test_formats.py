"""One drawing, as each tool saves it."""

import json
import re

import numpy as np
import pytest
import shapely
from PIL import Image

import cytoray
from cytoray.data.dataset import Reading, open_dataset, survey
from cytoray.data.masks import read_mask
from cytoray.errors import UserError
from helpers import SHARED, needs_shared, write_coco, write_image
from slide_helpers import feature, write_qupath

BOX, TRIANGLE = (20, 10, 60, 30), [(100, 50), (140, 50), (120, 90)]
EXPECTED = [("ASC-US", BOX), ("HSIL", (100, 50, 140, 90))]
FEATURES = [feature("ascus", BOX), feature("hsil", shapely.Polygon(TRIANGLE))]
SIZE = {"original_width": 200, "original_height": 100}
STUDIO = [
    {"x": 10, "y": 10, "width": 20, "height": 20, "rotation": 0, "rectanglelabels": ["ascus"]},
    {"points": [[50, 50], [70, 50], [60, 90]], "polygonlabels": ["hsil"]},
]
UPLOADED = {"image": "/data/upload/3/0a1b2c3d-my%20field.png"}


def corners(tag, points):
    return "".join(f'<{tag} Order="{n}" X="{x},000" Y="{y}"/>' for n, (x, y) in enumerate(points))


RECTANGLE = [(20, 10), (60, 10), (60, 30), (20, 30)]
SAVED = {
    "qupath": {"my field.geojson": json.dumps({"type": "FeatureCollection", "features": FEATURES})},
    "qupath old": {"my field.png.json": json.dumps([each | {"id": "PathAnnotationObject"} for each in FEATURES])},
    "asap": {
        "my field.xml": f"""<ASAP_Annotations><Annotations>
        <Annotation Type="Rectangle" PartOfGroup="ascus"><Coordinates>{corners("Coordinate", RECTANGLE)}</Coordinates>
        </Annotation><Annotation Type="Spline" PartOfGroup="hsil">{corners("Coordinate", TRIANGLE)}</Annotation>
        </Annotations></ASAP_Annotations>"""
    },
    "imagescope": {
        "my field.xml": f"""<Annotations MicronsPerPixel="0.25"><Annotation Name="ascus"><Regions>
        <Region Id="1" Type="2" Text="">{corners("Vertex", RECTANGLE[::2])}</Region>
        <Region Id="2" Type="0" Text="hsil">{corners("Vertex", TRIANGLE)}</Region>
        <Region Id="3" Type="4">{corners("Vertex", TRIANGLE[:2])}</Region></Regions></Annotation></Annotations>"""
    },
    "cvat": {
        "annotations.xml": """<annotations><image id="0" name="my field.png" width="200" height="100">
        <box label="ascus" xtl="30" ytl="0" xbr="50" ybr="40" rotation="90"/>
        <polygon label="hsil" points="100,50;140,50;120,90"/></image></annotations>"""
    },
    "labelstudio": {
        "export.json": json.dumps(
            [{"data": UPLOADED, "annotations": [{"result": [SIZE | {"value": value} for value in STUDIO]}]}]
        )
    },
    "labelstudio min": {"export.json": json.dumps([UPLOADED | {"label": [SIZE | value for value in STUDIO]}])},
    "yolo": {"my field.txt": "1 0.2 0.2 0.2 0.2\n\n0 .5 .5 .7 .5 .6 .9\n", "data.yaml": "names: {0: hsil, 1: ascus}"},
    "coco": {
        "labels.json": json.dumps(
            {
                "images": [{"id": 9, "file_name": "my field.png"}],
                "categories": [{"id": 5, "name": "ascus"}, {"id": 40, "name": "hsil"}],
                "annotations": [
                    {"image_id": 9, "category_id": 5, "bbox": [20, 10, 40, 20]},
                    {
                        "image_id": 9,
                        "category_id": 40,
                        "bbox": [100, 50, 40, 40],
                        "segmentation": [np.ravel(TRIANGLE).tolist()],
                    },
                ],
            }
        )
    },
}


def save(folder, files, encoding="utf-8"):
    write_image(folder / "my field.png", size=(200, 100))
    for name, text in files.items():
        (folder / name).write_text(text, encoding, newline="\r\n")
    return str(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("tool", SAVED)
def test_every_format_gives_the_same_cells_and_mask(tool, encoding, tmp_path):
    folder = save(tmp_path, SAVED[tool], encoding)
    for path, format in ((folder, None), (folder, tool.split()[0]), (f"{folder}/{next(iter(SAVED[tool]))}", None)):
        (sample,) = open_dataset(path, Reading(format)).samples
        assert [(cell.label, pytest.approx(cell.box)) for cell in sample.cells] == EXPECTED
        assert read_mask(sample)[[60, 85], [120, 102]].tolist() == [1, 0]


@pytest.mark.parametrize("tool", SAVED)
def test_a_file_that_is_cut_short_is_named(tool, tmp_path):
    name, text = next(iter(SAVED[tool].items()))
    with pytest.raises(UserError, match=name):
        open_dataset(save(tmp_path, SAVED[tool] | {name: text[:-10]}))


@pytest.mark.parametrize("tool", SAVED)
def test_an_unknown_class_is_an_error_until_a_table_maps_it(tool, tmp_path):
    folder = save(tmp_path / "data", {name: text.replace("hsil", "cin3") for name, text in SAVED[tool].items()})
    dataset = survey(folder)
    if tool == "imagescope":  # Its layer has a class, so the region's text may be a mere remark.
        assert any("did not become their class (1): cin3" in note for note in dataset.notes)
    else:
        assert "'cin3' is not a class" in dataset.problems[0]
    (tmp_path / "own.csv").write_text("class;binary;spellings\nASC-US;abnormal;\nHSIL;abnormal;CIN 3|CIN2")
    assert open_dataset(folder, Reading(hierarchy=str(tmp_path / "own.csv"))).class_counts() == {"ASC-US": 1, "HSIL": 1}


def test_two_formats_need_a_choice(tmp_path):
    folder = save(tmp_path, SAVED["coco"] | SAVED["yolo"])
    with pytest.raises(UserError, match=r"both .* --format"):
        open_dataset(folder)
    assert open_dataset(folder, Reading("YOLO")).format == "YOLO"
    with pytest.raises(UserError, match="Did you mean qupath"):
        open_dataset(folder, Reading("qpath"))


def test_qupaths_points_merged_objects_nuclei_and_unclassified_ones(tmp_path):
    folder, square = save(tmp_path, {}), shapely.box(5, 5, 25, 25)
    merged = shapely.MultiPolygon([shapely.box(50, 5, 60, 15), shapely.box(150, 5, 160, 15)])
    crossed = shapely.Polygon([(70, 20), (90, 40), (90, 20), (70, 40)])
    features = [
        feature("LSIL", square) | {"nucleusGeometry": square.centroid.buffer(3).__geo_interface__},
        *(feature("HSIL", shape) for shape in (merged, crossed, shapely.MultiPoint([(100, 50)]))),
        feature(None, (170, 70, 190, 90)),
    ]
    (tmp_path / "my field.geojson").write_text(json.dumps(features))
    dataset = survey(folder, Reading(mpp=0.75))
    (problem,), (sample,) = dataset.problems, dataset.samples
    assert "feature 5 has no class" in problem
    assert [cell.box for cell in sample.cells if cell.label == "HSIL"] == [
        (50, 5, 60, 15), (70, 20, 90, 40), (85, 35, 115, 65), (150, 5, 160, 15),
    ]  # fmt: skip
    assert read_mask(sample)[15, [2, 7, 15]].tolist() == [0, 1, 2]


def test_an_image_is_background_only_if_someone_said_so(tmp_path):
    for name in ("empty", "unseen"):
        write_image(tmp_path / f"{name}.png", len(name))
    dataset = open_dataset(save(tmp_path, SAVED["yolo"] | {"empty.txt": ""}))
    assert [sample.name for sample in dataset.samples] == ["empty.png", "my field.png"]
    assert any("unseen.png" in note for note in dataset.notes)


def test_label_studio_leaves_out_skipped_tasks_and_takes_the_ground_truth(tmp_path):
    first, second = ({"result": [SIZE | {"value": value}]} for value in STUDIO)
    tasks = [
        {"data": UPLOADED, "annotations": [first | {"ground_truth": True}, second]},
        {"data": {"image": "s3://bucket/other.png"}, "annotations": [{"was_cancelled": True, "result": []}]},
    ]
    assert open_dataset(save(tmp_path, {"export.json": json.dumps(tasks)})).class_counts() == {"ASC-US": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": "<annotation>" + "<a>" * 100_000}, "nests XML over 64 deep"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "ee">]><ASAP_Annotations>&e;</ASAP_Annotations>'}, "not plain, valid XML"),
        ({"a.geojson": "[" * 500_000}, "nests JSON|not valid JSON"),
        ({"my field.txt": "0 120 40 30 30", "classes.txt": "LSIL"}, "line 1 is in pixels"),
        ({"my field.txt": "3 .1 .1 .1 .1", "classes.txt": "LSIL"}, "class 3 is not among"),
        ({"my field.txt": "0 .1 .1 .1 .1"}, "numbers but no names"),
        ({"a.xml": '<annotations><track id="0"/></annotations>'}, "video tracks"),
    ],
)
def test_refusals(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_dataset(save(tmp_path, files))


def test_class_folders_with_splits(tmp_path):
    for seed, name in enumerate(["train/asc_us/a.png", "train/Normal/P1/a.png", "Test/ASCUS/a.png"]):
        write_image(tmp_path / name, seed)
    assert [(sample.label, sample.split) for sample in open_dataset(str(tmp_path)).samples] == [
        ("ASC-US", "test"), ("NILM", "train"), ("ASC-US", "train"),
    ]  # fmt: skip


def test_herlevs_masks_are_no_cells_and_sipakmeds_contours_are_masks(tmp_path):
    write_image(tmp_path / "h/light_dysplastic/7-8-001.BMP", size=(4, 1))
    colours = np.array([[(255, 0, 0), (128, 128, 128), (0, 0, 128), (0, 0, 255)]], np.uint8)
    Image.fromarray(colours).save(tmp_path / "h/light_dysplastic/7-8-001-d.bmp")
    (cell,) = open_dataset(str(tmp_path / "h")).samples
    assert (cell.mpp, read_mask(cell).tolist()) == (0.201, [[0, 0, 1, 2]])
    crops = tmp_path / "s/im_Parabasal/CROPPED"
    for seed, name in enumerate(["CROPPED/001_01", "CROPPED/001_02", "CROPPED/002_01", "001"]):
        write_image(crops.parent / f"{name}.bmp", seed)
    (crops / "001_01_cyt.dat").write_text("5,5\n40.5,5\n40,40\n5,40")
    (crops / "001_01_nuc.dat").write_text("15,15\n25,15\n25,25\n15,25")
    first, second, third = open_dataset(str(tmp_path / "s")).samples
    assert first.group == second.group != third.group
    assert read_mask(first)[20, [1, 10, 20]].tolist() == [0, 1, 2]


def test_regions_take_their_role_from_the_users_table(tmp_path):
    write_coco(tmp_path / "data", [["LSIL"]])
    (tmp_path / "data/labels.json").unlink()
    write_qupath(
        tmp_path / "data/field 0.geojson", [("ROI", (0, 0, 30, 48)), ("LSIL", (2, 2, 9, 9)), ("LSIL", (40, 2, 49, 9))]
    )
    (tmp_path / "own.csv").write_text("class,binary\nLSIL,abnormal\nroi,complete")
    dataset = open_dataset(str(tmp_path / "data"), Reading(hierarchy=str(tmp_path / "own.csv")))
    assert (dataset.class_counts(), dataset.samples[0].coverage) == ({"LSIL": 1}, "complete")
    assert any("outside the complete regions" in note for note in dataset.notes)


@needs_shared
@pytest.mark.parametrize(
    ("path", "images", "objects", "classes", "mpp"),
    [
        ("formats/yolo", 5, 93, {"WBC": 6, "RBC": 86, "Platelets": 1}, None),
        ("formats/qupath/qupath05.geojson", 1, 3, {"Unclassified": 3}, None),
        ("formats/qupath/single-cells.geojson", 1, 131, {"single_cells_demo": 121, "Unclassified": 3}, None),
        ("formats/asap/2017-11-24-13_22_56.xml", 1, 47, {"#aa007f": 42}, None),
        ("herlev", 733, 733, {"normal_columnar": 64}, 0.201),
        ("sipakmed", 3201, 3201, {"Parabasal": 644}, None),
        ("comparison-detector-cells", 719, 719, {"ASC-H": 139}, None),
    ],
)
def test_public_files(path, images, objects, classes, mpp):
    found = cytoray.inspect(SHARED / path)
    assert (found["images"], found["objects"], found["mpp"]) == (images, objects, mpp)
    assert classes.items() <= found["classes"].items()


GRADED = '<polygon label="Cell" points="100,50;140,50;120,90"><attribute name="grade">HSIL</attribute></polygon>'
CHOSEN = STUDIO[1] | {"polygonlabels": ["Cell"], "choices": ["HSIL"]}


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": re.sub("<polygon.*?/>", GRADED, SAVED["cvat"]["annotations.xml"])},
        {"a.json": json.dumps([UPLOADED | {"label": [SIZE | STUDIO[0], SIZE | CHOSEN]}])},
        {"my field.xml": SAVED["imagescope"]["my field.xml"].replace('Text=""', 'Text="ask again"')},
    ],
)
def test_the_grade_wins_over_an_objects_other_texts(files, tmp_path):
    assert open_dataset(save(tmp_path, files)).class_counts() == {"ASC-US": 1, "HSIL": 1}


def test_a_doubtful_grade_is_not_the_grade(tmp_path):
    with pytest.raises(UserError, match=r"'hsil\?' is not a class"):
        open_dataset(save(tmp_path, {name: text.replace("hsil", "hsil?") for name, text in SAVED["asap"].items()}))
