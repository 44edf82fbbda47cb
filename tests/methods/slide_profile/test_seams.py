"""The way from a slide to its findings, with a U-Net that is replaced by a rule, so that the answer is known."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cytoray.data.hierarchy import load_hierarchy
from cytoray.data.slide_windows import strips
from cytoray.data.synthetic import MPP, Smears, write_smears
from cytoray.data.tiling import Tiling
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods.backbones import Backbone
from cytoray.methods.cells.network import Architecture, CellNet
from cytoray.methods.cells.recipe import PredictSettings
from cytoray.methods.profiling import PROFILE
from cytoray.methods.slide_profile.model import Network, Profiler, margin_for
from cytoray.methods.slide_profile.recipe import Thresholds, UNetSettings
from cytoray.methods.slide_profile.unet import UNet
from cytoray.slides.files import open_slide
from cytoray.slides.squamous import squamous_nuclei
from cytoray.training.stages import prefixed
from helpers import CPU
from slide_helpers import glass, with_cells, write_slide

MARGIN = margin_for(32, 0.5)
TILING = Tiling(1, 128 + 2 * MARGIN, 96 + 2 * MARGIN, 2 * MARGIN, padded=True)


@pytest.fixture(scope="module")
def profiler():
    torch.manual_seed(0)
    unet = UNetSettings(Backbone("test_resnet", "random"), (8,))
    architecture = Architecture(Backbone("test_convnext", "random"), 1, 0, 2)
    taxonomy = Taxonomy.of(load_hierarchy("bethesda"), {"NILM": 1, "LSIL": 1}, "finest")
    network = Network(unet, architecture, None, taxonomy, PredictSettings(), Thresholds(), 0.5, 32, TILING)
    weights = prefixed("segmenter.", UNet(unet).state_dict()) | prefixed(
        "classifier.", CellNet(architecture).state_dict()
    )
    profiler = Profiler(
        network, weights | {"calibration.factor": torch.ones(()), "calibration.offsets": torch.zeros(2)}, CPU
    )
    profiler.unet = lambda images: torch.tensor([0, 0, 50.0]).view(3, 1, 1) * (0.4 - images[:, :1])
    return profiler


@settings(max_examples=12)
@given(st.integers(0, 127), st.integers(0, 95), st.sampled_from([0.25, 0.5]))
@torch.no_grad()
def test_no_cell_is_lost_or_doubled_wherever_the_seams_fall(profiler, tmp_path_factory, dx, dy, mpp):
    centres = np.array([(x + dx + y // 9, y + dy) for x in range(30, 400, 57) for y in range(30, 250, 61)]) * 0.5 / mpp
    size = round(900 * 0.5 / mpp), round(380 * 0.5 / mpp)
    pixels = with_cells(glass(*size), centres.tolist(), 12 / mpp)
    path = str(write_slide(tmp_path_factory.mktemp("slide") / "a.tif", pixels, mpp))
    kind, tiling = PROFILE.of(dataclasses.asdict(profiler.network)), dataclasses.replace(TILING, scale=mpp / 0.5)
    with open_slide(path) as slide:
        blocks = [pair for strip in strips(0, path, slide, mpp, tiling) for pair in strip()]
    found = [
        each
        for _, tiles in blocks
        if len(tiles)
        for each in kind.on_host(profiler.decide(profiler.survey(torch.tensor(tiles))))
    ]
    by_tile = dict(zip((tile for block, _ in blocks for tile in block.tiles), found, strict=True))
    count = len(tiling.origins(size))
    assert len(by_tile) < count == sum(block.covers for block, _ in blocks), "glass is skipped, and accounted for"
    nothing = found[0][np.zeros(0, int)]
    cells = kind.findings(
        kind.join([by_tile.get(n, nothing) for n in range(count)], tiling, size), ["NILM", "LSIL"], 0.5
    )
    distances = np.linalg.norm(cells.boxes.reshape(-1, 1, 2, 2).mean(2) - centres, axis=2) * mpp
    assert len(cells) == len(centres)
    assert distances.min(0).max() < 1
    assert cells.areas == pytest.approx(np.pi * 4**2, rel=0.2)


def test_each_squamous_cell_is_counted_once_across_blocks(tmp_path):
    centres = [(x, y) for x in range(60, 4400, 131) for y in (70, 200)]
    path = str(
        write_slide(tmp_path / "a.tif", with_cells(glass(4500, 270), centres, 50, cytoplasm=(200, 215, 220)), 0.3)
    )
    with open_slide(path) as slide:
        blocks = [block for strip in strips(0, path, slide, 0.3, Tiling(1, 512, 256, 60)) for block, _ in strip()]
    assert len(blocks) > 2
    assert sum(block.squamous_cells for block in blocks) == len(centres)


def test_the_estimate_of_squamous_cells_ignores_leukocytes(tmp_path):
    write_smears(str(tmp_path), Smears(images=6))
    drawn = (tmp_path / "annotations.json").read_text().count('"true_category_id"')
    images = (Image.open(file).reduce(round(1 / MPP)) for file in (tmp_path / "images").iterdir())
    assert 0.6 * drawn < sum(len(squamous_nuclei(np.asarray(image))) for image in images) < 1.1 * drawn
    leukocytes = np.random.default_rng(0).integers(0, 300, (150, 2)).tolist()
    assert not len(squamous_nuclei(with_cells(glass(300, 300), leukocytes, 5)))
