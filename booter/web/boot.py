"""What nodes fetch by HTTP."""

import re
from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.abc import AbstractStreamWriter

from booter.boot.resolver import BootFiles
from booter.journal.event import EventKind
from booter.model.addresses import Ip
from booter.pxe.fetch import Denial, Fetch
from booter.pxe.firmware import PROBE
from booter.pxe.urls import done_owner

MAX_CONNECTIONS = 12_288

_DENIALS: dict[Denial, type[web.HTTPException]] = {
    Denial.NOT_FOUND: web.HTTPNotFound,
    Denial.FORBIDDEN: web.HTTPForbidden,
    Denial.UNAVAILABLE: web.HTTPServiceUnavailable,
    Denial.FAILED: web.HTTPInternalServerError,
}
# Every status that aiohttp gives a file.
_OUTCOMES = {
    200: EventKind.HTTP_SENT,
    206: EventKind.HTTP_PARTIAL,
    304: EventKind.HTTP_NOT_MODIFIED,
    403: EventKind.HTTP_FORBIDDEN,
    404: EventKind.HTTP_NOT_FOUND,
    412: EventKind.HTTP_PRECONDITION_FAILED,
    416: EventKind.HTTP_BAD_RANGE,
}


class _ReportedFile(web.FileResponse):
    """Says how its download ended, which the handler has returned too soon to know."""

    def __init__(self, path: Path, files: BootFiles, fetch: Fetch) -> None:
        super().__init__(path)
        self._files, self._fetch = files, fetch

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        # Offered gzip, aiohttp would answer for "initrd" with "initrd.gz", which is another file.
        headers = request.headers.copy()
        headers.popall(hdrs.ACCEPT_ENCODING, None)
        # aiohttp refuses several ranges or another unit; the whole file is a valid answer (RFC 9110 §14.2).
        if not re.fullmatch(r"bytes=\d*-\d*", headers.get(hdrs.RANGE, "")):
            headers.popall(hdrs.RANGE, None)
        try:
            with self._files.sending(self._fetch):
                writer = await super().prepare(request.clone(headers=headers))
        except OSError as error:
            self._files.report(self._fetch, EventKind.HTTP_FAILED, f"the download broke off: {error}")
            raise ConnectionResetError from error
        span = re.fullmatch(r"bytes \d+-(\d+)/(\d+)", self.headers.get(hdrs.CONTENT_RANGE, ""))
        is_last_part = bool(span and int(span[1]) + 1 == int(span[2]) and request.method == hdrs.METH_GET)
        self._files.report(
            self._fetch, _outcome(request, self), size=_size(request, self), is_last_part=is_last_part
        )
        return writer


def _outcome(request: web.BaseRequest, response: web.StreamResponse) -> EventKind:
    if request.method == hdrs.METH_HEAD:
        return EventKind.HTTP_PROBE
    return _OUTCOMES.get(response.status, EventKind.HTTP_FAILED)


def _size(request: web.BaseRequest, response: web.StreamResponse) -> int:
    return 0 if request.method == hdrs.METH_HEAD else response.content_length or 0


def boot_app(files: BootFiles) -> web.Application:
    async def serve(request: web.Request) -> web.StreamResponse:
        is_probe, is_look = request.headers.get(hdrs.USER_AGENT) == PROBE, request.method == hdrs.METH_HEAD
        fetch = Fetch("http", Ip.parse(request.remote or "0.0.0.0"), request.path, is_probe, is_look)
        mac = done_owner(fetch.path)
        # An installer's wget may know only GET.
        allowed = (hdrs.METH_GET, hdrs.METH_POST if mac else hdrs.METH_HEAD)
        if request.method not in allowed:
            raise web.HTTPMethodNotAllowed(request.method, allowed)
        found = await (files.done(mac, fetch) if mac else files.find(fetch))
        if isinstance(found, Denial):
            raise _DENIALS[found]()
        if isinstance(found, Path):
            return _ReportedFile(found, files, fetch)
        kind = "application/json" if fetch.path.endswith("_data.json") else "text/plain"
        response = web.Response(body=found, content_type=kind, headers={hdrs.CACHE_CONTROL: "no-store"})
        if mac is None:
            files.report(fetch, _outcome(request, response), size=_size(request, response))
        return response

    app = web.Application()
    app.router.add_route(hdrs.METH_ANY, "/{name:(?s:.*)}", serve)
    return app
