"""Logs a trained network as an MLflow model, which takes image files and gives labels."""

import importlib.metadata
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dml.runs.storage import StoragePath
from dml.tracking.mlflow_run import MlflowRun

MODEL_TAG = "dml.model"
# The model carries a copy of this package, which is on no package index. The copy needs these.
_REQUIREMENTS = "filelock keras numpy pillow platformdirs pydantic pyyaml scipy tensorflow"


def log(mlflow_run: MlflowRun, file: StoragePath, step: int = 0) -> str:
    """Logs a model as the output of an MLflow run, unless that run has one already.

    Args:
        mlflow_run: The run that made the model.
        file: The model, in any format that dml can load.
        step: The training step that the model is shown at.

    Returns:
        The `models:/` URI of the run's model.
    """
    from mlflow.entities import LoggedModelOutput

    if MODEL_TAG not in mlflow_run.tags:
        client, run_id = mlflow_run.client, mlflow_run.id
        name = mlflow_run.name.replace(".", "_")  # MLflow allows no dot here
        model_id = client.create_logged_model(mlflow_run.experiment_id, name, run_id).model_id
        with tempfile.TemporaryDirectory() as scratch, file.local() as path:
            folder = _save_pyfunc(path, Path(scratch), run_id, model_id)
            client.log_model_artifacts(model_id, str(folder))
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step)])
        mlflow_run.set_tag(MODEL_TAG, f"models:/{model_id}")
    return mlflow_run.tags[MODEL_TAG]


def _save_pyfunc(file: Path, scratch: Path, run_id: str, model_id: str) -> Path:
    """Writes the model in MLflow's format, with a copy of dml, and returns its folder."""
    import mlflow

    packages = _REQUIREMENTS.split()
    if file.suffix == ".onnx":
        packages.append("onnxruntime")
    source = Path(__file__).parents[1]
    code = shutil.copytree(source, scratch / "dml", ignore=shutil.ignore_patterns("__pycache__"))
    mlflow.pyfunc.save_model(
        scratch / "model",
        loader_module="dml.tracking.served",
        data_path=str(file),
        code_paths=[str(code)],
        signature=_signature(),
        mlflow_model=mlflow.models.Model(run_id=run_id, model_id=model_id),
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in packages],
    )
    return scratch / "model"


def _signature() -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    return ModelSignature(
        inputs=Schema([ColSpec("binary", "image")]),
        outputs=Schema([ColSpec("string", "label"), ColSpec("double", "probability")]),
    )
