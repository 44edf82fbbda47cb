"""From slides to a tile store and to a model, with real Ray, and a real S3 server."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import cytoray
from buckets import bucket
from cytoray.cli.app import main
from cytoray.data.cells import address, cut_cells
from cytoray.data.coverage import keep_marked, thin_empty_tiles
from cytoray.data.cutting import Cutting
from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.masks import read_mask
from cytoray.data.pixels import read_sample
from cytoray.data.tiling import Tiling
from cytoray.data.training_tiles import IGNORED, Part
from cytoray.evaluation.detection import Detections, Evaluation
from helpers import ROOT, TINY
from slide_helpers import around, glass, with_cells, write_lab, write_qupath, write_slide

SEAM, MARKED, UNMARKED, DOUBTFUL, LONE = (1020, 300), (300, 300), (1900, 300), (600, 600), (8400, 800)
SPOTS = [SEAM, MARKED, UNMARKED, DOUBTFUL]


def nuclei(dataset, slide):
    """Which of the drawn cells can be seen in any of the slide's tiles."""
    seen = set()
    for sample in (sample for sample in dataset.samples if sample.picture == slide.id):
        pixels, corner = np.asarray(read_sample(sample)), np.array(sample.name.rpartition("/")[2].split("-"), int)
        for spot in (*SPOTS, LONE):
            x, y = spot - corner
            if 0 <= x < sample.size[0] and 0 <= y < sample.size[1] and pixels[y, x].mean() < 100:
                seen.add(spot)
    return seen


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for seed, name in enumerate(["complete", "around", "unmarked"]):
        write_slide(folder / f"Doe {name}.tif", with_cells(glass(2300 + 300 * seed, 900, seed), SPOTS))
    write_slide(folder / "negative/Doe wide.tif", with_cells(glass(9000, 900), [MARKED, LONE]))
    cells = [("LSIL", shapely.Point(SEAM).buffer(24)), ("HSIL", around(*MARKED))]
    write_qupath(folder / "Doe around.geojson", cells)
    regions = [("Complete", (0, 0, 1500, 900)), ("Ignore*", around(*DOUBTFUL, 60))]
    write_qupath(folder / "Doe complete.geojson", [*cells, *regions])
    return folder


@pytest.fixture(scope="module")
def prepared(cluster, source, tmp_path_factory):
    result = cytoray.prepare(source, tmp_path_factory.mktemp("store"))
    return result, open_dataset(result.out)


def test_no_unmarked_lesion_can_be_seen(prepared):
    result, dataset = prepared
    assert nuclei(dataset, result.slides["Doe complete.tif"]) == {SEAM, MARKED}
    assert nuclei(dataset, result.slides["Doe around.tif"]) == {SEAM, MARKED}
    assert nuclei(dataset, result.slides["negative/Doe wide.tif"]) == {MARKED, LONE}
    assert nuclei(dataset, result.slides["Doe unmarked.tif"]) == set(SPOTS)
    assert any("only within 64 µm" in note and result.slides["Doe around.tif"].id in note for note in dataset.notes)
    keep_marked(marked := open_dataset(result.out))
    assert not nuclei(marked, result.slides["Doe unmarked.tif"])


def test_glass_is_counted_and_shown(prepared):
    slide = prepared[0].slides["negative/Doe wide.tif"]
    assert slide.counts == {"cells": 2, "glass": 7}
    kept, dropped = (np.asarray(Image.open(slide.overview))[100, x].mean() for x in (120, 800))
    assert kept > 230 > 205 > dropped


def test_a_cell_on_a_seam_has_one_box_and_its_mask_in_both_tiles(prepared):
    result, dataset = prepared
    left, right = (each for each in dataset.samples if each.picture == result.slides["Doe complete.tif"].id)
    assert [(cell.label, cell.box) for cell in left.cells] == [("HSIL", around(*MARKED)), ("LSIL", around(*SEAM))]
    assert (right.cells, right.tile.neighbours) == ([], (around(60, 300),))
    assert (
        read_mask(left)[[300, 280], [1020, 1000]].tolist() == read_mask(right)[[300, 280], [60, 40]].tolist() == [1, 0]
    )
    (cells,) = Part("", 0, [], Tiling(1, 1152, 928, 0), ("LSIL",), False).annotations(right)
    assert cells["labels"].tolist() == [IGNORED]
    # Both tiles find it, a little to the right of where it is, and so with its centre in the other's core.
    found = [Detections(np.array([around(x, 300)], float), np.array([[0.9]])) for x in (1027, 67)]
    summary = Evaluation.of([left, right], ["LSIL"], found).summary(0.5)
    assert (summary["tp"], summary["fp"], summary["fn"]) == (1, 0, 0)


