"""Daytona's v2 API on loopback, for the vendor's SDK. Nothing here was checked against the live service.

The comments name these sources:
- README and *.py: the `daytona` 2.24.0 package, under daytona/v2 and its generated models.
- *.json: the folder contract/ of github.com/daytona/clients.
- *.md: Daytona's v2 guides, as in skills/daytona/references/daytona-v2 of github.com/daytona/skills.
- API reference: the page "Daytona API: sandboxes".
The guides predate persistent Linux sandboxes, so the package decides where they differ.
"""

import asyncio
import json
import re
import time
import uuid

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from tests.hosted.daytona_processes import Daemon, Refused, read_json, route, stamp
from tests.hosted.machine import Machine
from tests.hosted.standin import Box, StandIn

# Assumed from the paths in file-system-operations.md.
HOME = "/home/daytona"
GONE = ("deleting", "deleted")
# Where each status of passage leads.
NEXT = {"booting": "running", "pausing": "paused", "stopping": "stopped", "deleting": "deleted"}
ACTIONS = {"pause": "pausing", "stop": "stopping", "delete": "deleting"}
# linux-sandboxes.md, with the Starter plan of limits.md: the default, the least and the most.
SIZES = {"cpu": (0.5, 0.125, 64), "memory_mib": (1024, 512, 128 << 10), "disk_mib": (512, 10240, 512 << 10)}
NAME = r"(?!\.|sbx_|vol_|fn_|img_|snap[_-]|build-|refs|by-digest|prj-|glb-)[A-Za-z0-9._-]{1,128}"
VARIABLE = r"(?!DAYTONA_(?!(API_URL|OTEL_ENDPOINT|DOCKER_START)$))[A-Za-z_][A-Za-z0-9_]*"


class Sandbox:
    def __init__(self, asked, key, persistent, folder, now):
        self.id, self.asked, self.key, self.persistent = f"sbx_{uuid.uuid4().hex}", asked, key, persistent
        self.name, self.labels = asked.get("name", f"sandbox-{self.id[-8:]}"), asked.get("labels", {})
        self.machine = Machine(folder / self.id, HOME)
        self.daemon = Daemon(self.machine, asked.get("env", {}), now)
        # README: a persistent sandbox is paused after 300 s. persistence.md: any other is deleted.
        # Assumed: the 300 s hold for that one too.
        action = "pause" if persistent else "delete"
        self.policy = {"timeout_seconds": 300, "on_timeout": action, "wake_on_request": False}
        self.history, self.timeout_at, self.active_at = [], None, now()
        self.status, self.since, self.cold, self.waking = None, None, True, False


