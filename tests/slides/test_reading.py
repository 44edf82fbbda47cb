import pickle

import fsspec
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cytoray
from cytoray.data.cutting import Cutting
from cytoray.data.dataset import Reading, open_dataset
from cytoray.errors import UserError
from cytoray.slides.files import is_slide, open_slide
from cytoray.slides.grid import Grid
from cytoray.slides.slide import Level, PlainSlide
from cytoray.slides.vendor import VendorSlide
from helpers import SHARED, needs_shared
from slide_helpers import write_slide

PIXELS = np.random.default_rng(0).integers(0, 256, (600, 700, 3), np.uint8)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_a_window_is_the_pixels_and_glass_beyond_the_edge(planar, tmp_path):
    stored = PIXELS if planar == "contig" else PIXELS.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, tile=(256, 256), photometric="rgb", planarconfig=planar)
    with open_slide(str(tmp_path / "a.tif")) as slide:
        window = slide.read(1, 200, 250, 520, 400)
    assert np.array_equal(window[:350, :500], PIXELS[250:, 200:])
    assert (window[350:] == 255).all()
    assert (window[:, 500:] == 255).all()


def test_a_level_serves_a_scale_that_is_nearly_its_own(tmp_path):
    """Each level has one colour here, which tells from which a window came."""
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for side, colour in ((2051, 10), (512, 100), (128, 200)):
            tiff.write(
                np.full((side, side, 3), colour, np.uint8), tile=(128, 128), subfiletype=int(colour > 10), metadata=None
            )
    with open_slide(str(tmp_path / "a.tif")) as slide:
        colours = [slide.read(1 / downsample, 8, 8, 9, 9).mean() for downsample in (0.5, 3.5, 3.99, 4.01, 10, 16, 40)]
    assert colours == [10, 10, 100, 100, 100, 200, 200]


def test_resampled_windows_join_without_a_seam():
    image = Image.fromarray(PIXELS // 2 + 64)  # So that the filter's overshoot is not clipped.
    whole, slide = np.asarray(image.resize((420, 360), Image.Resampling.BICUBIC), int), PlainSlide(image)
    joined = np.hstack([slide.read(0.6, 0, 0, 155, 360), slide.read(0.6, 155, 0, 265, 360)])
    assert np.abs(joined - whole).max() <= 1


@pytest.mark.parametrize("opened", [open_slide, VendorSlide])
def test_what_was_not_scanned_is_glass_and_not_black(opened, tmp_path):
    tiles = iter([np.full((256, 256, 3), 90, np.uint8), None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(256, 512, 3), dtype="uint8", tile=(256, 256), compression="zlib")
    with opened(str(tmp_path / "a.tif")) as slide:
        assert slide.read(1, 255, 0, 2, 1)[0, :, 0].tolist() == [90, 255]
    Image.new("RGBA", (9, 9)).save(tmp_path / "a.png")
    assert open_slide(str(tmp_path / "a.png")).read(1, 0, 0, 9, 9).min() == 255


@pytest.mark.parametrize("mpp", [None, 352.8, 0.0002])
def test_a_missing_or_absurd_scale_asks_for_one(mpp, tmp_path):
    write_slide(tmp_path / "a.tif", PIXELS, mpp)
    assert cytoray.inspect(tmp_path / "a.tif")["mpp"] is None
    with pytest.raises(UserError, match=r"a\.tif states no scale .* --mpp"):
        open_dataset(str(tmp_path))
    write_slide(tmp_path / "b.tif", PIXELS[100:], 0.5)
    assert [sample.mpp for sample in open_dataset(str(tmp_path), Reading(mpp=0.25)).samples] == [0.25, 0.5]


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "message"),
    [
        ((3, 64, 64), "CYX", "uint8", "fluorescence or multi-channel"),
        ((5, 64, 64), "CYX", "uint16", "fluorescence or multi-channel"),
        ((4, 64, 64, 3), "ZYXS", "uint8", "several planes"),
    ],
)
def test_what_is_not_one_brightfield_plane_is_refused_by_name(shape, axes, dtype, message, tmp_path):
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "a.ome.tif", np.zeros(shape, dtype), photometric=photometric, metadata={"axes": axes})
    with pytest.raises(UserError, match=rf"a\.ome\.tif .*{message}"):
        cytoray.inspect(tmp_path / "a.ome.tif")


