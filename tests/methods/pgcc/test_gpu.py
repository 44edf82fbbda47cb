import pytest
import torch
from torch._subclasses import FakeTensorMode

from cytoray.methods.pgcc.recipe import PredictSettings
from cytoray.training.feed import Feed
from cytoray.training.stages import read_weights
from helpers import prepare


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of PyTorch")
def test_a_step_and_a_prediction_use_no_tensor_on_the_host(smears, tmp_path):
    """Fake tensors check devices as real ones do, and need no GPU."""
    job, feed = prepare(smears, tmp_path, {"joint": True})
    (stage,) = job.plan.stages
    task = stage.build(stage.settings, read_weights(job.start))
    batch = next(feed.batches(2, task.showings, 0))
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for tensors in (batch, *(held for part in task.modules() for held in (part._parameters, part._buffers))):
            tensors.update({name: torch.empty_like(t, device="cuda") for name, t in tensors.items() if t is not None})
        terms, tallies = task(task.augment(batch))
        task.after_step(tallies)
        found = task.model.detector(PredictSettings(views=4, context=0.3))(batch["pixels"])
        assert {tensor.device.type for tensor in (*terms.values(), *tallies.values(), *found)} == {"cuda"}
        with pytest.raises(RuntimeError, match="device"):
            task.augment(batch | {"copy": torch.ones(2, dtype=torch.bool)})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "compiled"), [("auto", True), ("fp16", False)])
def test_both_phases_train_on_a_gpu(precision, compiled, smears, tmp_path):
    job, feed = prepare(smears, tmp_path, {"precision": precision, "compile": compiled, "phase_one.steps": 40})
    history = []
    trained = job(Feed(feed.store, torch.device("cuda")), history.append)
    losses = [progress.metrics["loss"] for progress in history if progress.stage == "groups" and progress.metrics]
    assert losses[-1] < losses[0]
    assert len(trained.found["test"]) == len(job.held_out["test"])
