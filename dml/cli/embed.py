"""`dml embed`."""

import io
from typing import Annotated

from dml.cli.shared import AllowCode, ModelArgument, Paths, TrackingUri, option


def embed(
    model: ModelArgument,
    paths: Paths,
    out: Annotated[str, option("Gets the arrays paths and embeddings.", "FILE.npz")],
    template: Annotated[
        bool, option("Use the model's net for templates, if it has one.", None, "--template")
    ] = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Write an embedding of unit length for each image."""
    import numpy as np

    from dml.data import find_images
    from dml.errors import InputError
    from dml.runs.storage import storage_path
    from dml.tracking.loading import load_model

    file, images = storage_path(out), find_images(paths)
    if not file.name.lower().endswith(".npz"):
        raise InputError(f"The name of the output must end in .npz, unlike {file}.")
    loaded_model = load_model(model, tracking_uri, allow_code)
    embeddings = loaded_model.embeddings(images, template=template)
    archive = io.BytesIO()
    np.savez(archive, paths=list(map(str, images)), embeddings=embeddings)
    file.write(archive.getvalue())
    print(file)
