"""The file that `mlflow.pyfunc.load_model` runs. A copy of it and of the package is stored with each model."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from cytoray.methods.trained import TrainedModel
from cytoray.slides.images import decode, to_rgb


class Model(PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = TrainedModel.read(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """`image` holds the bytes of image files. In the result it is the position of the input's row."""
        images = (to_rgb(decode(bytes(content), f"Row {row}")) for row, content in enumerate(model_input["image"]))
        found = self.model.score(images, (params or {}).get("mpp") or None)
        rows = [(image, *row) for image, cells in enumerate(found) for row in self.model.rows(cells)]
        return pd.DataFrame(rows, columns=["image", *self.model.kind.columns])


set_model(Model())
