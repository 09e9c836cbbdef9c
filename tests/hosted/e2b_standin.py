"""E2B on loopback, for the vendor's own SDK: the API, and the proxy in front of each sandbox's envd.

The .go files named here are under packages/api and packages/shared in the repository e2b-dev/infra.
"SDK" is the package e2b 2.68.0.
"""

import asyncio
import json
import re
import secrets
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import unquote_plus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from tests.hosted.e2b_envd import HOMES, Envd, Refused
from tests.hosted.machine import Machine
from tests.hosted.standin import Box, StandIn

TEMPLATES = {"base": "basetemplateid000001", "my-template": "mytemplateid00000002"}
# SDK, NewSandboxV2 and ConnectSandboxV2. Also the least after an auto-resume (minimum-autoresume-timeout).
DEFAULT_LIFETIME_S = 300
# The API's maxUploadLimit.
MAX_BODY = 16 * 2**20
ENVD_PATHS = ("/health", "/files", "/process.", "/filesystem.")
# sandbox_create_retry_test.go and create_instance.go. The SDK obeys this header before the status.
RETRY, NO_RETRY = {"Should-Retry": "true"}, {"Should-Retry": "false"}


def stamp(seconds):
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()


class Sandbox(Box):
    """`asked` is the body of the call that created it. `ends_at` is None while it is paused."""

    def __init__(self, folder, asked, now):
        id = "i" + secrets.token_hex(10)
        machine = Machine(folder / id, HOMES["user"], [HOMES["root"]])
        super().__init__(id, "paused", asked.get("metadata") or {}, None, machine)
        self.asked, self.started_at, self.paused_at, self.ran_s, self._now = asked, None, None, 0, now
        self.auto_resume = asked.get("autoResume", {}).get("enabled", False)
        self.template, self.lock, self.interrupted = asked["templateID"], asyncio.Lock(), None
        self.envd = Envd(machine, secrets.token_hex(32), asked.get("envVars") or {}, self.uptime, self.lock)

    def uptime(self):
        """Assumed: a process's timeout stands still while the sandbox is paused."""
        return self.ran_s + (min(self._now(), self.ends_at) - self.started_at if self.ends_at else 0)

    @property
    def expires_at(self):
        """SDK, SandboxLifecycle: a paused sandbox is kept for ever, unless it was given a retention."""
        kept_s = self.asked.get("pausedRetentionSeconds")
        return self.paused_at + kept_s if kept_s and self.state == "paused" else None

    async def run(self, seconds, memory=True):
        """sandbox_connect.go: a resume is a new start, from which the plan's maximum counts again."""
        self.state, self.started_at, self.ends_at = "running", self._now(), self._now() + seconds
        self.interrupted = asyncio.get_running_loop().create_future()
        async with self.lock:
            if not memory:
                await self.envd.stop()
            if self.machine.running:
                self.machine.thaw()
            else:
                await self.machine.start()

    async def halt(self, memory):
        if self.state == "running":
            self.ran_s, self.paused_at = self.uptime(), min(self._now(), self.ends_at)
            self.state, self.ends_at = "paused", None
            self.interrupted.set_result(None)
        async with self.lock:
            # As a user recorded it for a kill (github.com/gitmoot/gitmoot). Assumed: a pause is alike.
            message = f"the connection to sandbox {self.id} ended before the stream completed"
            self.envd.cut({"code": "unavailable", "message": message})
            if memory:
                self.machine.freeze()
            else:
                await self.envd.stop()

    def described(self):
        """The fields of the SDK's Sandbox, ListedSandbox and SandboxDetail together."""
        return {
            "sandboxID": self.id,
            "templateID": TEMPLATES[self.template],
            "alias": self.template,
            "clientID": "00000000",
            "envdVersion": "0.6.4",
            "envdAccessToken": self.envd.token,
            "state": self.state,
            "metadata": self.labels,
            "startedAt": stamp(self.started_at),
            "endAt": stamp(self.ends_at or self.paused_at),
            "expiresAt": stamp(self.expires_at),
            "pausedRetentionSeconds": self.asked.get("pausedRetentionSeconds"),
            "lifecycle": {
                "onTimeout": "pause" if self.asked.get("autoPause") else "kill",
                "autoResume": self.auto_resume,
            },
            "cpuCount": 2,
            "memoryMB": 512,
            "diskSizeMB": 10240,
        }


