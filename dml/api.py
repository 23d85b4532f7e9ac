"""The Python interface. docs/python.md has examples."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dml import distiller, pipeline
from dml.config import Config, plugins
from dml.config import recipe as recipes
from dml.config.options import Options
from dml.data.sources import in_memory, s3_mirror
from dml.errors import InputError
from dml.inference.model import Model
from dml.launch import Setup
from dml.report.messages import printed_messages
from dml.report.progress import ProgressDisplay
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.system import clock
from dml.system.backend import keras
from dml.system.private_api import all_layers
from dml.system.random_state import preserved_random_state
from dml.tracking.registry import load_model

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and the content of its `summary.json`."""

    folder: str
    summary: dict[str, Any]


def train(
    recipe: PathLike | Mapping[str, Any] | Config | None = None,
    *,
    out: PathLike | None = None,
    repeats: int | None = None,
    tracking_uri: str | None = None,
    workers: int | None = None,
    gpus_per_worker: int | None = None,
    address: str | None = None,
    allow_code: bool = False,
    accept_changed_data: bool = False,
    **keys: Any,
) -> Run:
    """Trains a cohort, or resumes the one in `out`. Progress goes to stderr.

    The caller's random generators and MLflow settings are left as they were.

    Args:
        recipe: A recipe file, or its keys as a dict or a `Config`.
        out: The run's folder. The default is a new one in `runs/`.
        repeats: Trains with so many seeds, and gives the mean gain over them.
        tracking_uri: The MLflow store, or "none".
        workers: The number of Ray Train workers that share each batch.
        gpus_per_worker: The default is all local GPUs, or on Ray one if it has any.
        address: The Ray head to train on. The default is a private Ray.
        allow_code: Whether a recipe file or an input model may name Python functions to run.
        accept_changed_data: Whether a run resumes although its images have changed.
        **keys: Override the recipe. They are its keys, or the flags of `dml train` with
            underscores. A net may be a function or a Keras model, a loss may be a function, and
            `data` may be a dict of arrays, or of lists of PIL images and labels.

    Raises:
        InputError: The settings, the data or an input model cannot work.
        TrainingError: The run failed after it had started.
    """
    began = clock.now()
    function_names: set[str] = set()
    if isinstance(recipe, str | os.PathLike):
        raw = recipes.read(os.fspath(recipe), allow_code)
    else:
        raw = _as_recipe(recipe or {}, function_names, out)
    config = recipes.make_config(raw, _as_recipe(keys, function_names, out))
    setup = Setup.parse(
        {
            "tracking_uri": tracking_uri,
            "workers": workers,
            "gpus_per_worker": gpus_per_worker,
            "address": address,
            "allow_code": allow_code,
            "accept_changed_data": accept_changed_data,
        }
    )
    s3_mirror.forget()
    with preserved_random_state(), printed_messages(), ProgressDisplay() as display:
        run = pipeline.train(config, repeats, out, setup, display, began)
    return Run(str(run), run.summary().model_dump(mode="json"))


