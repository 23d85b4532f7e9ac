"""What MLflow calls to load a logged model. Stored models name this module, so it cannot move."""

from typing import Any

from dml.errors import InputError
from dml.runs.storage import storage_path
from dml.serving.model import Model


class Served:
    def __init__(self, path: str) -> None:
        self._model = Model([storage_path(path)])

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """From a column `image` of image files' bytes to columns `label` and `probability`."""
        import pandas as pd
        from mlflow.exceptions import MlflowException

        try:
            # Bytes only: a string would be taken for a path on the server.
            answers = self._model.predict([bytes(image) for image in model_input["image"]])
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return pd.DataFrame(answers, columns=["label", "probability"])


def _load_pyfunc(path: str) -> Served:
    return Served(path)