class E2BStandIn(StandIn):
    max_lifetime_s = 3600
    # idempotency/middleware.go: where a feature flag is off, the Idempotency-Key header is ignored.
    idempotent = True

    def __init__(self):
        super().__init__()
        self._boxes, self._starting, self._keyed, self._ticking_now = {}, 0, {}, asyncio.Lock()

    @property
    def env(self):
        urls = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_DOMAIN": "e2b.invalid"}
        return {"E2B_API_KEY": self.key, "E2B_HTTP_VERSION": "1.1", **urls}

    def boxes(self):
        return list(self._boxes.values())

    def refusal(self, scope, status):
        if not scope["path"].startswith(ENVD_PATHS):
            if status == 429:  # ratelimit.go
                return Refused(429, "Rate limit exceeded", {"Retry-After": "1"}).response()
            if status == 502:  # Assumed: the load balancer's, and so not JSON.
                return PlainTextResponse("Bad Gateway", 502)
            return Refused(status, HTTPStatus(status).phrase).response()
        id = Request(scope).headers.get("e2b-sandbox-id")
        # The proxy's NewSandboxTooManyConnectionsError, its error for a closed port, and proxy/handler.go.
        if status == 429:
            message = "The sandbox has too many concurrent incoming connections (limit: 1000)"
            return Refused(429, message, sandboxId=id, connectionLimit=1000).response()
        if status == 502:
            return Refused(
                502, "The sandbox is running but port is not open", sandboxId=id, port=49983
            ).response()
        return PlainTextResponse(
            f"Unexpected error when routing request: {HTTPStatus(status).phrase}", status
        )

    async def tick(self):
        async with self._ticking_now:
            for box in self.boxes():
                if box.state == "running":
                    box.envd.tick()
                # Only set_timeout and connect put the end off. Work in the sandbox does not.
                if box.state == "running" and self.now() >= box.ends_at:
                    if box.asked.get("autoPause"):
                        await box.halt(box.asked.get("autoPauseMemory", True))
                    else:
                        await self.lose(box)
                if box.expires_at and self.now() >= box.expires_at:
                    await self.lose(box)

    async def lose(self, box):
        if self._boxes.pop(box.id, None):
            await box.halt(memory=False)
            await box.machine.destroy()

    async def close(self):
        async with self._ticking_now:
            while self._starting:
                await asyncio.sleep(0.01)
            await asyncio.gather(*map(self.lose, self.boxes()))

    async def app(self, scope, receive, send):
        request = Request(scope, receive)
        try:
            route = self._proxy if scope["path"].startswith(ENVD_PATHS) else self._api
            response = await route(request, await request.body())
        except Refused as refused:
            response = refused.response()
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _proxy(self, request, body):
        box = self._boxes.get(id := request.headers.get("e2b-sandbox-id"))
        # auto_resume_timeout.go. A snapshot without memory is not woken (SDK, SandboxPauseRequest).
        if box and box.state == "paused" and box.auto_resume and box.machine.running:
            self._admit()
            await box.run(min(max(box.asked.get("timeout", 0), DEFAULT_LIFETIME_S), self.max_lifetime_s))
        if box and box.state == "running":
            answer, interrupted = asyncio.create_task(box.envd.answer(request, body)), box.interrupted
            await asyncio.wait([answer, interrupted], return_when=asyncio.FIRST_COMPLETED)
            if not interrupted.done():
                return answer.result()
            answer.add_done_callback(lambda task: task.cancelled() or task.exception())
        # proxy/handler.go, and the SDK's exceptions.py: paused and gone look the same from here.
        raise Refused(502, "The sandbox was not found", sandboxId=id)

    async def _api(self, request, body):
        if len(body) > MAX_BODY:
            return PlainTextResponse("request too large", 413)
        if request.headers.get("x-api-key") != self.key:
            raise Refused(
                401, "Invalid API key, please visit https://docs.e2b.dev/api-key for more information."
            )
        asked = json.loads(body or "{}")
        # sandbox_create_retry_test.go: not even 300.0 will do.
        if type(asked.get("timeout", 0)) is not int:
            raise Refused(400, "Error when parsing request: timeout is not an int32", NO_RETRY)
        match request.method, *request.url.path.split("/")[1:]:
            case "POST", "v2", "sandboxes":
                return await self._create_once(asked, request.headers.get("idempotency-key"))
            case "GET", "v2", "sandboxes":
                return self._list(request.query_params)
            case "POST", "v2", "sandboxes", id, "connect":
                return await self._connect(id, asked)
            case "GET", "sandboxes", id:
                return JSONResponse(self._find(id).described())
            case "DELETE", "sandboxes", id:
                await self.lose(self._find(id))
            case "POST", "sandboxes", id, "timeout":
                # sandbox_timeout.go: it may shorten, and it does not know of paused sandboxes.
                box = self._find(id, ["running"])
                box.ends_at = self._capped(box, max(asked["timeout"], 0))
            case "PUT", "sandboxes", id, "paused-retention":
                # SDK, put_sandboxes_sandbox_id_paused_retention.py: null removes it.
                box = self._find(id)
                box.asked = box.asked | {"pausedRetentionSeconds": asked["pausedRetentionSeconds"]}
            case "POST", "sandboxes", id, "pause":
                # sandbox_pause.go
                if (box := self._find(id)).state == "paused":
                    raise Refused(409, f"Error pausing sandbox - sandbox '{id}' is already paused")
                await box.halt(asked.get("memory", True))
            case _:
                raise Refused(501, f"the stand-in has no {request.method} {request.url.path}")
        return Response(status_code=204)

    def _find(self, id, states=("running", "paused")):
        if id not in self._boxes or self._boxes[id].state not in states:
            raise Refused(404, f"Sandbox \"{id}\" doesn't exist or you don't have access to it")
        return self._boxes[id]

    def _lifetime(self, asked):
        # sandbox_connect.go. Assumed: the refusal of 0.
        if (seconds := asked.get("timeout", DEFAULT_LIFETIME_S)) > self.max_lifetime_s:
            raise Refused(400, f"Timeout cannot be greater than {self.max_lifetime_s / 3600:g} hours")
        if seconds <= 0:
            raise Refused(400, "Timeout must be greater than 0")
        return seconds

    def _capped(self, box, seconds):
        """getMaxAllowedTTL: an extension stops silently at the plan's maximum after the last start."""
        return min(self.now() + seconds, box.started_at + self.max_lifetime_s)

    def _admit(self):
        # create_instance.go, for a resume too. Paused ones are free (docs/faq/paused-sandboxes-concurrency).
        if self._starting + sum(box.state == "running" for box in self.boxes()) >= self.quota:
            message = f"you have reached the maximum number of concurrent E2B sandboxes ({self.quota}). "
            raise Refused(
                429, message + "If you need more, please visit 'https://e2b.dev/docs/billing'", RETRY
            )

    async def _create_once(self, asked, key):
        """idempotency/executor.go: a key's first answer is its answer for good, even a refusal."""
        if not key or not self.idempotent:
            return await self._create(asked)
        if key not in self._keyed:
            self._keyed[key] = asked, asyncio.create_task(self._create(asked))
        elif self._keyed[key][0] != asked:
            message = "Idempotency-Key was already used with a different request"
            raise Refused(409, message, NO_RETRY, error_code="idempotency_request_mismatch")
        elif not self._keyed[key][1].done():
            message = "The original request has not recorded a response yet."
            raise Refused(409, message, RETRY, error_code="idempotency_in_progress")
        return await self._keyed[key][1]

    async def _create(self, asked):
        name = next((name for name, id in TEMPLATES.items() if asked["templateID"] in (name, id)), None)
        if not name:  # sandbox_create_retry_test.go
            raise Refused(404, f"template '{asked['templateID']}' not found", NO_RETRY)
        seconds = self._lifetime(asked)
        # SDK, NewSandboxV2
        if (
            kept_s := asked.get("pausedRetentionSeconds")
        ) is not None and not 3600 <= kept_s <= 3_153_600_000:
            raise Refused(400, "pausedRetentionSeconds must be from 1 hour to 100 years", NO_RETRY)
        self._admit()
        box = Sandbox(self.folder, asked | {"templateID": name}, self.now)
        self._starting += 1
        try:
            await box.run(seconds)
        finally:
            self._starting -= 1
        self._boxes[box.id] = box
        return JSONResponse(box.described(), 201)

    async def _connect(self, id, asked):
        """sandbox_connect.go: it resumes a paused sandbox, and only ever lengthens a running one's life."""
        seconds, box = self._lifetime(asked), self._find(id)
        if box.state == "running":
            box.ends_at = max(box.ends_at, self._capped(box, seconds))
            return JSONResponse(box.described())
        self._admit()
        await box.run(seconds, asked.get("memory", True))
        return JSONResponse(box.described(), 201)

    def _list(self, query):
        """sandboxes_list.go: both states, the latest start first, and at most 100 to a page."""
        if not 1 <= (limit := int(query.get("limit", 100))) <= 100:
            raise Refused(400, 'parameter "limit" in query has an error: number must be from 1 to 100')
        # parseFilters: the whole is unescaped, and then each key and value again.
        pairs = re.findall(r"([^&=]*)=([^&]*)", unquote_plus(query.get("metadata", "")))
        labels = {unquote_plus(key): unquote_plus(value) for key, value in pairs}
        since = datetime.fromisoformat(query.get("startedAfter", stamp(0))).timestamp()
        sign = 1 if query.get("order") == "asc" else -1
        # The cursor is a start time, so a sandbox resumed between two pages can be missed.
        found = [
            box
            for box in sorted(self.boxes(), key=lambda box: sign * box.started_at)
            if box.state in query.get("state", "running,paused").split(",")
            and labels.items() <= box.labels.items()
            and query.get("template") in (None, box.template, TEMPLATES[box.template])
            and box.started_at >= since
            and sign * box.started_at > float(query.get("nextToken", "-inf"))
        ]
        more = {"X-Next-Token": repr(sign * found[limit - 1].started_at)} if len(found) > limit else {}
        return JSONResponse([box.described() for box in found[:limit]], headers=more)