class DaytonaStandIn(StandIn):
    # A name is an image or a snapshot, never both. Here it is both, so that either way to create finds it.
    images, snapshots = ("daytona-base", "my-template"), ("my-template",)
    # limits.md: 24 hours on the Starter plan.
    max_timeout = 86_400
    # Assumed, by `now()`: a boot, any other change, the age of a list, and how long a deleted one is read.
    boot_seconds, change_seconds, search_lag, deleted_seconds = 0.05, 0.05, 2, 3600

    def __init__(self):
        super().__init__()
        self._all, self._tokens, self._changing = {}, {}, asyncio.Lock()
        self._routes = {
            "POST /events/{}/ticket": self._ticket,
            "POST /sandboxes": self._create,
            "POST /sandboxes/from-snapshot": self._create,
            "GET /sandboxes/search": self._search,
            "GET /sandboxes/batch-wait": self._batch_wait,
            "GET /sandboxes/{}": self._get,
            "DELETE /sandboxes/{}": self._delete,
            "POST /sandboxes/{}/access-token": self._mint,
            "PUT /sandboxes/{}/labels": self._label,
            "PATCH /sandboxes/{}/lifecycle-policy": self._update,
            "POST /sandboxes/{}/reset-idle-timer": self._update,
            "POST /sandboxes/{}/(pause|stop|resume|start|restart)": self._change,
        }

    @property
    def env(self):
        return {"DAYTONA_API_KEY": self.key, "DAYTONA_V2_API_URL": self.url}

    def boxes(self):
        found = []
        for each in list(self._all.values()):
            if each.status not in ("deleted", "lost"):
                state = each.status if each.status in ("paused", "stopped") else "running"
                ends_at = each.timeout_at if state == "running" else None
                found.append(Box(each.id, state, each.labels, ends_at, each.machine))
        return found

    def cut_streams(self):
        """Every log stream ends without eof, and every held request to a sandbox fails."""
        for each in list(self._all.values()):
            self._loop.call_soon_threadsafe(each.daemon.cut)

    def refusal(self, scope, status):
        # limits.md gives the 429. Assumed: its one second, and that the proxy's is the same.
        source = "DAYTONA_PROXY" if scope["path"].startswith("/toolbox/") else "DAYTONA_API"
        if status == 429:
            return Refused(429, "too many requests", "RATE_LIMITED", retry_after_seconds=1).response(source)
        return Refused(status, "the request could not be served").response(source)

    async def tick(self):
        async with self._changing:
            for box in list(self._all.values()):
                if box.status == "running":
                    self._keep_policy(box)
                delay = self.boot_seconds if box.status == "booting" else self.change_seconds
                if box.status in NEXT and self.now() >= box.since + delay:
                    await self._settle(box)
                if box.status == "deleted" and self.now() >= box.since + self.deleted_seconds:
                    del self._all[box.id]

    async def lose(self, box):
        # linux-sandboxes.md: it reads as lost until it is deleted.
        async with self._changing:
            self._set(box := self._all[box.id], "lost")
            await self._destroy(box)

    async def close(self):
        async with self._changing:
            for box in self._all.values():
                self._set(box, "deleted")
                await self._destroy(box)

    async def app(self, scope, receive, send):
        request, inside = Request(scope, receive), re.fullmatch("/toolbox/([^/]+)(/.*)", scope["path"])
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            if inside:
                response = await self._proxy(request, token, *inside.groups())
            elif token != self.key:
                raise Refused(401, "the credential is not valid")
            else:
                handler, words = route(self._routes, request, scope["path"])
                response = await handler(request, *words)
        except Refused as refused:
            response = refused.response("DAYTONA_PROXY" if inside else "DAYTONA_API")
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _proxy(self, request, token, name, path):
        owner, expiry = self._tokens.get(token, (None, 0))
        if token != self.key and (owner != name or self.now() >= expiry):
            raise Refused(401, "the token is not valid")
        # Assumed: that a deleted one gets the 404 of proxy-errors.json, and not its 409.
        if (box := self._find(name)).status == "deleted":
            raise Refused(404, "sandbox not found")
        # README: with wake_on_request a call is held for about 60 s while the sandbox comes up.
        if box.policy["wake_on_request"] and box.status in ("paused", "stopped"):
            self._wake(box, cold=box.status == "stopped")
        if box.policy["wake_on_request"] and not await self._until(lambda: not box.waking, 60):
            raise Refused(503, "the sandbox is waking", "SANDBOX_WAKING")
        if box.status != "running":
            raise Refused(409, f"the sandbox is {box.status}", "SANDBOX_NOT_RUNNING")
        box.active_at = self.now()
        return await box.daemon.answer(request, path)

    def _find(self, name, unless=()):
        if not (box := self._all.get(name)):
            raise Refused(404, "sandbox not found")
        if box.status in unless:
            raise Refused(409, f"the sandbox is {box.status}")
        return box

    def _set(self, box, status, since=None):
        box.status, box.since = status, since or self.now()
        box.waking = status == "booting" and bool(box.history)
        box.history.append((box.since, status))

    def _keep_policy(self, box):
        box.daemon.tick()
        # linux-sandboxes.md: a running command is activity, which holds off only the idle timeout.
        if box.daemon.busy:
            box.active_at = self.now()
        due = [(box.timeout_at, box.policy["on_timeout"])]
        if idle := box.policy.get("idle_expiry_seconds"):
            due.append((box.active_at + idle, box.policy["on_idle_timeout"]))
        at, action = min(due)
        if self.now() >= at:
            self._set(box, ACTIONS[action], at - self.change_seconds)

    async def _settle(self, box):
        # sandbox.py: a pause keeps the processes, a stop only the disk, and a start drops what a pause kept.
        status = box.status
        if status == "deleting":
            await self._destroy(box)
        elif status == "pausing":
            box.daemon.cut()
            box.machine.freeze()
        elif status == "stopping" or box.cold:
            await box.daemon.halt()
            if status == "booting":
                await box.machine.start()
        else:
            box.machine.thaw()
        if box.status == status:
            restart = status == "stopping" and box.waking
            self._set(box, "booting" if restart else NEXT[status])
            if box.status == "running":
                # types.py: each start or resume gives the whole timeout again.
                box.active_at, box.timeout_at = self.now(), self.now() + box.policy["timeout_seconds"]

    async def _destroy(self, box):
        await box.daemon.halt()
        await box.machine.destroy()

    async def _until(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return condition()

    def _admit(self):
        # limits.md: no Retry-After, and a slot is free only when the stop or the deletion is over.
        if (count := sum(each.status in ("running", *NEXT) for each in self._all.values())) >= self.quota:
            counts = {"limit": "max_concurrent_vms", "current": count, "max": self.quota}
            raise Refused(429, "the limit on concurrent sandboxes is reached", "LIMIT_EXCEEDED", **counts)

    def _wake(self, box, cold):
        self._admit()
        box.cold = cold
        self._set(box, "booting")

    def _token(self, box):
        # mint_sandbox_access_token_request.py: an hour.
        self._tokens[token := uuid.uuid4().hex] = box.id, self.now() + 3600
        return token, stamp(self.now() + 3600)

    def _set_policy(self, box, asked):
        policy = box.policy | asked
        # linux-sandboxes.md and limits.md: more than the plan allows is refused, and not cut down.
        if not 1 <= policy["timeout_seconds"] <= self.max_timeout:
            raise Refused(400, f"timeout_seconds must be from 1 to {self.max_timeout}")
        if (idle := policy.get("idle_expiry_seconds")) == -1:
            del policy["idle_expiry_seconds"]
            policy.pop("on_idle_timeout", None)
        elif bool(idle) != ("on_idle_timeout" in policy):
            raise Refused(400, "idle_expiry_seconds and on_idle_timeout go together")
        elif idle:
            policy["idle_expiry_seconds"] = max(idle, 60)
        actions = {policy["on_timeout"], policy.get("on_idle_timeout", "delete")}
        if not box.persistent and (actions != {"delete"} or policy["wake_on_request"]):
            raise Refused(400, "this policy needs a persistent sandbox")
        box.policy = policy
        # sandbox.py: a new timeout counts from now, so it can also shorten the life.
        if "timeout_seconds" in asked or not box.timeout_at:
            box.timeout_at = self.now() + policy["timeout_seconds"]

    def _view(self, box):
        idle = box.policy.get("idle_expiry_seconds")
        times = {"timeout_at": box.timeout_at, "last_activity_at": box.active_at}
        times["idle_timeout_at"] = idle and box.active_at + idle
        return {
            **{size: box.asked.get(size, default) for size, (default, _, _) in SIZES.items()},
            "id": box.id,
            "name": box.name,
            "labels": box.labels,
            "persistent": box.persistent,
            "status": box.status,
            "version": len(box.history),
            "start_pending": box.waking,
            "class": "linux",
            "cores_max": box.asked.get("cores_max", 16),
            "port_map": [],
            "region_id": box.asked.get("region_id", "earth"),
            "created_at": stamp(box.history[0][0]),
            "error": "the host was lost" if box.status == "lost" else None,
            "lifecycle_policy": box.policy | {name: stamp(at) for name, at in times.items()},
            "toolbox_proxy_url": f"{self.url}/toolbox",
        }

    def _check_labels(self, labels):
        # linux-sandboxes.md, as are the checks in `_check`.
        if len(labels) > 100 or any(len(word.encode()) > 512 for pair in labels.items() for word in pair):
            raise Refused(400, "the labels are too many or too long")
        return labels

    def _check(self, asked):
        self._check_labels(asked.get("labels", {}))
        if not re.fullmatch(NAME, asked.get("name", "x")):
            raise Refused(400, "the name is not valid")
        for name, value in asked.get("env", {}).items():
            if not re.fullmatch(VARIABLE, name) or len(value.encode()) > 64 << 10:
                raise Refused(400, f"the variable {name} is reserved, misnamed or too long")
        for size, (_, least, most) in SIZES.items():
            if not least <= asked.get(size, least) <= most:
                raise Refused(400, f"{size} must be from {least} to {most}")
        if "snapshot" in asked and asked["snapshot"] not in self.snapshots:
            raise Refused(404, f"no snapshot {asked['snapshot']}", "SNAPSHOT_NOT_FOUND")
        if "image" in asked and asked["image"] not in self.images:
            raise Refused(404, f"no image {asked['image']}", "IMAGE_NOT_FOUND")

    async def _ticket(self, request, region):
        # README: this answer makes the SDK wait by batch-wait instead of a WebSocket.
        raise Refused(404, "no event stream")

    async def _create(self, request):
        asked, key = await read_json(request, "CREATE_BODY_TOO_LARGE"), request.headers.get("idempotency-key")
        # README: a key gives the same sandbox until its deletion begins, and only these two may differ.
        hold, _ = min(asked.pop("wait_seconds", 3), 3), asked.pop("create_timeout_seconds", None)
        if not key:
            raise Refused(400, "a key is needed", "IDEMPOTENCY_KEY_REQUIRED", "DAYTONA_ROUTER")
        token = expiry = None
        if box := next((it for it in self._all.values() if it.key == key and it.status not in GONE), None):
            if box.asked != asked:
                raise Refused(409, "the idempotency key was used with other arguments")
        else:
            self._check(asked)
            # README: a restored sandbox is persistent if its snapshot was, as is assumed of these.
            box = Sandbox(asked, key, asked.get("persistent", "snapshot" in asked), self.folder, self.now)
            self._set_policy(box, asked.get("lifecycle_policy", {}))
            self._admit()
            self._set(box, "booting")
            self._all[box.id] = box
            token, expiry = self._token(box)
        # API reference: the answer is held for 3 s at most, and has whatever status was reached.
        await self._until(lambda: box.status != "booting", hold)
        view = self._view(box)
        told = ("id", "name", "status", "region_id", "lifecycle_policy", "toolbox_proxy_url")
        access = {"access_token": token, "access_token_expires_at": expiry, "wait_cap_seconds": 3}
        return JSONResponse({name: view[name] for name in told} | access, 202)

    async def _get(self, request, name):
        return JSONResponse(self._view(self._find(name)))

    async def _search(self, request):
        query, found = request.query_params, []
        if query.keys() - {"labels", "status", "name_prefix", "limit", "cursor"}:
            raise Refused(400, "the stand-in does not cover this filter")
        if not 1 <= (limit := int(query.get("limit", 100))) <= 200:
            raise Refused(400, "limit must be from 1 to 200")
        for box in reversed(self._all.values()):
            # README: every list is a search, which is some seconds behind a create or a deletion.
            past = [status for at, status in box.history if at <= self.now() - self.search_lag]
            if (
                (status := past[-1] if past else "deleted") != "deleted"
                and status in query.get("status", status).split(",")
                and json.loads(query.get("labels", "{}")).items() <= box.labels.items()
                and box.name.startswith(query.get("name_prefix", ""))
            ):
                found.append(self._view(box) | {"status": status, "cursor": repr(box.history[0][0])})
        rest = [each for each in found if float(each["cursor"]) < float(query.get("cursor", "inf"))]
        page = {"sandboxes": rest[:limit], "next_cursor": rest[limit - 1]["cursor"] if rest[limit:] else None}
        return JSONResponse(page | {"total": len(found), "total_relation": "eq"})

    async def _batch_wait(self, request):
        query = request.query_params
        boxes = [self._all[name] for name in query["ids"].split(",") if name in self._all]
        if wanted := query.get("wait") or query.get("wait_exact"):
            # _events.py lists what else ends each kind of hold.
            ends = (wanted, "lost", *(("stopping", "stopped", *GONE) if "wait" in query else ()))
            seconds = int(query.get("timeout_ms", 30_000)) / 1000
            await self._until(lambda: all(each.status in ends for each in boxes), seconds)
        # README: these answers have no labels and no policy.
        views = [self._view(each) | {"lifecycle_policy": None} for each in boxes]
        return JSONResponse({"sandboxes": [{k: v for k, v in it.items() if k != "labels"} for it in views]})

    async def _delete(self, request, name):
        # Assumed: a second deletion is accepted for as long as the sandbox can be read.
        if (box := self._find(name)).status not in GONE:
            self._set(box, "deleted" if box.status == "lost" else "deleting")
        return JSONResponse({"id": box.id, "status": box.status}, 202)

    async def _mint(self, request, name):
        # API reference: none for a sandbox in a terminal status.
        token, expiry = self._token(self._find(name, unless=(*GONE, "lost")))
        grant = {"operations": ["toolbox"], "token_type": "Bearer"}
        return JSONResponse(grant | {"access_token": token, "expires_at": expiry}, 201)

    async def _label(self, request, name):
        box = self._find(name, unless=GONE)
        box.labels = self._check_labels((await read_json(request))["labels"])
        return JSONResponse({"id": box.id, "labels": box.labels})

    async def _update(self, request, name):
        box = self._find(name, unless=GONE)
        if request.method == "PATCH":
            self._set_policy(box, await read_json(request))
        else:
            box.active_at = self.now()
        return JSONResponse({"id": box.id, "lifecycle_policy": self._view(box)["lifecycle_policy"]})

    async def _change(self, request, name, verb):
        # README and API reference: only a persistent sandbox, and no call is a no-op or joins another.
        # Assumed: a paused one cannot be stopped.
        box = self._find(name)
        origins = {"resume": ["paused"], "start": ["paused", "stopped"]}.get(verb, ["running"])
        if not box.persistent or box.status not in origins:
            raise Refused(409, f"the sandbox is {box.status if box.persistent else 'not persistent'}")
        if verb in ("resume", "start"):
            self._wake(box, cold=verb == "start")
        else:
            self._set(box, ACTIONS.get(verb, "stopping"))
            box.cold = box.waking = verb == "restart"
        view = self._view(box)
        return JSONResponse({name: view[name] for name in ("id", "status", "version", "start_pending")}, 202)
