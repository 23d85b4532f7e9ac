"""A peer as an MLflow model, which takes image files and gives labels."""

import importlib.metadata
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dml.runs.storage import StoragePath
from dml.tracking import store
from dml.tracking.mlflow_run import MlflowRun

MODEL_TAG = "dml.model"
# The model carries a copy of this package, which is on no package index. The copy needs these.
_REQUIREMENTS = "filelock keras numpy pillow platformdirs pydantic pyyaml scipy tensorflow"


def log(tracked: MlflowRun, file: StoragePath, step: int = 0) -> str:
    """Attach the model in `file` to a run, once. Returns its `models:/` URI."""
    from mlflow.entities import LoggedModelOutput

    if MODEL_TAG not in tracked.tags:
        client = tracked.client
        name = tracked.name.replace(".", "_")  # MLflow allows no dot here
        model_id = client.create_logged_model(tracked.experiment_id, name, tracked.id).model_id
        with tempfile.TemporaryDirectory() as folder, file.local() as path:
            client.log_model_artifacts(model_id, str(_save(path, Path(folder), tracked, model_id)))
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(tracked.id, [LoggedModelOutput(model_id, step)])
        tracked.set_tag(MODEL_TAG, f"models:/{model_id}")
    return tracked.tags[MODEL_TAG]


def _save(file: Path, folder: Path, tracked: MlflowRun, model_id: str) -> Path:
    mlflow = store.import_mlflow()
    needed = _REQUIREMENTS.split() + ["onnxruntime"] * (file.suffix == ".onnx")
    package = Path(__file__).parents[1]
    code = shutil.copytree(package, folder / "dml", ignore=shutil.ignore_patterns("__pycache__"))
    mlflow.pyfunc.save_model(
        folder / "model",
        loader_module="dml.tracking.served",
        data_path=str(file),
        code_paths=[str(code)],
        signature=_signature(mlflow),
        mlflow_model=mlflow.models.Model(run_id=tracked.id, model_id=model_id),
        pip_requirements=[f"{n}=={importlib.metadata.version(n)}" for n in needed],
    )
    return folder / "model"


def _signature(mlflow: Any) -> Any:
    column, schema = mlflow.types.ColSpec, mlflow.types.Schema
    return mlflow.models.ModelSignature(
        schema([column("binary", "image")]),
        schema([column("string", "label"), column("double", "probability")]),
    )
