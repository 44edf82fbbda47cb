import numpy as np
from PIL import Image

from cytoray.data.dataset import open_dataset
from cytoray.data.stain import fit_stain, normalise_stain
from cytoray.data.tiling import TileSettings, Tiling, fit_tiling
from cytoray.recipes import restore
from slide_helpers import glass, with_cells


def at_another_site(image):
    light = np.array([235, 225, 200]) * (np.asarray(image) / 255) ** np.array([1.4, 0.8, 1.2])
    return Image.fromarray(light.round().astype(np.uint8))


def test_a_tiling_records_the_stain_and_brings_another_sites_images_to_it(smears):
    samples = open_dataset(str(smears)).samples
    home = Image.open(samples[0].uri)

    def gap(normalise):
        fitted = fit_tiling(samples, samples[0].boxes(), TileSettings(normalise_stain=normalise))
        tiling = restore(Tiling, vars(fitted))
        first, second = (next(tiling.cut(image)).astype(int) for image in (home, at_another_site(home)))
        return np.abs(first - second).mean()

    assert gap(True) < 2 < 20 < gap(False)


def test_a_lone_dark_cell_stays_dark_and_glass_stays_empty():
    reference = fit_stain([Image.fromarray(with_cells(glass(200, 200), [(100, 100)], 80))])
    lone = np.asarray(
        normalise_stain(Image.fromarray(with_cells(glass(900, 900), [(50, 50)], 15, (9, 9, 9))), reference)
    )
    assert lone[50, 50].max() < 15
    assert lone[200:].min() > 240
