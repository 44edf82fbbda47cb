"""What Ray Tune runs for each trial: a supervisor of workers, which stay warm for the next. It imports no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.exceptions import OutOfMemoryError, RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cytoray.cluster.rendezvous import unite
from cytoray.cluster.workers import Workers
from cytoray.errors import Explained, UserError
from cytoray.startup import collect_rarely


@dataclass(frozen=True)
class Order:
    """Tune copies a trial's configuration into each result, so the work itself travels by reference."""

    work: ray.ObjectRef
    workers: Workers
    remember: bool

    def __deepcopy__(self, memo: Any) -> "Order":
        return self


class Crew(tune.Trainable):
    """Each result has a `kind`: progress, finished, failed, or halted if the whole campaign must end."""

    def setup(self, config: dict[str, Any]) -> None:
        self._actors: list[Any] = []
        self._retried = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._retried:  # Those workers remember nothing.
            self.cleanup()
        self._order: Order = new_config["order"]
        self._begun = self._retried = False
        return True

    def step(self) -> dict[str, Any]:
        try:
            if not self._actors:
                self._hire(self._order.remember and not self._retried)
        except RayError as error:
            self.cleanup()
            reason = str(error).strip().rpartition("\n")[2]
            problem = UserError(f"A trial's workers could not start: {reason}")
            return {"kind": "halted", "content": problem, "done": True}
        try:
            work, self._begun = None if self._begun else self._order.work, True
            kind, content = ray.get([actor.advance.remote(work) for actor in self._actors])[0]
        except RayError as error:
            self.cleanup()
            cause = getattr(error, "cause", None)
            if isinstance(cause, Explained):
                kind, content = "halted", cause
            elif self._retried:
                kind, content = "failed", str(cause) if cause else _death(error)
            else:
                # Fresh workers that remember nothing: the fault may lie with what earlier trials left in memory.
                self._begun, self._retried = False, True
                return self.step()
        return {"kind": kind, "content": content, "done": kind != "progress"}

    def cleanup(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())

    def _hire(self, remember: bool) -> None:
        workers, group = self._order.workers, ray.util.get_current_placement_group()
        assert group is not None
        self._actors = [
            ray.remote(_Host)
            .options(
                num_cpus=workers.cpus,
                num_gpus=workers.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            .remote(workers, remember)
            for rank in range(workers.count)
        ]
        ray.get([actor.call.remote(bool) for actor in self._actors])  # Each has started.
        unite(lambda rank, *call: self._actors[rank].call.remote(*call), workers.count, workers.gpus)


class _Host:
    def __init__(self, workers: Workers, remember: bool) -> None:
        collect_rarely()
        from cytoray.cluster.trial_worker import TrialWorker

        self._worker = TrialWorker(workers, remember)

    def advance(self, work: bytes | None) -> tuple[str, Any]:
        return self._worker.advance(work)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def _death(error: RayError) -> str:
    if isinstance(error, OutOfMemoryError) or "low on memory" in str(error):
        return "Out of memory: Ray ended the worker, twice. Lower micro_batch or --concurrent."
    return "Its worker died twice, most likely out of memory. Lower micro_batch or --concurrent."
