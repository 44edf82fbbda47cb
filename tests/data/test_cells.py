import numpy as np
import pytest
from PIL import Image

from cytoray.data.cells import cut_cells, group_folds, relabel
from cytoray.data.dataset import open_dataset
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from helpers import write_coco, write_image

TABLE = "image,x0,y0,x1,y1,label\nfield 0.png,4,6,24,30,hsil\nFIELD 1.png,7,6,27,30,ignore\n"


@pytest.fixture
def cells(tmp_path):
    write_coco(tmp_path / "data", [["LSIL", "LSIL"], ["NILM", "LSIL"]])
    cut_cells(dataset := open_dataset(str(tmp_path / "data")))
    dataset.samples.sort(key=lambda cell: cell.name)
    return dataset


def test_a_cell_is_its_box_and_glass_beyond_the_edge(cells, tmp_path):
    assert np.array_equal(read_sample(cells.samples[1]), np.asarray(Image.open(cells.samples[1].uri))[6:30, 7:27])
    write_image(tmp_path / "cric/a.png")
    (tmp_path / "cric/a.csv").write_text("image_filename,bethesda_system,nucleus_x,nucleus_y\na.png,HSIL,5,6")
    cut_cells(dataset := open_dataset(str(tmp_path / "cric")))
    pixels = np.asarray(read_sample(dataset.samples[0]))
    assert np.array_equal(pixels[45, 45], Image.open(tmp_path / "cric/a.png").getpixel((5, 6)))
    assert (pixels.shape, pixels[:39].min()) == ((90, 90, 3), 255)


@pytest.mark.parametrize("saved", [TABLE, "My review\r\n" + TABLE.replace(",", ";")])
def test_a_table_relabels_and_leaves_out(saved, cells, tmp_path):
    (tmp_path / "labels.csv").write_text(saved)
    relabel(cells, str(tmp_path / "labels.csv"))
    assert [(cell.label, cell.cells[0].label) for cell in cells.samples] == [
        (name, name) for name in ("HSIL", "LSIL", "NILM")
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4,6,24", "9,6,24", "line 2: the data has no such cell"),
        ("hsil", "HSLI", "line 2.*Did you mean HSIL"),
        ("FIELD 1.png,7,6,27", "field 0.png,4,6,24", "line 3 gives a cell another"),
    ],
)
def test_a_wrong_row_is_named(old, new, message, cells, tmp_path):
    (tmp_path / "labels.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(UserError, match=message):
        relabel(cells, str(tmp_path / "labels.csv"))


@pytest.mark.parametrize(("keep_size", "side"), [(0, 64), (0.5, 32), (1, 16)])
def test_a_small_cell_is_centred_at_a_size_that_follows_its_own(keep_size, side):
    (tile,) = Tiling(0.5, 64, 64, 0, keep_size=keep_size).cut(Image.new("RGB", (32, 16)))
    rows, columns = np.nonzero(tile[..., 0] == 0)
    assert (np.ptp(columns) + 1, np.ptp(rows) + 1, columns.mean(), rows.mean()) == (side, side // 2, 31.5, 31.5)


def test_folds_keep_groups_whole_and_spread_a_rare_class():
    samples = [Sample("", label="rare" if n in (0, 1, 30, 50, 70) else "common", group=str(n // 2)) for n in range(80)]
    folds = group_folds(samples, 4)
    assert (folds[::2] == folds[1::2]).all()
    assert sorted(folds[[0, 30, 50, 70]]) == [0, 1, 2, 3]
    assert np.bincount(folds).min() >= 18
