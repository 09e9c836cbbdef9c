"""A sandbox for each thread, rented from a provider."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Self

import msgspec

from runjournal.durations import Duration, seconds
from runjournal.errors import InvalidSetting, SandboxGone
from runjournal.records import Place
from runjournal.sandboxes.connections import shared
from runjournal.sandboxes.labelled import LABEL
from runjournal.sandboxes.protocol import Progress
from runjournal.sandboxes.rented import Refused, Rented, Terms
from runjournal.workspaces import Mount, Workspace

_REMEMBERED = 4096


class Hosted(ABC):
    """`lifetime` is how long a run goes on with no host. `root` is a folder there that its user can write.

    Hosts reach one another's sandboxes if they have the same key, or give the same `account`.
    With another account's key, a sandbox that lives would be taken for gone.
    """

    isolated = True
    kind: str
    key_variable: str
    default_root: str

    def __init__(
        self,
        template: str | None = None,
        *,
        api_key: str | None = None,
        lifetime: Duration = 3600,
        labels: Mapping[str, str] | None = None,
        root: str | None = None,
        account: str | None = None,
    ) -> None:
        name = type(self).__name__
        key = os.environ.get(self.key_variable, "") if api_key is None else api_key
        if not isinstance(key, str) or not key.strip():
            raise InvalidSetting(f"{name} needs a key: set {self.key_variable}")
        if not re.fullmatch(r"[!-~]+", key := key.strip()):
            raise InvalidSetting(f"the key for {name} holds a space, or a character that is not ASCII")
        if not 2 <= (lifetime_s := math.ceil(seconds("lifetime", lifetime) or 0)) <= 86400:
            raise InvalidSetting("a sandbox's lifetime is from 2 seconds to 24 hours")
        terms = {"template": template, "labels": labels or {}, "root": root or self.default_root}
        try:
            self._terms = msgspec.convert({**terms, "lifetime_s": lifetime_s}, Terms)
        except msgspec.ValidationError as error:
            raise InvalidSetting(f"a setting of {name} is wrong: {error}") from None
        if template == "":
            raise InvalidSetting("a template's name is not empty; leave it out for the default")
        if LABEL in self._terms.labels:
            raise InvalidSetting(f"the label {LABEL!r} is how hosts find the sandbox; choose another")
        if not self._terms.root.startswith("/"):
            raise InvalidSetting(f"root is an absolute path, not {root!r:.80}")
        self._key = key
        # A key that is passed in may be any tenant's.
        account = account or (os.environ.get("RUNJOURNAL_ACCOUNT") if api_key is None else None)
        self.account = account or "key-" + sha256(f"runjournal {key}".encode()).hexdigest()[:12]

    @abstractmethod
    def rent(self, name: str, terms: Terms) -> Rented: ...

    @classmethod
    def at(cls, place: Place) -> Self:
        """Its account is this process's, and never the place's: the key here may be another's."""
        found = cls()
        found._terms = _terms_of(place)
        return found

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        if isinstance(workspace, Mount):
            raise InvalidSetting(f"{type(self).__name__} cannot mount a folder; use Copy or Git")
        # A thread keeps its sandbox, with the terms that it was made on.
        if previous and previous.kind == self.kind:
            if not self.reaches(previous):
                raise InvalidSetting(
                    f"this thread's sandbox is in the account {previous.address['account']},"
                    f" not {self.account}; use that account, or start a new thread"
                )
            return previous
        name, root = f"runjournal-{os.urandom(12).hex()}", self._terms.root
        rented = self.rent(name, self._terms)
        try:
            await rented.retried(rented.check)
        except Refused as error:
            raise InvalidSetting(str(error)) from None
        address = {"account": self.account, "name": name, "terms": msgspec.json.encode(self._terms).decode()}
        return Place(self.kind, f"{root}/workspace", f"{root}/journals", address, own=True, contained=True)

    def reaches(self, place: Place) -> bool:
        return place.kind == self.kind and place.address["account"] == self.account

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> Rented:
        rented = await self.connect(place)
        await rented.acquire(run, fresh=fresh)
        return rented

    async def connect(self, place: Place) -> Rented:
        """It makes no call. The first command finds the sandbox, or that it has gone."""
        known, name = shared((self.kind, self._key), _Known), place.address["name"]
        known[name] = known.pop(name) if name in known else self.rent(name, _terms_of(place))
        if len(known) > _REMEMBERED:
            del known[next(iter(known))]
        return known[name]

    async def release(self, place: Place, run: str, *, destroy: bool) -> None:
        rented = await self.connect(place)
        with suppress(SandboxGone):
            await (rented.destroy() if destroy else rented.release(run))


class _Known(dict[str, Rented]):
    """The sandboxes that were used last, by name."""

    async def aclose(self) -> None: ...


def _terms_of(place: Place) -> Terms:
    return msgspec.json.decode(place.address["terms"], type=Terms)
