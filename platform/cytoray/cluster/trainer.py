"""Running a function on every worker under Ray Train."""

import logging
import pickle
import re
import signal
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Queue

from cytoray.cluster.nodes import on_this_node
from cytoray.cluster.rendezvous import Rendezvous
from cytoray.cluster.tiles import first_explained, read_shard
from cytoray.cluster.workers import Workers
from cytoray.data.training_tiles import TrainingTiles
from cytoray.startup import collect_rarely
from cytoray.training import collectives
from cytoray.training.feed import Feed
from cytoray.training.hardware import tune_process
from cytoray.training.task import Progress, Reporter


class WorkersLost(Exception):
    """A worker failed or died, perhaps with its node. Its stage has a checkpoint to carry on from."""


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without the watchdog that frees a dead controller's resources, as the end of the job does anyway.

        It polls the dashboard, which an embedded Ray lacks, and then holds up the end by up to ten seconds.
        """
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees Ray Train v1.
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]


def run_on_workers[T](
    work: Callable[[Feed, Reporter], T], store: TrainingTiles, workers: Workers, report: Reporter
) -> T:
    """Each worker calls `work` with its shard of the store. The first one's progress and result come back here."""
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # Beside the driver, so that it outlives any other node.
    messages = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_this_node()})
    # Stages keep their own results, so Ray Train's folder holds nothing that must last.
    with tempfile.TemporaryDirectory(prefix="cytoray-") as folder, ThreadPoolExecutor(1) as listener:
        trainer = _Trainer(
            _work,
            torch_config=Rendezvous(),  # type: ignore[arg-type]
            train_loop_config={"job": ray.put((work, store, workers.threads)), "messages": messages},
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=bool(workers.gpus),
                resources_per_worker={"CPU": workers.cpus, "GPU": workers.gpus},
            ),
            run_config=ray.train.RunConfig(name=f"cytoray-{uuid.uuid4().hex[:12]}", storage_path=folder),
        )
        relayed = listener.submit(_relay, messages, report)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            failures = list(error.worker_failures.values())
            if mistake := first_explained(failures):
                raise mistake from None
            reason = re.sub(r".*\.(cc|cpp):\d+\] ", "", str(failures[0]).strip().splitlines()[-1])
            raise WorkersLost(reason.partition(". ")[0][:160]) from error
        except SystemExit:  # Ray Train answers Ctrl-C with the exit status of success.
            raise KeyboardInterrupt from None
        finally:
            messages.put(pickle.dumps(None))
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
    messages.shutdown()
    return relayed.result()


def worker_feed(store: TrainingTiles, device: torch.device, threads: int) -> Feed:
    """Also readies the calling thread to train on the device."""
    if device.type == "cuda":
        torch.cuda.set_device(device)  # Collectives on objects use the current device.
    torch.set_num_threads(threads)
    tune_process()
    return Feed(store, device, partial(read_shard, readers=max(1, threads // 2)))


def _relay(messages: Queue, report: Reporter) -> Any:
    while isinstance(message := pickle.loads(messages.get()), Progress):
        report(message)
    return message


def _work(config: dict[str, Any]) -> None:
    collect_rarely()
    work, store, threads = ray.get(config["job"])

    def send(message: Any) -> None:
        if collectives.rank() == 0:
            config["messages"].put(pickle.dumps(message))  # As bytes, or the queue would import torch to hold it.

    send(work(worker_feed(store, get_device(), threads), send))
