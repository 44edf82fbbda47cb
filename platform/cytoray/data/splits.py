"""Stratified splits by group, remembered so that a group never changes sides by chance."""

import time
from collections import Counter
from collections.abc import Iterable

import numpy as np

from cytoray import storage
from cytoray.data.groups import NOT_STATED, by_attribute, by_group, identities, identities_of, without_groups
from cytoray.data.samples import SPLITS, Dataset, Sample, Split
from cytoray.data.tables import fold
from cytoray.errors import UserError, counted, suggest

FORMAT = 1
SHARES = np.array([0.7, 0.15, 0.15])


def assign_splits(dataset: Dataset, ledger: str, remember: bool = True, seen: Iterable[str] = ()) -> None:
    """Gives every sample a split: the data set's own, else the one stored under `ledger`, else a new one.

    A new one is `train` for the ids in `seen`, which the starting weights were trained on.
    """
    groups = by_group(dataset.samples)
    stored = _read_ledger(ledger)
    placed = dict.fromkeys(seen, SPLITS[0]) | stored
    given = {sample.split for sample in dataset.samples} - {None}
    # Data that bring only some splits give up part of their training images for the others.
    open_splits = [split for split in SPLITS if split == "train" or split not in given]
    chosen: dict[str, Split] = {}
    allowed: dict[str, list[Split]] = {}
    straddling = 0
    for group, samples in groups.items():
        named = {sample.split for sample in samples if sample.split}
        remembered = {placed[key] for sample in samples for key in identities(sample) if key in placed}
        straddling += len(named or remembered) > 1
        if len(named) > 1 or named - {"train"}:
            chosen[group] = min(named, key=SPLITS.index)
            continue
        allowed[group] = open_splits if named else list(SPLITS)
        if remembered := remembered.intersection(allowed[group]):
            chosen[group] = min(remembered, key=SPLITS.index)
    _stratify(groups, chosen, allowed)
    for group, samples in groups.items():
        for sample in samples:
            sample.split = chosen[group]
    if straddling:
        dataset.notes.append(f"{straddling} groups had images in two splits. Each went whole to the earlier split.")
    if empty := [split for split in SPLITS if not dataset.part(split)]:
        raise UserError(
            f"{dataset.uri} has {len(groups)} groups of images (patients, slides or fields), which leaves none for "
            f"the {empty[0]} split. Add data, or check --group-by."
        )
    if remember:
        _add_to_ledger(dataset, ledger, stored)


def train_only(added: Dataset, ledger: str, held_out: str | None) -> list[str]:
    """Puts new groups in the training split. Those of the others are left out, and returned by name."""
    stored = _read_ledger(ledger)
    barred = identities_of(sample for sample in added.samples if is_held_out(sample, held_out))
    kept = without_groups(added.samples, barred | {key for key, split in stored.items() if split != "train"})
    left_out = sorted({sample.name for sample in added.samples} - {sample.name for sample in kept})
    added.samples = kept
    for sample in kept:
        sample.split = "train"
    _add_to_ledger(added, ledger, stored)
    return left_out


def remember_splits(dataset: Dataset, ledger: str) -> None:
    _add_to_ledger(dataset, ledger, _read_ledger(ledger))


def _add_to_ledger(dataset: Dataset, ledger: str, stored: dict[str, Split]) -> None:
    current = {key: sample.split for sample in dataset.samples for key in identities(sample)}
    if new := {key: split for key, split in current.items() if stored.get(key) != split}:
        storage.write_json(f"{ledger}/{time.time_ns()}-{storage.digest(new)}.json", {"format": FORMAT, "splits": new})


def ledger_of(root: str, held_out: str | None) -> str:
    """Splits that hold out a site are remembered apart, so that they move no group of the usual split."""
    return f"{root}/held-out-splits/{storage.digest(held_out.casefold())}" if held_out else f"{root}/splits"


