"""JSON over HTTP, as Triton's services speak it: one request a call, with no retry and no cache."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from booter.meters import Calls, Meters
from booter.model.refusal import BooterError
from booter.napi_client.records import ErrorRecord, Verbatim
from booter.turns import in_batches


class Silence:
    """Measures how long a service has kept all of its callers waiting."""

    def __init__(self) -> None:
        self._unanswered = 0
        self._since = 0.0

    @property
    def seconds(self) -> float:
        """How long the service has owed an answer without giving any."""
        return time.monotonic() - self._since if self._unanswered else 0.0

    def end(self) -> None:
        self._since = time.monotonic()

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Counts a call as unanswered while it runs."""
        if not self._unanswered:
            self.end()
        self._unanswered += 1
        try:
            yield
        finally:
            self._unanswered -= 1


T = TypeVar("T")
V = TypeVar("V", bound=Verbatim)

MAX_READS_IN_FLIGHT = 16
READ_TIMEOUT_SECONDS = 10.0
WRITE_TIMEOUT_SECONDS = 15.0
MAX_ANSWER_BYTES = 16 << 20
PAGE_SIZE = 1000  # The services cut a list here without saying so.
MAX_PAGES = 500


class UpstreamError(BooterError):
    """A service gave no usable answer. After a write, nobody knows whether it took effect."""


class Rejection(UpstreamError):
    """The service understood, and said no."""

    def __init__(self, service: str, call: str, status: int, error: ErrorRecord) -> None:
        causes = "; ".join(cause.message for cause in error.errors) or error.message
        super().__init__(f"{service} answered {call} with {status} {error.code}: {causes}")
        self.is_not_found = status == 404 and error.code == "ResourceNotFound"
        self.is_duplicate = any(cause.code == "Duplicate" for cause in error.errors)
        # A full network has its own code; a full pool has only this sentence.
        self.is_full = error.code == "SubnetFull" or any(
            cause.message.endswith("are full") for cause in error.errors
        )


class Service:
    """The HTTP session with one service. Its calls raise UpstreamError."""

    def __init__(
        self, name: str, url: str, *, keep_alive: bool, max_reads: int, meters: Meters | None = None
    ) -> None:
        self.silence = Silence()
        self._name = name
        self._calls = meters.upstreams[name.lower()] if meters else Calls()
        given = URL(url)
        self._url = str(given.with_user(None)).rstrip("/")  # No error's text may hold the password.
        headers = {}
        if given.user or given.password:
            headers["Authorization"] = aiohttp.encode_basic_auth(given.user or "", given.password or "")
        connector = aiohttp.TCPConnector(force_close=not keep_alive, limit=0)  # The callers set limits.
        self._session = aiohttp.ClientSession(connector=connector, headers=headers)
        self._reads = asyncio.Semaphore(max_reads)

    async def close(self) -> None:
        await self._session.close()

    async def get(
        self, path: str, query: dict[str, str] | None = None, *, is_slow: bool = False
    ) -> dict[str, Any]:
        """Returns one object. `is_slow` marks a call that takes long even when the service is well."""
        return await self._get(path, dict[str, Any], query, is_slow=is_slow)

    async def get_all(self, path: str, kind: type[V], query: dict[str, str]) -> list[V]:
        """Returns every item of a list, which it reads page by page."""
        items: list[V] = []
        for _ in range(MAX_PAGES):
            paging = {"limit": str(PAGE_SIZE), "offset": str(len(items))}
            page = await self._get(path, list[dict[str, Any]], query | paging)
            async for some in in_batches(page):
                items += [self.read(document, kind) for document in some]
            if len(page) < PAGE_SIZE:
                return items
        raise UpstreamError(f"{self._name}'s {path} lists more than the limit of {MAX_PAGES * PAGE_SIZE}")

    async def write(self, method: str, path: str, body: object, kind: type[V]) -> V:
        return self.read(self._decode(await self._call(method, path, body=body), dict[str, Any]), kind)

    async def delete(self, path: str) -> None:
        await self._call("DELETE", path)

    def read(self, document: object, kind: type[V]) -> V:
        """Checks a document that came from this service."""
        try:
            return kind.of(document)
        except msgspec.ValidationError as error:
            raise self._strange(error) from error

    async def _get(
        self, path: str, kind: type[T], query: dict[str, str] | None, *, is_slow: bool = False
    ) -> T:
        async with self._reads:
            with nullcontext() if is_slow else self.silence.asking():
                return self._decode(await self._call("GET", path, query=query), kind)

    async def _call(
        self, method: str, path: str, query: dict[str, str] | None = None, body: object = None
    ) -> bytearray:
        with self._calls.timing():
            status, data = await self._exchange(method, path, query, body)
        if status in (200, 204):
            return data
        error_record = self._decode(data, ErrorRecord, f"status {status}, and ")
        raise Rejection(self._name, f"{method} {path}", status, error_record)

    async def _exchange(
        self, method: str, path: str, query: dict[str, str] | None, body: object
    ) -> tuple[int, bytearray]:
        """Returns the status and body of a yes or a no. Anything else is the service's failure."""
        call, who = f"{method} {path}", f"{self._name} at {self._url}"
        seconds = READ_TIMEOUT_SECONDS if method == "GET" else WRITE_TIMEOUT_SECONDS
        data = bytearray()
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    method, self._url + path, params=query, json=body, allow_redirects=False
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_ANSWER_BYTES:
                        raise UpstreamError(f"{who} answered {call} with over {MAX_ANSWER_BYTES >> 20} MiB")
        except TimeoutError:
            raise UpstreamError(f"{who} did not answer {call} in {seconds:g} s") from None
        except aiohttp.ClientResponseError as error:  # Its text quotes the answer, which may hold secrets.
            raise UpstreamError(f"{who} did not answer {call} in HTTP") from error
        except aiohttp.ClientError as error:
            raise UpstreamError(f"cannot reach {who}: {error}") from error
        self.silence.end()
        if response.status in (200, 204, 507) or 400 <= response.status < 500:
            return response.status, data
        raise UpstreamError(f"{who} answered {call} with {response.status}")

    def _decode(self, data: bytearray, kind: type[T], context: str = "") -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._strange(f"{context}{error}") from error

    def _strange(self, cause: object) -> UpstreamError:
        self._calls.failures += 1
        return UpstreamError(
            f"{self._url} did not answer as {self._name} does ({cause}); check {self._name.lower()}.url"
        )


class Client:
    """The base of the classes that have one service's calls."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @property
    def silent_seconds(self) -> float:
        return self._service.silence.seconds

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._service.close()
