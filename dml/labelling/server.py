"""The HTTP server behind the page of `dml label`, which answers only to that page."""

import importlib.resources
import io
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from dml.data.images.preprocessing import open_image
from dml.errors import InputError
from dml.labelling.session import Session

HOST = "127.0.0.1"
MAX_SIDE = 2000
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; img-src 'self' "
    "data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Action(BaseModel):
    """Anything that a tab of the browser does."""

    tab: str


class Given(Action):
    """The labels of some images by their paths. None skips an image."""

    answers: dict[str, list[str] | None]


class Naming(Action):
    """A new class or, with `old`, a new name for that one."""

    name: str
    old: str | None = None


def create_app(session: Session) -> FastAPI:
    """Returns the application."""
    app, answers = FastAPI(openapi_url=None), session.answers
    files = importlib.resources.files("dml.labelling")

    @app.middleware("http")
    async def only_own_page(
        request: Request, respond: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """A browser names the site that sends a change, and lets no other site leave that out."""
        own = f"http://{request.headers.get('host')}"
        is_json = request.headers.get("content-type", "").startswith("application/json")
        if request.headers.get("origin", own) != own or (request.method != "GET" and not is_json):
            return JSONResponse({"detail": "Only the page of dml label may do that."}, 403)
        response = await respond(request)
        response.headers.update(HEADERS)
        return response

    # A site whose own name leads to this machine would pass for the page.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])

    @app.exception_handler(InputError)
    def refuse(request: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    @app.get("/")
    def page() -> HTMLResponse:
        return HTMLResponse(files.joinpath("page.html").read_bytes())

    @app.get("/page.js")
    def script() -> Response:
        return Response(files.joinpath("page.js").read_bytes(), media_type="text/javascript")

    @app.get("/image")
    def image(path: str, side: Annotated[int, Query(ge=1, le=MAX_SIDE)]) -> Response:
        if path not in session.photos.seen.rows:
            raise HTTPException(404, "That image is not among these photos.")
        prepared = session.photos.preprocessing
        picture = open_image(Path(path), side, prepared.pixel_range, prepared.background)
        picture.thumbnail((side, side))
        picture.save(content := io.BytesIO(), "jpeg", quality=90)
        return Response(content.getvalue(), media_type="image/jpeg")

    @app.get("/state")
    def state() -> dict[str, Any]:
        return session.state()

    @app.get("/batch")
    def batch() -> dict[str, Any]:
        if session.suspects is None:
            return session.state() | {"questions": []}
        questions = session.questions()
        accuracy = questions.accuracy()
        return session.state() | {
            "questions": list(map(asdict, questions.batch(session.suspects))),
            "accuracy": accuracy and asdict(accuracy),
        }

    @app.post("/answers")
    def give(given: Given) -> dict[str, Any]:
        answers.give(given.tab, given.answers, session.questions().reserved())
        return session.state()

    @app.post("/classes")
    def name(naming: Naming) -> dict[str, Any]:
        if naming.old is not None:
            answers.rename(naming.tab, naming.old, naming.name)
        return {"name": answers.add_class(naming.name)} | session.state()

    @app.post("/undo")
    def undo(action: Action) -> dict[str, Any]:
        paths, entries = answers.undo(action.tab), answers.file.entries()
        tests = session.questions().reserved()
        undone = [
            {
                "path": path,
                "kind": "test" if path in tests else "new",
                "labels": entries[path].labels,
            }
            for path in paths or ()
        ]
        return session.state() | {"undone": None if paths is None else undone}

    return app
