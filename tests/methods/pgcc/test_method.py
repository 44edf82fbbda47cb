import itertools

import pytest
import torch

from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.data.training_tiles import IGNORED
from cytoray.errors import UserError
from cytoray.methods import get_method
from cytoray.methods.backbones import BackboneSettings, Pyramid, starting_weights
from cytoray.methods.pgcc import losses
from cytoray.methods.pgcc.recipe import CorrectionSettings, LossSettings
from cytoray.recipes import override
from cytoray.training.hardware import autocast
from cytoray.training.stages import read_weights
from helpers import CPU, prepare, tiny_recipe, write_coco


def run(smears, root, changes=None, seed=0):
    job, feed = prepare(smears, root, changes, seed)
    return job(feed, lambda _: None)


def first_step(smears, root, changes):
    job, feed = prepare(smears, root, changes)
    stage = job.plan.stages[0]
    task = stage.build(stage.settings, read_weights(job.start))
    return task, next(feed.batches(4, task.showings, 0))


def plan(folder, changes=None):
    dataset = open_dataset(str(folder))
    assign_splits(dataset, f"{folder}-ledger")
    return get_method("pgcc").plan(tiny_recipe(changes), dataset)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("stages")


@pytest.mark.parametrize(("cbcd", "cellsgd", "ccfs"), list(itertools.product([False, True], repeat=3)))
def test_each_ablation_trains_its_own_modules_for_equal_steps(cbcd, cellsgd, ccfs, smears, root):
    job, feed = prepare(smears, root, {"cbcd": cbcd, "cellsgd": cellsgd, "ccfs": ccfs})
    stages = job(feed, lambda _: None).stages
    weights = read_weights(*stages[-1].weights)
    assert sum(stage.outcome.steps for stage in stages) == 7
    assert sum(name.startswith("heads") and name.endswith("classify.bias") for name in weights) == (4 if cellsgd else 1)
    assert ("fusion.classify.bias" in weights) == (cellsgd or ccfs)
    assert ("typical" in stages[-1].outcome.tallies) == ccfs
    assert (job.plan.facts["balanced_cells"] is not None) == cbcd


def test_phase_two_changes_only_the_fusion_head_and_reuses_phase_one(smears, root):
    idle, busy = (run(smears, root, {"correction.threshold": threshold}).stages for threshold in (1, 0))
    assert [stage.reused for stage in busy] == [True, False]
    before, after = (read_weights(*stage.weights) for stage in busy)
    assert all(torch.equal(after[name], weight) for name, weight in before.items())
    assert after["centres.updates"].sum() > 0
    assert "did nothing" in get_method("pgcc").remarks(idle)[0]
    assert "did nothing" not in get_method("pgcc").remarks(busy)[0]


def test_the_seed_decides_the_weights(smears, root, tmp_path):
    runs = [run(smears, root), run(smears, tmp_path), run(smears, tmp_path, seed=1)]
    first, again, other = (trained.stages[-1].weights[-1].rpartition("/")[2] for trained in runs)
    assert first == again != other


@pytest.mark.parametrize("changes", [{"joint": True}, {"cbcd": False, "cellsgd": False, "ccfs": False}, {}])
def test_a_step_compiles_whole_and_once(changes, smears, root):
    """`fullgraph` fails at any graph break, and so at any wait for the device."""
    torch.compiler.reset()
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    job, feed = prepare(smears, root, changes)
    stage = job.plan.stages[-1]
    task = stage.build(stage.settings, read_weights(job.start) if changes else {})

    @torch.compile(backend=backend, fullgraph=True, dynamic=False)
    def step(batch):
        batch = task.augment(batch)
        with autocast(CPU, "bf16"):
            terms, tallies = task(task.frozen(batch) if stage.adds else batch)
        return sum(terms.values()), tallies

    for batch in itertools.islice(feed.batches(2, task.showings, 0), 3):
        loss, _ = step(batch)
        loss.backward()
        assert loss.isfinite()
    assert len(graphs) == 1
    assert all(weight.grad is not None for weight in task.parameters() if weight.requires_grad)


