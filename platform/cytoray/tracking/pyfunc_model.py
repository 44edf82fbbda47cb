"""The file that `mlflow.pyfunc.load_model` runs. A copy of it and of the package is stored with each model."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from cytoray.evaluation.predictions import Prediction, predictions
from cytoray.methods.trained import TrainedModel
from cytoray.slides.images import decode, to_rgb


class Detector(PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = TrainedModel(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """`image` holds the bytes of image files. In the result it is the position of the input's row."""
        card = self.model.card
        images = (to_rgb(decode(bytes(content), f"Row {row}")) for row, content in enumerate(model_input["image"]))
        found = self.model.detect(images, (params or {}).get("mpp") or None)
        rows = [
            (image, *row)
            for image, cells in enumerate(found)
            for row in predictions(cells, card.classes, card.threshold)
        ]
        return pd.DataFrame(rows, columns=["image", *Prediction._fields])


set_model(Detector())