def test_an_ome_pyramid_in_nanometres(tmp_path):
    stated = {f"PhysicalSize{axis}{unit}": value for axis in "XY" for unit, value in (("", 240), ("Unit", "nm"))}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(PIXELS, subifds=1, tile=(128, 128), metadata=stated)
        tiff.write(PIXELS[::2, ::2], subfiletype=1, tile=(128, 128))
    with open_slide(str(tmp_path / "a.ome.tif")) as slide:
        assert (slide.mpp, slide.levels[1]) == (pytest.approx(0.24), Level(350, 300, 2))
        assert np.array_equal(slide.read(0.5, 0, 0, 350, 300), PIXELS[::2, ::2])


def test_a_large_plain_image_is_a_slide_up_to_the_limit(tmp_path):
    Image.new("1", (9000, 40)).save(tmp_path / "wide.png")
    assert is_slide(str(tmp_path / "wide.png"))
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    with pytest.raises(UserError, match=r"more than 178 megapixels.*tiled"):
        cytoray.inspect(tmp_path / "huge.png")


def test_a_task_carries_no_open_file(tmp_path):
    write_slide(tmp_path / "in/a.tif", PIXELS)
    (sample,) = open_dataset(str(tmp_path / "in")).samples
    (task,) = Cutting.of(sample, 0.5, False, str(tmp_path / "out")).tasks()
    assert task().tiles == pickle.loads(pickle.dumps(task))().tiles != []


@given(st.tuples(st.integers(1, 90), st.integers(1, 90)), st.integers(3, 20), st.integers(0, 5))
def test_the_cores_of_the_blocks_cover_each_pixel_once(size, side, margin):
    grid, covered = Grid(size, side, margin), np.zeros(size, int)
    for place in (place for block in grid.blocks() for place in grid.places(block)):
        x0, y0, x1, y1 = grid.core(place)
        covered[x0:x1, y0:y1] += 1
        assert grid.place_of(x0, y0) == grid.place_of(x1 - 0.5, y1 - 0.5) == place
    assert (covered == 1).all()


@needs_shared
@pytest.mark.parametrize(
    ("name", "width", "height", "mpp"),
    [
        ("cmu-1-small-region.svs", 2220, 2967, 0.499),
        ("cmu-1-dicom", 2220, 2967, 0.499),
        ("no-mpp.svs", 4443, 3567, None),
        ("os-1-detail.ome.tif", 1101, 1101, 0.227),
        ("thinprep-field-4112x3008.jpg", 4112, 3008, None),
    ],
)
def test_public_slides(name, width, height, mpp):
    found = cytoray.inspect(SHARED / "slides" / name)
    assert (found["width"], found["height"], found["mpp"]) == (width, height, mpp and pytest.approx(mpp, abs=5e-4))


@needs_shared
def test_an_svs_has_openslides_pixels_and_a_dicom_slide_opens_from_any_storage():
    with openslide.OpenSlide(path := SHARED / "slides/cmu-1-small-region.svs") as peer:
        expected = np.asarray(peer.read_region((900, 1000), 0, (500, 400)).convert("RGB"), int)
    with open_slide(str(path)) as slide:
        assert np.abs(slide.read(1, 900, 1000, 500, 400) - expected).max() <= 1
    fsspec.filesystem("memory").put(str(SHARED / "slides/cmu-1-dicom"), "/bucket/one", recursive=True)
    (sample,) = open_dataset("memory://bucket").samples
    with open_slide(sample.uri) as slide:
        assert np.abs(slide.read(1, 900, 1000, 500, 400) - expected).mean() < 10
