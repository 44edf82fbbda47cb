import json

import numpy as np

from cytoray.data.dataset import open_dataset
from cytoray.data.nuclei import count_nuclei
from cytoray.data.synthetic import LOOKS, Smears, write_smears
from cytoray.slides.images import read_image


def area(outline):
    x, y = np.reshape(outline, (-1, 2)).T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_the_seed_decides_and_noise_touches_only_abnormal_labels(tmp_path):
    for name, changes in {"clean": {}, "noisy": {"label_noise": 0.5}, "other": {"seed": 1}}.items():
        write_smears(str(tmp_path / name), Smears(images=8, **changes))
    clean, noisy, other = (open_dataset(str(tmp_path / name)).samples for name in ("clean", "noisy", "other"))
    assert [sample.content for sample in clean] == [sample.content for sample in noisy]
    assert clean[0].content != other[0].content
    entries = json.loads((tmp_path / "noisy/annotations.json").read_text())["annotations"]
    errors = np.array([[entry["true_category_id"], entry["category_id"]] for entry in entries])
    assert (errors[errors[:, 0] == 1] == 1).all()
    assert 0.2 < np.abs(np.diff(errors[errors[:, 0] > 1])).mean() < 0.8


def test_the_nuclear_ratio_rises_with_the_grade(smears):
    ratios = {name: [] for name in LOOKS}
    for entry in json.loads((smears / "annotations.json").read_text())["annotations"]:
        ratios[list(LOOKS)[entry["category_id"] - 1]].append(area(entry["nuclei"][0]) / area(entry["segmentation"][0]))
    medians = [np.median(ratios[name]) for name in ("NILM", "ASC-US", "LSIL", "ASC-H", "HSIL")]
    assert medians == sorted(medians)


def test_counting_nuclei_tells_clusters_from_single_cells(smears):
    right = {False: [], True: []}
    dataset = open_dataset(str(smears))
    for sample in dataset.samples:
        pixels = np.asarray(read_image(sample.uri))
        for cell in sample.cells:
            x0, y0, x1, y1 = map(round, cell.box)
            if cell.label != "NILM":
                right[cell.cluster].append((count_nuclei(pixels[y0:y1, x0:x1]) >= 2) == cell.cluster)
    assert dataset.synthetic
    assert min(np.mean(right[False]), np.mean(right[True])) > 0.9
