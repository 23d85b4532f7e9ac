"""The HTTP server of `dml serve`, which answers with one model."""

import asyncio
import contextlib
import functools
import importlib.resources
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, create_model

from dml.data.images.decoding import ImageTooLarge
from dml.errors import InputError
from dml.inference.explanation import Explainer
from dml.inference.labelling import Labelling, answer_types
from dml.inference.model import Model
from dml.serving.uploads import MAX_BODY_BYTES, MAX_IMAGES, Files, Uploads
from dml.system import hardware

MAX_PIXELS = 64_000_000  # of one image
DEFAULT_TOP_K = 5

_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "object", "properties": {"images": {"type": "array", "items": _FILE}}}
_TAKES_IMAGES: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {"image/*": {"schema": _FILE}, "multipart/form-data": {"schema": _FILES}},
        }
    },
    "responses": {
        400: {"description": "There is no image, or one is broken."},
        413: {
            "description": f"The request has over {MAX_BODY_BYTES // 10**6} MB or {MAX_IMAGES} "
            f"images, or an image has over {MAX_PIXELS:,} pixels."
        },
    },
}


class Choice(BaseModel):
    """A class with its probability."""

    label: str
    probability: float


class Embedding(BaseModel):
    """A vector of unit length for one image."""

    embedding: list[float]


def create_app(model: Model, source: str = "") -> FastAPI:
    """Returns the application. Images are decoded and run in threads, one for each core.

    `source` is the MODEL as it was named, of which clients see only the end.
    """
    app = FastAPI(title="dml", summary=f"Serves the model {model.name}.", redoc_url=None)
    threads = ThreadPoolExecutor(hardware.cores(), thread_name_prefix="dml-serve")
    uploads = Uploads()
    page = importlib.resources.files("dml.serving").joinpath("server.html").read_text("utf-8")
    embeds = model.embeds  # this first call also warms the model up

    @functools.cache  # it opens the model again, which most servers never need
    def explainer() -> Explainer | None:
        with contextlib.suppress(InputError):
            return Explainer(model)
        return None

    fields: dict[str, Any] = answer_types(model.cards) | {"top": list[Choice]}
    about = "The answer for one image, with the most probable classes in order."
    prediction = create_model("Prediction", __doc__=about, **fields)

    async def respond(request: Request, run: Callable[[np.ndarray], list[Any]]) -> JSONResponse:
        def work(files: Files) -> JSONResponse:
            return JSONResponse(run(np.stack([_prepared(model, *file) for file in files])))

        async with uploads.read(request) as files:
            return await asyncio.get_running_loop().run_in_executor(threads, work, files)

    @app.post("/predict", response_model=list[prediction], **_TAKES_IMAGES)  # type: ignore[valid-type]
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(ge=1)] = DEFAULT_TOP_K,
        threshold: Annotated[float | None, Query(ge=0, le=1)] = None,
    ) -> JSONResponse:
        """Labels each image. Below `threshold`, the label is "unknown".

        A multi-label model gives every label that reaches `threshold`, or else its class's own.
        `known` is false for an image that is unlike the training images.
        """
        labelling = Labelling(top_k=top_k, threshold=threshold)
        return await respond(request, lambda images: model.answer_prepared(images, labelling))

    @app.post("/embed", response_model=list[Embedding], **_TAKES_IMAGES)
    async def embed(request: Request) -> JSONResponse:
        """Embeds each image."""
        if not embeds:
            raise HTTPException(404, "This model is in the phone format, which has no embedding.")
        return await respond(
            request,
            lambda images: [{"embedding": row} for row in model.embed_prepared(images).tolist()],
        )

    @app.post("/explain", response_class=Response, **_TAKES_IMAGES)
    async def explain(request: Request) -> Response:
        """Returns one image as a JPEG file, bright where it speaks for its likeliest class."""

        def work(files: Files) -> Response:
            if not (maps := explainer()):
                raise HTTPException(404, "This model's head allows no class activation map.")
            if len(files) > 1:
                raise HTTPException(400, "Send one image at a time.")
            _prepared(model, *files[0])  # which refuses one that is broken or too large
            return Response(maps.jpeg(files[0][1]), media_type="image/jpeg")

        async with uploads.read(request) as files:
            return await asyncio.get_running_loop().run_in_executor(threads, work, files)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Says that the model is loaded, and which it is."""
        about = {"model": model.name, "classes": len(model.classes)}
        return {"status": "ok", "source": "/".join(source.rstrip("/").split("/")[-2:])} | about

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return HTMLResponse(page)

    return app


def listen(host: str, port: int) -> socket.socket:
    """Opens the server's socket, which should fail before a model has been loaded."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
    return listener


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Answers requests until Ctrl-C or SIGTERM, and then finishes those that it has begun."""
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _prepared(model: Model, name: str, content: bytes) -> np.ndarray:
    try:
        return model.preprocessing.load_file(content, MAX_PIXELS)
    except InputError as error:
        status = 413 if isinstance(error, ImageTooLarge) else 400
        raise HTTPException(status, str(error).replace("the given bytes", name)) from error