def hold_out(dataset: Dataset, rule: str) -> None:
    """Makes the images with `column=value` the test split, and leaves the others to training and validation."""
    column, equals, value = rule.partition("=")
    if not equals:
        raise UserError(f"--hold-out {rule}: write it as column=value, such as site=north.")
    parts = by_attribute(dataset.samples, column)
    held = next((samples for name, samples in parts.items() if name.casefold() == value.strip().casefold()), None)
    if held is None or len(parts) < 2:
        remedy = suggest(value, parts) if held is None else "It is the only one, which leaves nothing to train on."
        raise UserError(f"--hold-out {rule}: cannot hold out {value!r}. {remedy}")
    names, groups = {sample.name for sample in held}, {sample.group for sample in held}
    barred = [s for s in dataset.samples if s.name not in names and (s.group in groups or s.split == "test")]
    unknown = [sample for sample in parts.get(NOT_STATED, ()) if sample.name not in names]
    for what, samples in (
        (f"Left out, since they share a patient with {rule} or are in the data's own test split", barred),
        (f"Left out, since their {column} is not stated and might be {value}", unknown),
    ):
        dataset.notes += counted(what, list(dict.fromkeys(sample.picture for sample in samples)))
    left_out = {sample.name for sample in (*barred, *unknown)}
    dataset.samples = [sample for sample in dataset.samples if sample.name not in left_out]
    for sample in dataset.samples:
        sample.split = "test" if sample.name in names else sample.split or "train"
    dataset.notes.append(f"The test split is {rule}, of which training sees nothing.")


def is_held_out(sample: Sample, rule: str | None) -> bool:
    column, _, value = (rule or "").partition("=")
    return bool(rule) and sample.attributes.get(fold(column), "").casefold() == value.strip().casefold()


def _read_ledger(ledger: str) -> dict[str, Split]:
    """The ledger is only ever added to, so that two jobs cannot undo each other's entries."""
    stored: dict[str, Split] = {}
    for entry in storage.list_files(ledger):
        stored.update(storage.read_versioned(entry, FORMAT)["splits"])
    return stored


def _stratify(groups: dict[str, list[Sample]], chosen: dict[str, Split], allowed: dict[str, list[Split]]) -> None:
    """Places the remaining groups, rarest class first, each where that class is most lacking."""
    counts = {
        group: Counter(cell.label for sample in samples for cell in sample.cells) for group, samples in groups.items()
    }
    pictures = {group: {sample.picture: sample.label for sample in samples} for group, samples in groups.items()}
    for group, labelled in pictures.items():
        counts[group].update(f"whole {label}" for label in labelled.values() if label)
    labels = sorted({label for count in counts.values() for label in count})
    # Per group: its share of each class, by cells and by groups alike, and then of all images.
    cells = np.array([[counts[group][label] for label in labels] for group in groups], float).reshape(len(groups), -1)
    sizes = np.array([[len(names)] for names in pictures.values()], float)
    holders = (cells > 0).sum(0)
    shares = np.hstack([(cells / cells.sum(0) + (cells > 0) / holders) / 2, sizes / sizes.sum()])
    rarity = np.append(holders, len(groups) + 1)
    rarest = np.where(shares > 0, rarity, np.inf).argmin(1)

    names = list(groups)
    filled = np.zeros((len(SPLITS), shares.shape[1]))
    for row, group in enumerate(names):
        if group in chosen:
            filled[SPLITS.index(chosen[group])] += shares[row]
    for row in sorted(range(len(names)), key=lambda row: (rarity[rarest[row]], -shares[row, rarest[row]], names[row])):
        group = names[row]
        if group not in chosen:
            # How full each split would be of what this group holds, halfway through adding it.
            fullness = (filled + shares[row] / 2) / SHARES[:, None]
            cost = fullness @ (shares[row] / shares[row].sum())
            cost[[SPLITS.index(split) for split in SPLITS if split not in allowed[group]]] = np.inf
            index = int(cost.argmin())
            remaining = len(names) - len(chosen)
            unfilled = [i for i in range(len(SPLITS)) if not filled[i].any() and SPLITS[i] in allowed[group]]
            index = unfilled[0] if len(unfilled) >= remaining else index
            chosen[group] = SPLITS[index]
            filled[index] += shares[row]
