"""A release as GitHub serves it: each file redirects to another host."""

from pathlib import Path
from urllib.parse import unquote

from . import names
from .web import Request, Response


class Releases:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def publish(self, folder: Path) -> None:
        self.files |= {path.name: path.read_bytes() for path in folder.iterdir()}

    def serve(self, request: Request) -> Response:
        name = unquote(request.path.rpartition("/")[2])
        if name not in self.files:
            return Response(404)
        if request.host == names.RELEASE_HOST:
            return Response(302, headers={"Location": f"https://{names.DOWNLOAD_HOST}/{name}?sig=1"})
        return Response(200, self.files[name], {"Content-Type": "application/octet-stream"})
