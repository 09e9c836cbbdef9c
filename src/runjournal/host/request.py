"""Parts what a caller asks for into what may be stored and what may not."""

import os
import shlex
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from runjournal.agents import Launch, Turn
from runjournal.durations import seconds
from runjournal.errors import InvalidRequest, InvalidSetting
from runjournal.formats import FORMATS, PROTOCOLS
from runjournal.formats.masking import Masker
from runjournal.formats.sealing import seal, trace
from runjournal.host.placing import (
    check_kept,
    choose,
    is_this_machine,
    setup_commands,
    this_home,
    workspace_for,
)
from runjournal.host.private import Private
from runjournal.host.settings import (
    Settings,
    Variables,
    check_text,
    from_environment,
    prompt_bytes,
    variables,
)
from runjournal.records import RunRecord, SecretSource, Spec
from runjournal.sandboxes import Git, Mount
from runjournal.tools import as_tools

_TITLE_CHARS = 200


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
        named = [variables(given.get(kind)) for given in (host, run) for kind in ("env", "secrets")]  # type: ignore[arg-type]
        self._visible = {
            **os.environ,
            **{name: value for each in named for name, value in each.items() if value},
        }
        self._workspace = workspace = workspace_for(sandbox, self._settings.get("workspace"))
        self._asked_for = workspace if run.get("workspace") is not None else None
        self._setup = [
            check_text("a setup command", each) for each in setup_commands(self._settings.get("setup"))
        ]
        launch = self._launch(None, disposable=not isinstance(workspace, Mount) or workspace.read_only)
        if launch.needs_prompt and not self._prompt.strip():
            raise InvalidRequest("the prompt is empty")

        self._env = {**variables(host.get("env")), **variables(run.get("env"))}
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
            keys, "run" if "agent" in run or keys.keys() & variables(run.get("env")) else "host"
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
        for name, value in variables(secrets).items():
            self._secrets[name] = from_environment(name) if value is None else value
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
            check_text("each word of a command", word)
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
        check_text("the workspace's path", place.workdir + place.journal_dir + placing.origin)
        # A repository around a thread's own workspace is not the agent's to work in.
        env = {"GIT_CEILING_DIRECTORIES": os.path.dirname(place.workdir)} if place.own else {}
        env |= (
            place.env | launch.env | {name: value for name, value in self._env.items() if value is not None}
        )
        named = {name: from_environment(name) for name, value in self._env.items() if value is None}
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
