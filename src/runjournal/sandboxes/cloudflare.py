"""Cloudflare's containers, through the Worker in `deploy/cloudflare`."""

import os
from collections.abc import Mapping
from contextlib import suppress

import httpx
from msgspec.structs import replace

from runjournal.durations import Duration
from runjournal.errors import InvalidSetting, SandboxError, SandboxGone, SandboxUnreachable
from runjournal.sandboxes.connections import shared
from runjournal.sandboxes.hosted import Hosted
from runjournal.sandboxes.rented import BRIEF_S, Refused, Rented, Terms, Throttled

# A container cannot pause, and its disk goes when it stops. So it waits this long for its thread's next run.
IDLE_S = 600


class Cloudflare(Hosted):
    """`url` is the Worker's, by default $RUNJOURNAL_CLOUDFLARE_URL. The image is part of the Worker."""

    kind = "cloudflare"
    key_variable = "RUNJOURNAL_CLOUDFLARE_TOKEN"
    default_root = "/runjournal"

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        lifetime: Duration = 3600,
        root: str | None = None,
    ) -> None:
        url = _checked(url or os.environ.get("RUNJOURNAL_CLOUDFLARE_URL", ""))
        super().__init__(api_key=token, lifetime=lifetime, root=root, account=url)

    def rent(self, name: str, terms: Terms) -> Rented:
        return _Rented(name, terms, self._key, self.account)


def _checked(text: str) -> str:
    with suppress(httpx.InvalidURL, AttributeError):
        url = httpx.URL(text.strip())
        local = url.scheme == "http" and url.host in ("localhost", "127.0.0.1", "::1")
        if url.host and (url.scheme == "https" or local) and not (url.userinfo or url.query or url.fragment):
            return str(url).rstrip("/")
    raise InvalidSetting(
        "Cloudflare needs its Worker's https URL, with no password or query: set RUNJOURNAL_CLOUDFLARE_URL"
    )


class _Rented(Rented):
    provider = "Cloudflare"
    capabilities = replace(Rented.capabilities, killable_processes=False, durable_filesystem=False)

    def __init__(self, name: str, terms: Terms, key: str, url: str) -> None:
        super().__init__(name, terms, key)
        self._url, self._own = url, f"/sandboxes/{name}"

    async def check(self) -> None:
        if b'"runjournal"' not in await self._call("GET", "/"):
            raise Refused(f"{self._url} is not runjournal's Worker")

    async def make(self) -> None:
        await self._call("PUT", f"{self._own}?lifetime={BRIEF_S}")

    async def wake(self) -> None:
        """It runs, or the next call hears that it has gone."""

    async def execute(self, script: str, stdin: bytes) -> bytes:
        data = script.encode()
        return await self._call("POST", f"{self._own}/exec", data + stdin, {"X-Script-Bytes": str(len(data))})

    async def extend(self) -> None:
        await self._call("PATCH", f"{self._own}?lifetime={self.terms.lifetime_s}")

    async def pause(self) -> None:
        await self._call("PATCH", f"{self._own}?lifetime={min(IDLE_S, self.terms.lifetime_s)}")

    async def delete(self) -> None:
        await self._call("DELETE", self._own)

    async def _call(
        self, method: str, path: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> bytes:
        # Each quiet run holds a connection.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
        client = shared("cloudflare client", lambda: httpx.AsyncClient(timeout=None, limits=limits))
        headers = {**(headers or {}), "Authorization": f"Bearer {self.key}"}
        answer = await client.request(method, self._url + path, content=body, headers=headers)
        if not answer.is_success:
            raise _trouble(answer)
        return answer.content


def _trouble(answer: httpx.Response) -> SandboxError:
    """Only the Worker's own words are proof: Cloudflare's edge answers too."""
    code, said, status = "", answer.reason_phrase, answer.status_code
    with suppress(ValueError, KeyError, TypeError):
        code, said = answer.json()["code"], answer.json()["message"]
    if code == "gone":
        return SandboxGone("the container has stopped, and its disk has gone with it")
    if code == "quota":
        return Refused(f"the quota is used up. {said}")
    if status == 429:
        wait = answer.headers.get("retry-after", "")
        return Throttled(f"429 {said}", int(wait) if wait.isdecimal() else None)
    if status == 401:
        return Refused("the key is not accepted")
    return (Refused if status < 500 and status != 408 else SandboxUnreachable)(f"{status} {said}")
