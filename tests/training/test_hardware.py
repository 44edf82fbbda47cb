import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
import timm
import torch

from cytoray.methods.backbones import feature_maps
from cytoray.training.hardware import autocast, side_by_side
from helpers import CPU


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("threads", "items", "lanes", "each"),
    [(1, 4, 1, 1), (2, 1, 1, 2), (2, 6, 2, 1), (4, 2, 2, 2), (12, 12, 6, 2)],
    indirect=["threads"],
)
def test_batches_share_the_cores_and_leave_other_threads_theirs(threads, items, lanes, each):
    together = threading.Barrier(lanes, timeout=30)

    def infer(item):
        together.wait()
        return item, torch.get_num_threads()

    assert list(side_by_side(infer, range(items), CPU)) == [(item, each) for item in range(items)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == threads


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_they_have_the_callers_precision_and_no_gradient(threads, precision, dtype):
    with autocast(CPU, precision):
        found = list(side_by_side(torch.nn.Linear(2, 2), torch.ones(4, 1, 2), CPU))
    assert [(each.dtype, each.requires_grad) for each in found] == [(dtype, False)] * 4


@pytest.mark.parametrize("threads", [2], indirect=True)
def test_few_batches_are_taken_ahead_and_an_error_comes_in_its_turn(threads):
    items = count()
    results = side_by_side(lambda item: 6 // (3 - item), items, CPU)
    assert list(islice(results, 3)) == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(items) < 10


@pytest.mark.parametrize("threads", [2], indirect=True)
def test_a_backbone_with_hooks_gives_each_batch_its_own_maps(threads):
    body = timm.create_model("test_resnet", features_only=True, feature_cls="hook").eval()
    batches = torch.rand(40, 1, 3, 64, 64)
    for batch, maps in zip(
        batches, list(side_by_side(lambda batch: feature_maps(body, batch), batches, CPU)), strict=True
    ):
        torch.testing.assert_close(maps, body(batch), atol=1e-4, rtol=1e-3)