def test_the_corrected_loss_is_lambda_times_that_of_the_confusing_cells(smears, root):
    model = first_step(smears, root, {"joint": True})[0].model
    pooled, yes = torch.randn(1, 4, model.fusion.trunk[0].in_features), torch.ones(1, 4, dtype=torch.bool)
    labels, zeros = torch.tensor([[1, 1, 3, 0]]), torch.zeros(1, 4, 4)
    output = model.fusion(pooled)
    model.centres.centres[[0, 2]] = output.features[0, :2].detach()
    model.centres.updates[[0, 2]] = 1
    regions = losses.Regions(zeros, yes, labels, 0 * labels, zeros, ~yes)
    terms, tallies = losses.fusion_losses(
        model, pooled, regions, 0.5 * yes, CorrectionSettings(threshold=0.99, weight=0.3)
    )
    surprise = -output.logits[0].log_softmax(-1)
    assert terms["corrected_class"].item() == pytest.approx(0.3 * (surprise[0, 1] + surprise[1, 2]).item() / 4)
    assert [tallies[name].item() for name in ("cells", "typical", "moved")] == [3, 0, 1]


def test_normal_cells_are_sampled_first_and_ignored_ones_never():
    cells = torch.tensor([[[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]])
    proposals = torch.cat([cells, torch.tensor([100.0, 100, 110, 110]).expand(1, 50, 4)], 1)
    batch = {"boxes": cells, "labels": torch.tensor([[2, 0, IGNORED]]), "clusters": torch.zeros(1, 3)}
    for count in (4, 56):
        settings = LossSettings(regions=count, positive_share=0.5, normal_cells="hard_negatives")
        regions = losses.sample_regions(proposals, torch.ones(1, 53, dtype=torch.bool), batch, settings)
        assert regions.boxes[regions.real][:, 0].tolist() == [0, 0, 20, 20] + [100] * min(50, count - 4)
        assert regions.labels[0, :4].tolist() == [2, 2, 0, 0]


def test_a_corrected_group_table_changes_the_heads(tmp_path):
    write_coco(tmp_path / "data", [["LSIL", "HSIL"]] * 10)
    table = plan(tmp_path / "data").files["cell_groups.csv"].decode().replace("cluster", "individual")
    (tmp_path / "groups.csv").write_text(table.replace("HSIL,individual", "HSIL,Cluster").replace(",", ";"))
    corrected = plan(tmp_path / "data", {"group_table": str(tmp_path / "groups.csv")})
    assert corrected.facts["heads"] == ["epidermic_individual", "basal_cluster"]


def test_classes_outside_bethesda_form_one_group(tmp_path):
    write_coco(tmp_path / "data", [["red", "white"]] * 10)
    assert plan(tmp_path / "data").facts["heads"] == ["other"]


@pytest.mark.parametrize("name", ["paper", "best", "large"])
def test_each_named_recipe_trains(name, smears, root):
    """With a small backbone, and for a step or two."""
    recipe = override(
        get_method("pgcc").recipes[name], {"backbone.name": "test_convnext", "backbone.weights": "random"}
    )
    short = {"steps": 1, "epochs": 0, "batch_size": 2}
    small = {"tiles.size": 128, "tiles.cell_size": 20, "backbone.channels": 16, "detector.head_width": 32}
    recipe = override(recipe, {"phase_one": short, "phase_two": short, "compile": False, **small})
    job, feed = prepare(smears, root, recipe=recipe)
    assert len(job(feed, lambda _: None).found["test"]) == len(job.held_out["test"])


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_100", "convnext_atto"])
def test_any_backbone_gives_the_strides_asked_for(name):
    maps = Pyramid(BackboneSettings(name, strides=(8, 16, 32, 64), channels=8))(torch.rand(1, 3, 128, 192))
    assert [tuple(level.shape[1:]) for level in maps] == [(8, 16, 24), (8, 8, 12), (8, 4, 6), (8, 2, 3)]


def test_weights_that_cannot_be_had_stop_the_job(tmp_path):
    with pytest.raises(UserError, match="Could not load the weights"):
        starting_weights(BackboneSettings("resnet18", str(tmp_path / "absent.safetensors")), 0)
