"""Serves the console's files. They hold no secret, so they need no token."""

from functools import cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

_FOLDER = Path(__file__).with_name("console")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".LICENSE": "text/plain",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types dompurify"
)
_HEADERS = {
    # Their names have no version, so a browser must ask whether they have changed.
    "cache-control": "no-cache",
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def console_routes() -> list[Route]:
    return [Route("/", _serve), Route("/console/{name:path}", _serve)]


def to_trailing_slash(request: Request) -> Response | None:
    """The console's URLs are relative, so at `/prefix` they would lead out of the app."""
    prefix = request.scope.get("root_path")
    if prefix and request.scope["path"] == prefix and request.method == "GET":
        return RedirectResponse(f"./{quote(prefix.rpartition('/')[2])}/")
    return None


@cache
def _files() -> dict[str, tuple[bytes, str, str]]:
    """The bytes, media type and ETag of each. Read together, so that an upgrade on disk mixes no versions."""
    files = {}
    for path in _FOLDER.rglob("*"):
        if media_type := _MEDIA_TYPES.get(path.suffix):
            data = path.read_bytes()
            files[path.relative_to(_FOLDER).as_posix()] = (
                data,
                media_type,
                f'"{sha256(data).hexdigest()[:20]}"',
            )
    return files


async def _serve(request: Request) -> Response:
    name = request.path_params.get("name")
    if name == "index.html" or not (file := _files().get("index.html" if name is None else name)):
        raise HTTPException(404)
    data, media_type, etag = file
    headers = {**_HEADERS, "etag": etag}
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(data, headers=headers, media_type=media_type)
