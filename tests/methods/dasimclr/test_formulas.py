import math

import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.svm import OneClassSVM
from torch.nn import functional

from cytoray.data.training_tiles import IGNORED, PADDING
from cytoray.methods.backbones import Backbone
from cytoray.methods.dasimclr.model import Network, decide, draw_evenly
from cytoray.methods.dasimclr.one_class import abnormality, fit_one_class
from cytoray.methods.dasimclr.recipe import FeatureSettings, OneClassSettings
from cytoray.methods.screening import is_normal, nuclear_darkness
from cytoray.training.contrastive import nt_xent
from slide_helpers import glass, with_cells

NORMAL, UNSEEN = torch.randn(300, 6, generator=torch.Generator().manual_seed(0)).split([250, 50])


def test_nt_xent_by_hand_with_a_tiles_other_copy_as_a_negative():
    """One tile, two shifts. Each view agrees with its partner, and is at a right angle to the other two."""
    views = torch.tensor([[[[2.0, 0], [1, 0]], [[0, 1], [0, 3]]]])
    assert nt_xent(views, 0.5).item() == pytest.approx(-math.log(math.e**2 / (math.e**2 + 2)))


@pytest.mark.parametrize("model", ["kde", "ocsvm", "gmm"])
def test_each_model_is_scikit_learns_but_for_scale(model):
    normal, unseen = (functional.normalize(rows - NORMAL.mean(0), dim=1).double().numpy() for rows in (NORMAL, UNSEEN))
    expected = {
        "kde": lambda: KernelDensity(bandwidth=0.2**0.5).fit(normal).score_samples(unseen),
        "ocsvm": lambda: np.log(OneClassSVM(gamma=2.5, nu=0.5).fit(normal).score_samples(unseen)),
        "gmm": lambda: GaussianMixture(1, reg_covar=0.1 / 6).fit(normal).score_samples(unseen),
    }[model]()
    ours = abnormality(UNSEEN, fit_one_class(NORMAL, OneClassSettings(model, 0.2, components=1), 0), 0.2)
    assert np.corrcoef(ours, expected)[0, 1] < -0.999
    assert ours.min() >= 0


@pytest.mark.parametrize("local", [False, True])
def test_the_heat_map_is_hottest_where_a_tile_is_unlike_the_normal_ones(local):
    references = NORMAL * torch.tensor([1, 1, 1, 1, 1, 0]) + 1 - torch.eye(6)[5]
    places = references[:16].T.reshape(1, 6, 4, 4).clone()
    places[0, 5, 1, 2] = 9
    network = Network(Backbone(), FeatureSettings(local=local), OneClassSettings(), 14)
    batch = {"places": places, "stained": torch.ones(1), "nuclei": torch.ones(1, 4, 4)}
    with torch.no_grad():
        heat = decide(network, fit_one_class(references, network.one_class, 0), batch)[1]
    assert heat.argmax() == 6


def test_references_are_drawn_evenly_from_any_number():
    rows = draw_evenly(torch.arange(100_000.0)[:, None].split(1000), 2000, torch.Generator().manual_seed(0))[1]
    assert len(rows.unique()) == 2000
    assert (torch.histc(rows, 4, 0, 100_000) - 500).abs().max() < 70


def test_a_tile_with_a_lesions_centre_or_much_of_its_box_is_not_normal():
    boxes = torch.tensor([[0, 0, 0, 0], [10, 10, 20, 20], [96, 0, 130, 50], [94, 0, 130, 99]]).float()[:, None]
    tiles = {
        "pixels": torch.zeros(4, 100, 100, 3),
        "boxes": boxes,
        "labels": torch.tensor([[PADDING], [0], [IGNORED], [IGNORED]]),
    }
    assert is_normal(tiles).tolist() == [True, False, True, False]


def test_a_large_nucleus_is_dark_and_neither_a_leukocyte_nor_orange_cytoplasm_is():
    drawn = (10, (40, 30, 90)), (4, (40, 30, 90)), (40, (240, 120, 30))
    tiles = np.stack([with_cells(glass(96, 96), [(48, 48)], radius, colour, colour) for radius, colour in drawn])
    large, leukocyte, orange = nuclear_darkness(torch.from_numpy(tiles), 14).amax((1, 2, 3))
    assert large > 0.4 > 0.1 > max(leukocyte, orange)
