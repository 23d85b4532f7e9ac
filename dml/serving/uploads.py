"""Reads the image files of an HTTP request, within limits and without touching the disk."""

from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

MAX_BODY_BYTES = 32 * 10**6
MAX_IMAGES = 64  # in one request
HOW_TO_SEND = "Send an image as the body, as with curl --data-binary @photo.jpg, or as -F files."


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_BODY_BYTES  # Starlette would move a file of over 1 MB to the disk


async def read_images(request: Request) -> list[tuple[str, bytes]]:
    """Returns the name and the content of each file: the body itself, or its multipart files.

    Raises:
        HTTPException: With 413 as soon as a limit is passed, and with 400 if there is no file.
    """
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise _too_long()
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        files = await _multipart_files(request)
    else:
        body = b"".join([chunk async for chunk in _limited(request)])
        files = [("the body", body)] if body else []
    if not files:
        raise HTTPException(400, f"The request has no image. {HOW_TO_SEND}")
    return files


async def _multipart_files(request: Request) -> list[tuple[str, bytes]]:
    try:
        form = await _InMemoryParser(
            request.headers, _limited(request), max_files=MAX_IMAGES
        ).parse()
    except (MultiPartException, ValueError) as error:
        if "Too many files" in str(error):
            raise HTTPException(413, f"A request may have at most {MAX_IMAGES} images.") from error
        raise HTTPException(400, f"The multipart body is broken. {HOW_TO_SEND}") from error
    uploads = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
    return [(upload.filename or "a file", upload.file.read()) for upload in uploads]


async def _limited(request: Request) -> AsyncGenerator[bytes, None]:
    """Yields the body in pieces. A chunked one says its length only by ending."""
    length = 0
    try:
        async for chunk in request.stream():
            if (length := length + len(chunk)) > MAX_BODY_BYTES:
                raise _too_long()
            yield chunk
    except ClientDisconnect as error:
        raise HTTPException(400, "The body was cut short.") from error


def _too_long() -> HTTPException:
    return HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES // 10**6} MB.")
