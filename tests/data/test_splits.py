import shutil

import pytest

from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.groups import by_group
from cytoray.data.splits import assign_splits
from cytoray.errors import UserError
from helpers import write_coco


def split(folder, ledger, **options):
    dataset = open_dataset(str(folder), Reading(**options))
    assign_splits(dataset, str(ledger))
    return dataset


def sides(dataset):
    return {sample.name: sample.split for sample in dataset.samples}


def test_patients_stay_whole_and_a_rare_class_reaches_every_split(tmp_path):
    labels = [["SCC" if image in (3, 20, 41, 42, 77) else "LSIL"] for image in range(80)]
    write_coco(tmp_path / "data", labels, patients=[f"P{image // 2}" for image in range(80)])
    dataset = split(tmp_path / "data", tmp_path / "ledger")
    groups = by_group(dataset.samples)
    assert len(groups) == 40
    assert all(len({sample.split for sample in samples}) == 1 for samples in groups.values())
    assert all("SCC" in dataset.class_counts(name) for name in ("train", "val", "test"))
    assert 50 <= len(dataset.part("train")) <= 62


def test_a_split_survives_added_data_corrected_labels_and_a_move(tmp_path):
    write_coco(tmp_path / "first", [["LSIL"]] * 20)
    before = sides(split(tmp_path / "first", tmp_path / "ledger"))
    write_coco(tmp_path / "second", [["HSIL"]] * 7 + [["LSIL"]] * 30)
    assert before.items() <= sides(split(tmp_path / "second", tmp_path / "ledger")).items()
    assert not before.items() <= sides(split(tmp_path / "second", tmp_path / "another")).items()


def test_copies_of_an_image_are_one_group(tmp_path):
    write_coco(tmp_path, [["LSIL"]] * 3)
    shutil.copy(tmp_path / "field 0.png", tmp_path / "field 2.png")
    first, second, third = (sample.group for sample in open_dataset(str(tmp_path)).samples)
    assert first == third != second


def test_group_by_and_too_few_groups(tmp_path):
    write_coco(tmp_path / "data", [["LSIL"]] * 12)
    assert len(by_group(open_dataset(str(tmp_path / "data"), Reading(group_by=r"field (\d)")).samples)) == 10
    with pytest.raises(UserError, match="has 1 groups"):
        split(tmp_path / "data", tmp_path / "ledger", group_by="field")
