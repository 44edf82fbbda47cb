import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoray import storage
from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.data.tiling import Tiling
from cytoray.data.training_tiles import IGNORED, build_tiles, open_tiles, read_parts
from cytoray.errors import UserError
from cytoray.slides.images import read_image
from helpers import write_coco


@given(st.integers(1, 3000), st.integers(0, 64), st.floats(0.2, 1))
def test_tiles_cover_the_image_and_overlap(width, overlap, scale):
    tiling = Tiling(scale, 128, 128, overlap)
    starts, _ = tiling.starts((width, 10))
    assert starts[0] == 0
    assert starts[-1] + 128 >= tiling.scaled((width, 10))[0]
    assert (np.diff(starts) <= 128 - overlap).all()


@pytest.fixture
def dataset(tmp_path):
    write_coco(tmp_path / "data", [["LSIL"]] * 8)
    dataset = open_dataset(str(tmp_path / "data"))
    assign_splits(dataset, str(tmp_path / "ledger"))
    return dataset


def test_a_store_on_another_file_system_holds_pixels_and_boxes(dataset, tmp_path):
    store = build_tiles(dataset, Tiling(1, 48, 48, 8), f"memory://{tmp_path}")
    rows = store.unpack(pa.concat_tables(read_parts(store.files("train"))), "train")
    image = np.asarray(read_image(dataset.part("train")[0].uri))
    assert (rows["pixels"][0] == image[:, :48]).all()
    assert (rows["pixels"][1] == image[:, 16:]).all()
    assert rows["boxes"][:2, 0].tolist() == [[4, 6, 24, 30], [0, 6, 8, 30]]
    assert rows["labels"][:2, 0].tolist() == [0, IGNORED]
    assert len(rows["pixels"]) == store.tiles["train"] == 2 * len(dataset.part("train"))


def test_a_store_is_reused_until_a_label_changes(dataset, tmp_path):
    written = []
    uris = [build_tiles(dataset, Tiling(1, 64, 64, 8), str(tmp_path), written.append).uri for _ in range(2)]
    dataset.samples[0].cells[0] = dataset.samples[0].cells[0]._replace(box=(1, 1, 20, 20))
    assert uris[0] == uris[1] != build_tiles(dataset, Tiling(1, 64, 64, 8), str(tmp_path), written.append).uri
    assert len(written) == 2


def test_a_later_format_is_refused(dataset, tmp_path):
    manifest = f"{build_tiles(dataset, Tiling(1, 64, 64, 8), str(tmp_path)).uri}/manifest.json"
    storage.write_json(manifest, json.loads(storage.read_text(manifest)) | {"format": 99})
    with pytest.raises(UserError, match="Upgrade cytoray"):
        open_tiles(manifest.rpartition("/")[0])
