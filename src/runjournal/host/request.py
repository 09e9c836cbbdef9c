"""Checks what a caller asks for, and parts it into what may be stored and what may not."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal, TypedDict, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runjournal import limits
from runjournal.agents import Agent, Launch, Turn
from runjournal.durations import Duration, seconds
from runjournal.errors import InvalidRequest, InvalidSetting, StartFailed, TooLarge
from runjournal.formats import FORMATS, PROTOCOLS
from runjournal.formats.masking import Masker
from runjournal.formats.sealing import seal, trace, unseal
from runjournal.host.placing import (
    check_kept,
    choose,
    is_this_machine,
    setup_commands,
    this_home,
    workspace_for,
)
from runjournal.records import RunRecord, SecretSource, Spec
from runjournal.sandboxes import Git, Mount, Sandbox, Workspace
from runjournal.tools import as_tools
from runjournal.workspaces import AnyPath

# Names alone, or a value of None, take the value from the host's environment.
Variables = Mapping[str, str | None] | Iterable[str]
OnBusy = Literal["error", "cancel"]

_TITLE_CHARS = 200


class Settings(TypedDict, total=False):
    """What a `Host` takes for all its runs, and `Host.start` for one. None means the default."""

    agent: Agent | None
    sandbox: Sandbox | None
    workspace: Workspace | AnyPath | None
    setup: Sequence[str] | None
    rm: bool | None
    env: Variables | None
    secrets: Variables | None
    timeout: Duration | None
    idle_timeout: Duration | None
    unwatched_timeout: Duration | None
    title: str | None
    keep_journal: bool | None
    diff: bool | None
    # For one run, some of the host's.
    tools: Iterable[Callable[..., Any]] | None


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


def check_id(what: str, value: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidRequest(f"a {what} is a string that is not empty")
    if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", value):
        raise InvalidRequest(f"the {what} {value!r:.80} holds a control character or is not valid UTF-8")
    if len(value.encode()) > limits.ID_BYTES:
        raise InvalidRequest(
            f"a {what} has at most {limits.ID_BYTES} bytes; this one has {len(value.encode())}"
        )
    return value


def check_on_busy(on_busy: str) -> None:
    if on_busy not in get_args(OnBusy):
        raise InvalidRequest(f"on_busy is 'error' or 'cancel', not {on_busy!r}")


def checked(settings: Settings) -> Settings:
    """The settings that were given, in plain forms."""
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"unknown setting {min(unknown)!r}")
    given: Settings = {name: value for name, value in settings.items() if value is not None}  # type: ignore[assignment]
    given["env"], given["secrets"] = _variables(given.get("env")), _variables(given.get("secrets"))
    if not hasattr(given.get("agent", Agent), "launch") or not hasattr(
        given.get("sandbox", Sandbox), "place"
    ):
        raise InvalidSetting("agent and sandbox take objects, such as ClaudeCode() and Local()")
    if (tools := given.get("tools")) is not None:
        given["tools"] = as_tools(tools)
    seconds("timeout", given.get("timeout"))
    seconds("idle_timeout", given.get("idle_timeout"))
    if 0 < (seconds("unwatched_timeout", given.get("unwatched_timeout")) or 0) < 1:
        raise InvalidSetting("unwatched_timeout is at least 1 second, or 0 for none")
    return given


def _variables(given: Variables | None) -> dict[str, str | None]:
    if isinstance(given, str):
        given = [given]
    variables = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given or ())
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            # What follows "=" may be a secret.
            shown = name.partition("=")
            raise InvalidSetting(
                f"{shown[0] + shown[1]!r:.80} is not the name of a variable; give NAME alone"
            )
        if value is not None:
            _check_text(f"the value of {name}", value)
    return variables


def _check_text(what: str, text: str) -> str:
    if not isinstance(text, str) or re.search("[\x00\ud800-\udfff]", text):
        raise InvalidSetting(f"{what} must be a string of valid UTF-8 with no NUL")
    return text


def _from_environment(name: str) -> str:
    if name not in os.environ:
        raise InvalidSetting(f"the environment variable {name} is not set")
    return _check_text(f"the value of {name}", os.environ[name])


def prompt_bytes(prompt: str | bytes, what: str = "a prompt or stdin") -> bytes:
    if not isinstance(prompt, str | bytes):
        raise InvalidRequest(f"a prompt is a str or bytes, not {type(prompt).__name__}")
    try:
        data = prompt.encode() if isinstance(prompt, str) else prompt
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"the text is not valid UTF-8 at character {error.start}") from None
    if len(data) > limits.PROMPT_BYTES:
        raise TooLarge(f"{what} has at most {limits.show_bytes(limits.PROMPT_BYTES)}")
    return data


class Request:
    """One call of `Host.start`. `host` and `run` are the checked settings of each."""

    def __init__(
        self, prompt: str | bytes, thread_id: str, host: Settings, run: Settings, rule: str | None = None
    ) -> None:
        self._settings: Settings = {**host, **run}
        agent, sandbox = self._settings.get("agent"), self._settings.get("sandbox")
        assert agent and sandbox
        self._agent, self.sandbox = agent, sandbox
        self._prompt, self._rule = prompt_bytes(prompt), rule
        self._tools = [tool.spec for tool in as_tools(self._settings.get("tools") or ())]
        # Any host may have to run them, so they cannot be one run's own.
        hosts = [tool.spec for tool in as_tools(host.get("tools") or ())]
        if foreign := [tool.name for tool in self._tools if tool not in hosts]:
            raise InvalidSetting(f"a run's tools are some of its host's, and {foreign[0]} is not among those")
        named = [_variables(given.get(kind)) for given in (host, run) for kind in ("env", "secrets")]  # type: ignore[arg-type]
        self._visible = {
            **os.environ,
            **{name: value for each in named for name, value in each.items() if value},
        }
        self._workspace = workspace = workspace_for(sandbox, self._settings.get("workspace"))
        self._asked_for = workspace if run.get("workspace") is not None else None
        self._setup = [
            _check_text("a setup command", each) for each in setup_commands(self._settings.get("setup"))
        ]
        launch = self._launch(None, disposable=not isinstance(workspace, Mount) or workspace.read_only)
        if launch.needs_prompt and not self._prompt.strip():
            raise InvalidRequest("the prompt is empty")

        self._env = {**_variables(host.get("env")), **_variables(run.get("env"))}
        self._secrets: dict[str, str] = {}
        self._sources: dict[str, SecretSource] = {}
        # An agent's key may be missing, since it may have a login, or be given as an ordinary variable.
        keys = {name: value or self._env.get(name) for name, value in launch.secrets.items()}
        keys = {
            name: value
            for name, value in keys.items()
            if value or (launch.secrets[name] is None and os.environ.get(name))
        }
        self._add_secrets(
            keys, "run" if "agent" in run or keys.keys() & _variables(run.get("env")) else "host"
        )
        self._add_secrets(host.get("secrets"), "host")
        self._add_secrets(run.get("secrets"), "run")
        self._env = {name: value for name, value in self._env.items() if name not in self._secrets}

        self._masker = Masker(self._secrets.values())
        secrets = list(self._secrets.values())
        self._shown_prompt = self.stored_prompt = self._masker.data(self._prompt)
        if launch.brief:
            try:
                self.stored_prompt = seal(self._prompt.decode(), secrets).encode()
            except UnicodeDecodeError as error:
                raise InvalidRequest(f"the prompt is not valid UTF-8 at byte {error.start}") from None
        brief = launch.brief and (launch.brief.model, launch.brief.permissions)
        asked = [thread_id, agent.name, self._masker.value(launch.argv), launch.format, brief]
        self.fingerprint = sha256(msgspec.json.encode(asked) + self.stored_prompt).hexdigest()

    def _add_secrets(self, secrets: Variables | None, source: SecretSource) -> None:
        for name, value in _variables(secrets).items():
            self._secrets[name] = _from_environment(name) if value is None else value
            self._sources[name] = "environment" if value is None else source

    def _launch(self, session: str | None, *, disposable: bool) -> Launch:
        launch = self._agent.launch(
            Turn(
                isolated=self.sandbox.isolated,
                disposable=disposable,
                local=is_this_machine(self.sandbox),
                session=session,
                tools=self._tools,
                env=self._visible,
            )
        )
        if launch.format not in (formats := PROTOCOLS if launch.brief else FORMATS):
            raise InvalidSetting(f"unknown format {launch.format!r}; use one of {', '.join(formats)}")
        if self._tools and not (launch.brief and launch.brief.tools):
            raise InvalidSetting(
                f"the agent {self._agent.name!r} cannot call host tools, since its protocol does not carry"
                " them; start it with tools=[], or give it an MCP server"
            )
        for word in launch.argv:
            _check_text("each word of a command", word)
        return launch

    async def specs(self, previous: RunRecord | None) -> tuple[Spec, Private]:
        """The run that follows `previous` in its thread: to store, and to launch."""
        settings, mask = self._settings, self._masker
        placing = await choose(self.sandbox, self._workspace, previous)
        check_kept(self._asked_for, placing)
        place = placing.place
        resumes = previous and placing.resumes and previous.spec.agent == self._agent.name
        session = previous.session if previous and resumes else None
        launch = self._launch(session, disposable=place.own or bool(place.address.get("read_only")))
        _check_text("the workspace's path", place.workdir + place.journal_dir + placing.origin)
        # A repository around a thread's own workspace is not the agent's to work in.
        env = {"GIT_CEILING_DIRECTORIES": os.path.dirname(place.workdir)} if place.own else {}
        env |= (
            place.env | launch.env | {name: value for name, value in self._env.items() if value is not None}
        )
        named = {name: _from_environment(name) for name, value in self._env.items() if value is None}
        argv, secrets = mask.value(launch.argv), list(self._secrets.values())
        prompt_start = self._shown_prompt[: 4 * _TITLE_CHARS].decode(errors="ignore")
        title, default_title = (
            settings.get("title"),
            prompt_start if launch.needs_prompt else shlex.join(argv),
        )
        brief = launch.brief and replace(launch.brief, workdir=place.workdir, seed=os.urandom(16).hex())
        setup, jail = seal(self._setup, secrets), getattr(self.sandbox, "jail", None)
        done = previous and previous.outcome and previous.outcome.prepared and previous.spec.setup == setup
        spec = Spec(
            agent=self._agent.name,
            title=mask.text(title if title is not None else default_title)[:_TITLE_CHARS],
            argv=argv,
            format=launch.format,
            place=place,
            nonce=os.urandom(16).hex(),
            fingerprint=self.fingerprint,
            env={name: seal(value, secrets) for name, value in env.items()},
            env_names=list(named),
            secrets=self._sources,
            withheld=[name for name in launch.secrets if name not in self._secrets],
            masked=argv != launch.argv or (not brief and self.stored_prompt != self._prompt),
            reports_stderr=launch.reports_stderr,
            install_hint=launch.install_hint,
            timeout_s=seconds("timeout", settings.get("timeout")) or None,
            idle_timeout_s=seconds("idle_timeout", settings.get("idle_timeout", launch.idle_timeout_s))
            or None,
            unwatched_timeout_s=seconds("unwatched_timeout", settings.get("unwatched_timeout")) or None,
            keep_journal=bool(settings.get("keep_journal")),
            diff=bool(settings.get("diff", True)),
            brief=seal(brief, secrets),
            traces=[trace(secret, brief.seed) for secret in secrets if secret] if brief else [],
            home=this_home(),
            origin=placing.origin,
            fresh=placing.fresh,
            source=placing.source,
            made_from=placing.made_from,
            setup=setup,
            sets_up=bool(setup) and (placing.fresh or not done),
            jail=jail(place, launch.argv[0], (env | named).get("PATH")) if jail else [],
            rm=bool(settings.get("rm")),
            unsaved=bool(not placing.fresh and previous and previous.outcome and previous.outcome.unsaved),
            rule=self._rule if brief else None,
        )
        credential = self._workspace.credential if isinstance(self._workspace, Git) else None
        launched = replace(spec, argv=launch.argv, env=env | named)
        return spec, Private(launched, self._prompt, self._secrets, credential, session)


def _known_secrets(spec: Spec, host: Settings) -> dict[str, str]:
    """Those of a run's secrets that this host has, from the same source as the host that created it."""
    agent = host.get("agent")
    own = _variables(host.get("env")) | _variables(host.get("secrets"))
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
