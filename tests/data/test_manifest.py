import openpyxl
import pytest
from PIL import Image, ImageOps

import cytoray
from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.splits import assign_splits, hold_out
from cytoray.errors import UserError
from helpers import write_coco, write_image

CLEAN = """slide,patient,label,split,site,mpp,Surname
a.png,Zoë,negative,train,Zürich,0.499,Doe
b,Zoë,asc_us,train,Bern,0.499,Doe
sub\\c.png,7,HSIL,validation,Bern,0.499,Roe
"""


def read(folder, content, name="list.csv"):
    for seed, image in enumerate(["a.png", "b.jpg", "sub/c.png", "other/c.png"]):
        write_image(folder / image, seed)
    if isinstance(content, openpyxl.Workbook):
        content.save(folder / "list.xlsx")
    else:
        (folder / name).write_bytes(content)
    samples = open_dataset(str(folder)).samples
    return [(each.name, each.label, each.split, each.attributes, each.mpp, each.sources) for each in samples]


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Slides")
    for line in ["Our slides", "", *CLEAN.splitlines()]:
        sheet.append([{"7": 7, "0.499": 0.499}.get(cell, cell) for cell in line.split(",")])
    return book


def test_a_clean_manifest(tmp_path):
    first, second, third = read(tmp_path, CLEAN.encode())
    assert first[:5] == ("a.png", "NILM", "train", {"site": "Zürich"}, 0.499)
    assert (second[:2], third[:3]) == (("b.jpg", "ASC-US"), ("sub/c.png", "HSIL", "val"))
    assert first[5] == second[5] != third[5]


@pytest.mark.parametrize(
    "saved",
    [
        ("sep=;\n" + CLEAN.replace(",", ";").replace("0.499", "0,499")).replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("Slides, 2026,,\n\n" + CLEAN.replace("\n", "\n,,,,,,\n")).encode("utf-8-sig"),
        CLEAN.replace("slide,patient,label", '"Slide ID", Patient_ID ,DIAGNOSIS').encode(),
        workbook(),
    ],
)
def test_it_reads_the_same_however_it_was_saved(saved, tmp_path):
    assert read(tmp_path / "saved", saved) == read(tmp_path / "clean", CLEAN.encode())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b,Zoë", "b,", "line 3: patient is empty"),
        ("validation", "holdout", "line 4: split is 'holdout'"),
        ("sub\\c", "c", r"line 4: c\.png could be"),
        ("a.png", "d.png", r"line 2 names images that are not under"),
        ("b,Zoë", "a,Zoë", "listed twice"),
        ("HSIL", "HSLI", "line 4.*Did you mean HSIL"),
        ("Bern,0.499,Roe", "Bern,499,Roe", "499 µm per pixel is outside.*line 4"),
        ("asc_us,train", "asc_us,test", r"leaks: a\.png \(train\) and b\.jpg \(test\) are of one patient"),
        ("b,Zoë", 'b,"Zoë', "line 3 opens a quote"),
    ],
)
def test_a_mistake_names_its_row(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN.replace(old, new).encode())


def test_a_negative_image_with_an_abnormal_cell_is_refused(tmp_path):
    write_coco(tmp_path, [["LSIL"]])
    (tmp_path / "manifest.csv").write_text("image,label\nfield 0,NILM")
    with pytest.raises(UserError, match=r"declared NILM, but .* is LSIL"):
        open_dataset(str(tmp_path))


@pytest.mark.parametrize(
    "change", [ImageOps.mirror, lambda image: image.rotate(90, expand=True).reduce(2), Image.Image.copy]
)
def test_a_copy_that_was_flipped_or_saved_again_is_a_leak(change, smears, tmp_path):
    fields = sorted(smears.rglob("*.jpg"))[:12]
    for letter, field in zip("abcdefghijkl", fields, strict=True):
        Image.open(field).save(tmp_path / f"{letter}.png")
    change(Image.open(fields[0])).save(tmp_path / "z.jpg", quality=50)
    assert cytoray.inspect(tmp_path)["groups"] == 12
    rows = [f"{name},{'test' if name in 'lz' else 'train'}" for name in "abcdefghijklz"]
    (tmp_path / "manifest.csv").write_text("\n".join(["file,split", *rows]))
    assert cytoray.inspect(tmp_path)["leaks"] == ["a.png (train) and z.jpg (test) show the same image"]
    with pytest.raises(UserError, match="--fix-leaks"):
        open_dataset(str(tmp_path))
    assert [sample.name for sample in open_dataset(str(tmp_path), Reading(fix_leaks=True)).part("test")] == ["l.png"]


def test_a_site_that_is_held_out_is_the_whole_test_split_and_in_no_other(tmp_path):
    write_coco(tmp_path / "data", [["LSIL"]] * 20)
    sites = ["North"] * 5 + [""] + ["south"] * 14
    rows = [f"field {number},P{number // 2},{site}" for number, site in enumerate(sites)]
    (tmp_path / "data/manifest.csv").write_text("\n".join(["image,patient,site", *rows]).replace("19,P9", "19,P0"))
    dataset = open_dataset(str(tmp_path / "data"))
    for rule, message in (
        ("sight=north", "Did you mean site"),
        ("site=nort", "Did you mean North"),
        ("site", "column="),
    ):
        with pytest.raises(UserError, match=message):
            hold_out(dataset, rule)
    hold_out(dataset, "Site=north")
    assign_splits(dataset, str(tmp_path / "ledger"))
    found = {split: [each.attributes["site"] for each in dataset.part(split)] for split in ("train", "val", "test")}
    assert (found["test"], found["train"] + found["val"]) == (["North"] * 5, ["south"] * 13)


@pytest.mark.parametrize(("name", "content"), [("list.csv", b""), ("list.xlsx", b"PK"), ("list.xls", b"old")])
def test_a_table_that_cannot_be_read_is_not_passed_over(name, content, tmp_path):
    with pytest.raises(UserError, match=name):
        read(tmp_path, content, name)
