"""What a launch needs and the store must not hold, and how another host comes by it."""

import os
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from runjournal.agents import Turn
from runjournal.errors import StartFailed
from runjournal.formats.sealing import unseal
from runjournal.host.placing import (
    this_home,
)
from runjournal.host.settings import Settings, variables
from runjournal.records import SecretSource, Spec
from runjournal.sandboxes import Git


class Private(Struct, frozen=True):
    """A run as it is launched, secrets and all. It lives only in the launching host's memory."""

    spec: Spec
    prompt: bytes
    secrets: dict[str, str]
    # For the repository that its workspace comes from.
    credential: str | None = None
    session: str | None = None

    def __repr__(self) -> str:
        return "Private(…)"


def _known_secrets(spec: Spec, host: Settings) -> dict[str, str]:
    """Those of a run's secrets that this host has, from the same source as the host that created it."""
    agent = host.get("agent")
    own = variables(host.get("env")) | variables(host.get("secrets"))
    if agent and agent.name == spec.agent:
        own = {name: key for name, key in agent.launch(Turn(isolated=True)).secrets.items() if key} | own
    sources: dict[SecretSource, Mapping[str, str | None]] = {
        "environment": os.environ,
        "host": own,
        "run": {},
    }
    found = {name: sources[source].get(name) for name, source in spec.secrets.items()}
    return {name: value for name, value in found.items() if value is not None}


def recover(spec: Spec, prompt: bytes, host: Settings) -> Private:
    """What a host needs to launch a run that another host created."""
    values = {name: os.environ[name] for name in spec.env_names if name in os.environ} | _known_secrets(
        spec, host
    )
    lacking = [name for name in (*spec.env_names, *spec.secrets) if name not in values]
    source, ours, credential = spec.source, host.get("workspace"), None
    if source and source.path and (not spec.home or spec.home != this_home()):
        lacking.append(f"the folder {source.path}, which is on another machine")
    elif source and source.private:
        ours = Git(ours.partition("#")[0]) if isinstance(ours, str) else ours
        credential = ours.credential if isinstance(ours, Git) and ours.address == source.url else None
        lacking += [] if credential else [f"the credential for {source.url}"]
    if lacking or spec.masked:
        what = ", ".join(lacking) or "the secret in its prompt or command"
        raise StartFailed(
            f"the host that created this run went away before launching it, and this one lacks {what}"
        )
    secrets = {name: values[name] for name in spec.secrets}
    env = unseal(spec.env, list(secrets.values())) | {name: values[name] for name in spec.env_names}
    return Private(replace(spec, env=env), prompt, secrets, credential)