def distil(
    data: PathLike | Mapping[str, Any] | None = None,
    *,
    classes: PathLike | Sequence[str] | Mapping[str, str] | None = None,
    about: str | None = None,
    unlabelled: PathLike | Mapping[str, Any] | None = None,
    test_data: PathLike | Mapping[str, Any] | None = None,
    max_size: str | None = None,
    max_latency: str | None = None,
    max_ram: str | None = None,
    target: str | None = None,
    time: str | None = None,
    teacher: PathLike | Run | Sequence[PathLike | Run] | None = None,
    from_run: PathLike | Run | None = None,
    nets: str | Sequence[str] | None = None,
    seed: int = 0,
    group: str | None = None,
    task: str | None = None,
    pretrained: bool = True,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    **setup: Any,
) -> Run:
    """Makes the best small model for some images, as `dml distil` does, or resumes doing so.

    Args:
        data: The labelled images, as a source or a dict of arrays.
        classes: Their names, perhaps each with a description, or a file as for `--classes`. With
            `unlabelled`, they need no `data`.
        about: What the pictures are, such as "satellite photos".
        unlabelled: More images, without labels.
        test_data: The test images. The default is those of `data`, or a fifth of 500 or more.
        max_size: The limit on `model.tflite`, such as "500kB". With no limit at all, it is "1MB".
        max_latency: The limit on its time for one image on one core here, such as "5ms".
        max_ram: The limit on its tensor arena, such as "256kB". It implies the target "micro".
        target: "integer", which is the default, "phone" or "micro".
        time: The budget of the whole call, such as "90s" or "1h". The default is "10m".
        teacher: Any teacher of `train`, several, or "none". The default is two backbones.
        from_run: An earlier result to go on from, as with `--from`.
        nets: The students. The default is the best net that keeps to the limits.
        seed: Draws the splits, the batches and the new weights.
        group: The column of a manifest that says which images belong together.
        task: "classify" or "multilabel", where the labels leave that unclear.
        pretrained: Whether the students start from published weights, which must then be at hand.
        settings: What `--set` gives, by dotted keys, such as `{"data.augment.flip": False}`.
        out: The folder, as for `train`.
        **setup: The arguments of `train` from `tracking_uri` to `accept_changed_data`.

    Returns:
        The run, whose `summary["result"]` describes the delivered file.

    Raises:
        InputError: The limits, the time, the data or the teacher cannot work.
        TrainingError: A stage failed after it had started.
        KeyboardInterrupt: Ctrl-C came. The best model so far is in `out`, if there was any.
    """
    began = clock.now()
    inputs = {
        "data": data,
        "unlabelled": unlabelled,
        "test_data": test_data,
        "teacher": teacher,
        "from_run": from_run,
    }
    request = distiller.Request.of(
        **{name: _as_recipe(value, set(), out) for name, value in inputs.items()},
        classes=classes,
        about=about,
        max_size=max_size,
        max_latency=max_latency,
        max_ram=max_ram,
        target=target,
        time=time,
        nets=nets,
        seed=seed,
        group=group,
        task=task,
        pretrained=pretrained,
        settings=_as_recipe(settings, set(), out),
    )
    s3_mirror.forget()
    with preserved_random_state(), printed_messages(), ProgressDisplay() as display:
        run = distiller.distil(request, out, Setup.parse(setup), display, began)
    return Run(str(run), run.summary().model_dump(mode="json"))


def load(
    model: PathLike | Run, *, tracking_uri: str | None = None, allow_code: bool = False
) -> Model:
    """Opens a trained model.

    Args:
        model: A `Run` or its folder (for its best peer), `RUN_DIR:PEER`, `RUN_DIR:all`, a model
            file, or a `models:/` URI.
        tracking_uri: The MLflow store that a `models:/` URI is looked up in.
        allow_code: Whether the model may be rebuilt by the Python function that it names.
    """
    name = model.folder if isinstance(model, Run) else os.fspath(model)
    return load_model(name, tracking_uri, allow_code)


def _as_recipe(value: Any, function_names: set[str], out: PathLike | None) -> Any:
    """Turns Python objects into what a recipe can say: paths and `module:function` names."""
    if isinstance(value, Options):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Run):
        return value.folder
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        if in_memory.holds_images(value):
            return in_memory.cache_images(value, _holds_earlier_run(out))
        return {
            _as_recipe(key, function_names, out): _as_recipe(item, function_names, out)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_as_recipe(item, function_names, out) for item in value]
    if callable(value):
        is_model = isinstance(value, keras.Model)
        return plugins.reference(_copier(value) if is_model else value, function_names)
    return value


def _holds_earlier_run(out: PathLike | None) -> bool:
    """Returns whether `out` has a run of data version 1 or 2, which must get the files it had."""
    with suppress(InputError):  # nothing is there yet, or the launch will name the fault
        runs = RunFolder(storage_path(os.fspath(out))).trainings() if out else []
        return any(run.config().data.version in (1, 2) for run in runs)
    return False


def _copier(model: Any) -> Callable[..., Any]:
    """Returns a net's function that copies `model`. Stored runs name it `dml.api:given_model`.

    Each member trains a copy, so a twin starts equal and the user's model stays as it was.
    """
    config, weights = keras.saving.serialize_keras_object(model), model.get_weights()
    # Keras's own classes are left out, or its layer `Add` would hide its operation `Add`.
    kinds = {type(layer) for layer in all_layers(model)}
    own_classes = {
        kind.__name__: kind for kind in kinds if not kind.__module__.startswith("keras.")
    }

    def given_model(input_shape: tuple[int, ...], classes: int) -> Any:
        copy = keras.saving.deserialize_keras_object(config, own_classes, safe_mode=False)
        if weights:
            copy(keras.ops.zeros((1, *input_shape)))
            copy.set_weights(weights)
        return copy

    # These two tell one run from another. Names and starting weights count in neither, as they
    # differ when a script builds the model again.
    layers = [
        (type(layer).__name__, [tuple(weight.shape) for weight in layer.weights])
        for layer in all_layers(model)
    ]
    given_model.keras_model = model  # type: ignore[attr-defined]
    given_model.shape_digest = hashlib.sha256(repr(layers).encode()).hexdigest()[:32]  # type: ignore[attr-defined]
    return given_model