def test_a_cell_cut_from_a_tile_is_named_by_its_place_in_the_slide(prepared):
    cut_cells(dataset := open_dataset(prepared[0].out))
    assert (prepared[0].slides["Doe complete.tif"].id, *around(*SEAM)) in map(address, dataset.samples)


def test_training_takes_some_empty_tiles_of_every_slide_and_scoring_all(prepared):
    for split, count in (("train", 5), ("test", 8)):
        dataset = open_dataset(prepared[0].out)
        for sample in dataset.samples:
            sample.split = split
        del dataset.samples[next(row for row, sample in enumerate(dataset.samples) if sample.cells)]
        thin_empty_tiles(dataset)
        assert (len(dataset.samples), len({sample.picture for sample in dataset.samples})) == (
            count - (split == "test"),
            4,
        )


def test_a_second_run_cuts_only_what_is_new_changed_or_unfinished(prepared, source, tmp_path, capsys):
    before, folder, store = prepared[0], shutil.copytree(source, tmp_path / "in"), tmp_path / "store"
    shutil.copytree(before.out, store)
    (store / "slides" / before.keys["Doe unmarked.tif"] / "tiles.json").unlink()
    write_qupath(folder / "Doe around.geojson", [("SCC", around(*MARKED))])
    write_slide(folder / "finer.tif", with_cells(glass(1200, 1200), [(600, 600)], 48), mpp=0.2)
    write_qupath(folder / "finer.geojson", [("AGC", around(600, 600, 50))])
    whole = write_slide(folder / "rotten.tif", with_cells(glass(2000, 1200, 7), SPOTS)).read_bytes()
    (folder / "rotten.tif").write_bytes(whole[:5000] + bytes(5000) + whole[10_000:])
    (folder / "short.svs").write_bytes(whole[:50_000])
    with pytest.raises(SystemExit) as ended:
        main(["prepare", str(folder), "--out", str(store)])
    out, err = capsys.readouterr()
    assert ended.value.code == 2
    assert "Images: 3 cut and 2 done already" in out
    assert all(f"{folder}/{name} is " in err for name in ("rotten.tif", "short.svs"))
    dataset = open_dataset(str(store))
    assert dataset.class_counts() == {"LSIL": 1, "AGC": 1, "HSIL": 1, "SCC": 1}
    assert [cell.box for each in dataset.samples for cell in each.cells if cell.label == "AGC"] == [
        around(240, 240, 20)
    ]
    assert len(list((store / "slides").iterdir())) == 5


def test_a_run_that_knows_less_of_a_slide_takes_nothing_from_the_store(cluster, tmp_path):
    lab, store = write_lab(tmp_path / "lab", slides=3), tmp_path / "store"
    (tmp_path / "own.csv").write_text("class,binary\nnegative,normal\nLSIL,abnormal")

    def held():
        samples = sorted(open_dataset(str(store)).samples, key=lambda sample: sample.name)
        return [(each.name, each.cells, each.label, each.sources, each.attributes) for each in samples]

    cytoray.prepare(lab, store, hierarchy=str(tmp_path / "own.csv"))
    before = held()
    (lab / "Doex.geojson").unlink()
    for name in ("Doe.tif", "Doex.tif", "Doexx.tif"):
        cytoray.prepare(lab / name, store)
    assert held() == before
    assert open_dataset(str(store)).hierarchy.name == "own"


def test_nothing_that_names_a_patient_reaches_the_store(cluster, tmp_path):
    (tmp_path / "in").mkdir()
    red = np.full((300, 300, 3), (255, 0, 0), np.uint8)
    with tifffile.TiffWriter(tmp_path / "in/Jane Doe.svs") as tiff:
        header = "Aperio Image Library v1\n900x600 (256x256) JPEG/RGB Q=70|MPP = 0.5|Title = Jane Doe"
        tiff.write(
            with_cells(glass(900, 600), [MARKED]),
            tile=(256, 256),
            compression="jpeg",
            description=header,
            metadata=None,
        )
        tiff.write(glass(90, 60), description="Aperio Image Library v1\nthumbnail", metadata=None)
        tiff.write(red, description="Aperio Image Library v1\nlabel 300x300", subfiletype=1, metadata=None)
    Image.fromarray(red).save(tmp_path / "in/Jane Doe label.jpg")
    (tmp_path / "in/manifest.csv").write_text("file,patient,site,DOB\nJane Doe.svs,Doe-1,north,1961-02-03")
    result = cytoray.prepare(tmp_path / "in", tmp_path / "store")
    files = [file for file in (tmp_path / "store").rglob("*") if file.is_file()]
    stored = b"".join(str(file.relative_to(tmp_path)).encode() + file.read_bytes() for file in files).lower()
    assert [word for word in (b"jane", b"doe-1", b"1961-02", b"north") if word in stored] == [b"north"]
    (sample,) = open_dataset(result.out).samples
    for picture in (read_sample(sample), Image.open(result.slides["Jane Doe.svs"].overview)):
        assert np.abs(np.asarray(picture, int) - red[0, 0]).sum(2).min() > 100


