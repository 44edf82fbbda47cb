"""Train, tune and run cervical cytology models on Ray. Each function here is also a command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cytoray.errors import Outage as Outage
from cytoray.errors import UserError as UserError
from cytoray.version import VERSION

if TYPE_CHECKING:
    from cytoray.tracking.registry import ModelVersion as ModelVersion
    from cytoray.workflows.ablation import AblationResult as AblationResult
    from cytoray.workflows.ablation import ablate as ablate
    from cytoray.workflows.checks import Check as Check
    from cytoray.workflows.comparison import compare as compare
    from cytoray.workflows.diagnosis import doctor as doctor
    from cytoray.workflows.export import ExportResult as ExportResult
    from cytoray.workflows.export import export as export
    from cytoray.workflows.inspection import inspect as inspect
    from cytoray.workflows.models import load as load
    from cytoray.workflows.models import models as models
    from cytoray.workflows.models import promote as promote
    from cytoray.workflows.prediction import PredictionResult as PredictionResult
    from cytoray.workflows.prediction import predict as predict
    from cytoray.workflows.prefetch import FetchedWeights as FetchedWeights
    from cytoray.workflows.prefetch import weights as weights
    from cytoray.workflows.preparation import PreparationResult as PreparationResult
    from cytoray.workflows.preparation import prepare as prepare
    from cytoray.workflows.pruning import Stored as Stored
    from cytoray.workflows.pruning import prune as prune
    from cytoray.workflows.pruning import stages as stages
    from cytoray.workflows.publishing import TrainingResult as TrainingResult
    from cytoray.workflows.review import ReviewResult as ReviewResult
    from cytoray.workflows.review import review as review
    from cytoray.workflows.scoring import EvaluationResult as EvaluationResult
    from cytoray.workflows.scoring import evaluate as evaluate
    from cytoray.workflows.screening import ScreeningResult as ScreeningResult
    from cytoray.workflows.screening import screen as screen
    from cytoray.workflows.training import train as train
    from cytoray.workflows.tuning import tune as tune
    from cytoray.workflows.winner import TuningResult as TuningResult

__version__ = VERSION

# Imported on first use: torch, Ray and MLflow take seconds, and not every function needs them.
_MODULES = {
    "train": "workflows.training",
    "TrainingResult": "workflows.publishing",
    "tune": "workflows.tuning",
    "TuningResult": "workflows.winner",
    "ablate": "workflows.ablation",
    "AblationResult": "workflows.ablation",
    "predict": "workflows.prediction",
    "PredictionResult": "workflows.prediction",
    "screen": "workflows.screening",
    "ScreeningResult": "workflows.screening",
    "export": "workflows.export",
    "ExportResult": "workflows.export",
    "evaluate": "workflows.scoring",
    "EvaluationResult": "workflows.scoring",
    "prepare": "workflows.preparation",
    "PreparationResult": "workflows.preparation",
    "compare": "workflows.comparison",
    "review": "workflows.review",
    "ReviewResult": "workflows.review",
    "inspect": "workflows.inspection",
    "load": "workflows.models",
    "models": "workflows.models",
    "promote": "workflows.models",
    "doctor": "workflows.diagnosis",
    "Check": "workflows.checks",
    "weights": "workflows.prefetch",
    "FetchedWeights": "workflows.prefetch",
    "stages": "workflows.pruning",
    "prune": "workflows.pruning",
    "Stored": "workflows.pruning",
    "ModelVersion": "tracking.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cytoray' has no attribute {name!r}")
    return getattr(import_module(f"cytoray.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return ["Outage", "UserError", "__version__", *_MODULES]
