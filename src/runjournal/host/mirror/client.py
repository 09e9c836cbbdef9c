"""HTTP to a mirror: bounded in time, memory and connections, and with errors that hold no credential."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runjournal.host.mirror import MirrorError
from runjournal.host.mirror.address import Address

if TYPE_CHECKING:
    import httpx

AT_ONCE = 16
_TIMEOUT_S = 20.0
_ENDING_BYTES = 512
SILENT = "the server does not answer"


@dataclass
class Reply:
    status: int
    headers: Mapping[str, str]
    # A server may send a whole stream as one body, so only the last bytes are kept.
    ending: bytes


class Client:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._http: httpx.AsyncClient | None = None
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._unanswered = self._timeouts = 0
        self._heard_at = 0.0

    @property
    def silent_s(self) -> float:
        """For how long requests have waited with no answer to any."""
        return time.monotonic() - self._heard_at if self._unanswered else 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A timeout fails the whole queue, which would otherwise grow while the server hangs."""
        timeouts = self._timeouts
        async with self._turns:
            if self._timeouts != timeouts:
                raise MirrorError(SILENT)
            yield

    async def request(self, method: str, url: str, headers: Mapping[str, str], body: bytes = b"") -> Reply:
        import httpx

        http = self._open()
        if not self._unanswered:
            self._heard_at = time.monotonic()
        self._unanswered += 1
        try:
            async with http.stream(method, url, headers=headers, content=body) as response:
                ending, self._heard_at = b"", time.monotonic()
                async for data in response.aiter_bytes():
                    ending, self._heard_at = (ending + data)[-_ENDING_BYTES:], time.monotonic()
            return Reply(response.status_code, response.headers, ending)
        except httpx.TimeoutException:
            self._timeouts += 1
            raise MirrorError(SILENT) from None
        except httpx.ConnectError as error:
            raise MirrorError(f"cannot connect: {error}") from None
        except httpx.HTTPError as error:
            # Its text may quote a reply, which may quote the request.
            raise MirrorError(f"the connection failed ({type(error).__name__})") from None
        finally:
            self._unanswered -= 1

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()

    def _open(self) -> "httpx.AsyncClient":
        import httpx

        self._http = self._http or httpx.AsyncClient(
            headers={**self._address.headers, "accept-encoding": "identity"},
            timeout=_TIMEOUT_S,
            follow_redirects=False,
            # Certificates take a while to load, and plain HTTP has no use for them.
            verify=self._address.url.startswith("https:"),
        )
        return self._http