def test_a_folder_of_other_files_or_another_scale_is_refused(prepared, source):
    for out, options, message in (
        (source, {}, "holds other files"),
        (prepared[0].out, {"tile_mpp": 1}, "another scale"),
    ):
        with pytest.raises(cytoray.UserError, match=message):
            cytoray.prepare(source, out, **options)


def test_memory_does_not_grow_with_the_slide(tmp_path, monkeypatch):
    monkeypatch.setattr("cytoray.slides.tiff._CACHE_BYTES", 2**22)  # So that the smaller slide fills it too.
    tile = with_cells(glass(256, 256), [(128, 128)])

    def peak(columns):
        shape, path = (1024, 256 * columns, 3), tmp_path / f"{columns}.tif"
        tifffile.imwrite(
            path, iter([tile] * 4 * columns), shape=shape, dtype="uint8", tile=(256, 256), compression="jpeg"
        )
        (sample,) = open_dataset(str(path), Reading(mpp=0.25)).samples
        tracemalloc.start()
        kept = sum(len(task().tiles) for task in Cutting.of(sample, 0.25, False, str(tmp_path / "out")).tasks())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert kept == columns // 4
        return most

    assert peak(320) < 1.2 * peak(32)


@pytest.mark.slow
def test_a_detector_trains_from_slides_and_is_scored_on_an_unseen_site(tmp_path):
    lab, settings = write_lab(tmp_path / "lab"), TINY | {"tiles.normalise_stain": True, "phase_one.steps": 80}
    trained = cytoray.train("pgcc", lab, recipe="quick", settings=settings, name="slides", hold_out="site=north")
    assert (trained.metrics["test"]["groups"], trained.metrics["test"]["cells"]) == (4, 12)
    assert trained.metrics["test"]["ap50_any"] > 0.5
    assert not any("Doe" in file.read_text() for file in Path(trained.out).glob("*.[jc]s*"))
    card = cytoray.load(trained.model).card
    assert (card.mpp, len(card.tiling.stain)) == (0.5, 3)
    store = cytoray.prepare(lab, tmp_path / "store").out
    for data in (lab, store):
        scored = cytoray.evaluate(trained.model, data, by="Site", out=tmp_path / "scored").metrics
        assert scored["by"]["values"] == {"north": scored["test"]}
        assert scored["test"]["ap"] == pytest.approx(trained.metrics["test"]["ap"], abs=1e-3)
    assert "By Site" in (tmp_path / "scored/report.html").read_text()
    foreseen = [cytoray.inspect(data, out=tmp_path)["splits"] for data in (lab, store)]
    assert [split["classes"] for split in foreseen[0].values()] == [split["classes"] for split in foreseen[1].values()]
    assert Image.open(tmp_path / "contact_sheet.jpg").height > 300


@pytest.mark.slow
def test_one_command_trains_from_slides_in_a_bucket(tmp_path, monkeypatch):
    with bucket("lab", monkeypatch) as s3:
        s3.put(str(write_lab(tmp_path / "slides")), "lab/slides", recursive=True)
        options = [f"--set={name}={value}" for name, value in TINY.items()]
        command = [sys.executable, ROOT / "jobs/pgcc.py", "--data=s3://lab/slides", "--storage=s3://lab/work", *options]
        variables = os.environ | {"CYTORAY_HOME": str(tmp_path / "home")}
        subprocess.run([*command, "--out=s3://lab/out"], env=variables, check=True, timeout=400)
        s3.invalidate_cache()
        assert json.loads(s3.cat("lab/out/metrics.json"))["data"]["objects"] == 32
        assert len(s3.ls("lab/work/prepared/slides")) == 12
