"""TensorFlow's SavedModel, with the card in `assets.extra`.

A SavedModel is a program: its graph can read and write files. One that does more than compute is
loaded only with the user's consent.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dml.backend import Model, keras, tf
from dml.errors import InputError, format_list
from dml.models.card import FILE, Card
from dml.private_api import is_stateless_op

SUFFIX = ""
# The ops with state that inference and restoring need.
_HARMLESS = {"Assert", "If", "While", "StatefulPartitionedCall", "RestoreV2", "ResourceGather"}
_HARMLESS |= {"VarHandleOp", "VarIsInitializedOp", "ReadVariableOp", "AssignVariableOp"}
_HARMLESS |= {"DisableCopyOnRead", "VariableV2", "Assign", "RandomUniform", "TruncatedNormal"}
_STATELESS_BUT_NOT = {"ReadFile", "MatchingFiles", "ImmutableConst", "PyFuncStateless"}
_SAVER = "__inference__traced_save"  # every SavedModel has this function, and we never call it


def read_card(path: Path) -> Card | None:
    file = path / "assets.extra" / FILE
    return Card.from_json(file.read_bytes(), path) if file.is_file() else None


def write(model: Model, card: Card, path: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec((None, *card.shape), tf.uint8, name="images")]
    archive.add_endpoint("serve", lambda images: model(images, training=False), signature)
    archive.write_out(str(path), verbose=False)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / FILE).write_text(card.to_json(), encoding="utf-8")


def start(path: Path, card: Card, allow_code: bool) -> Callable[..., dict[str, np.ndarray]]:
    serve = load(path, allow_code)
    return lambda images: {k: v.numpy() for k, v in serve(tf.constant(images)).items()}


def load(path: Path, allow_code: bool) -> Any:
    """The `serving_default` signature."""
    try:
        if not allow_code and (ops := sorted(set(_with_effects(path)))):
            raise InputError(
                f"{path} does more than compute ({format_list(ops)}). "
                "If you trust it, add --allow-code."
            )
        loaded = tf.saved_model.load(str(path))
        serve = loaded.signatures["serving_default"]
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is not a SavedModel with a serving_default signature: {error!s:.200}"
        ) from error
    serve.owner = loaded  # which keeps the variables alive
    return serve


def _with_effects(path: Path) -> Iterator[str]:
    tf.Tensor  # noqa: B018  loads TensorFlow with our settings, before the import below
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    for graph in SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs:
        functions = graph.graph_def.library.function
        called = [
            n for f in functions if not f.signature.name.startswith(_SAVER) for n in f.node_def
        ]
        main = list(graph.graph_def.node)
        if graph.HasField("object_graph_def"):  # then the main graph only calls, the saver too
            main = [node for node in main if node.op != "StatefulPartitionedCall"]
        for node in [*called, *main]:
            stateful = node.op not in _HARMLESS and not is_stateless_op(node.op)
            saves = any(name.startswith(_SAVER) for name in _calls(node))
            if stateful or saves or node.op in _STATELESS_BUT_NOT:
                yield node.op
        bare = [n.bare_concrete_function for n in graph.object_graph_def.nodes]
        names = [
            *graph.object_graph_def.concrete_functions,
            *(f.concrete_function_name for f in bare),
        ]
        yield from (name for name in names if name.startswith(_SAVER))


def _calls(node: Any) -> list[str]:
    return [f.name for value in node.attr.values() for f in [value.func, *value.list.func]]
