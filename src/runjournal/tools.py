"""Python functions that an agent can call, and rules that answer its approvals."""

import asyncio
import contextvars
import inspect
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_type_hints

import msgspec

from runjournal.errors import InvalidSetting
from runjournal.limits import OUTPUT_BYTES, show_bytes
from runjournal.talk import Approval, Caller, ToolSpec

# True approves, and False or a reason denies. A list answers questions. None leaves it to a person.
Ruling = bool | str | list[str] | None
Rule = Callable[[Approval, Caller], Ruling | Awaitable[Ruling]]


class ToolError(Exception):
    """Raise it in a tool to tell the agent why the call failed. Any other error's text stays in the log."""


class Tool:
    """A function with a type on each parameter. A parameter of type `Caller` is the host's to fill in.

    A call that a takeover cuts off is made again only if the tool is `idempotent`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        idempotent: bool = False,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        self.function, self.idempotent = function, idempotent
        self.name = name or str(getattr(function, "__name__", ""))
        if not callable(function) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,47}", self.name):
            raise InvalidSetting(
                f"a tool is a function whose name has 1 to 48 letters, digits, _ or -; not {function!r:.80}."
                " Tool(function, name=…) gives it one"
            )
        try:
            self._callers, self._arguments = _parameters(function)
            schema = msgspec.json.schema(self._arguments)
        except (TypeError, NameError, ValueError) as error:
            raise InvalidSetting(f"the function {self.name} cannot be a tool: {error}") from error
        # Models want the object itself at the top.
        shapes = schema["$defs"]
        schema = shapes.pop(schema["$ref"].rpartition("/")[2]) | ({"$defs": shapes} if shapes else {})
        del schema["title"]
        self.spec = ToolSpec(self.name, description or inspect.getdoc(function) or self.name, schema)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    async def run(self, arguments: object, caller: Caller) -> str:
        """Its result as text: a string as it is, and anything else as JSON."""
        try:
            given = msgspec.structs.asdict(msgspec.convert(arguments or {}, self._arguments, strict=False))
        except msgspec.ValidationError as error:
            raise ToolError(f"Not run. The arguments are not valid: {error}") from error
        result = await invoke(self.function, **given, **dict.fromkeys(self._callers, caller))
        data = result.encode(errors="replace") if isinstance(result, str) else msgspec.json.encode(result)
        if len(data) > OUTPUT_BYTES:
            raise ToolError(f"It ran, but its result is larger than {show_bytes(OUTPUT_BYTES)}.")
        return data.decode()


def idempotent(function: Callable[..., Any]) -> Tool:
    """Declares that to call a tool twice does no harm."""
    return Tool(function, idempotent=True)


def as_tools(functions: Iterable[Callable[..., Any]]) -> list[Tool]:
    if not isinstance(functions, Iterable):
        raise InvalidSetting("tools is a list of functions")
    tools = [function if isinstance(function, Tool) else Tool(function) for function in functions]
    names = [tool.name for tool in tools]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidSetting(f"two tools have the name {repeated[0]}")
    return tools


def takes_two(rule: Rule) -> bool:
    try:
        inspect.signature(rule).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True


def name_of(rule: Rule | None) -> str | None:
    """Hosts that share a store apply a rule only to the runs that were started under it."""
    if rule is None:
        return None
    function: Any = getattr(rule, "func", rule)
    function = function if hasattr(function, "__qualname__") else type(function)
    module, name = function.__module__, function.__qualname__
    if module == "__main__":
        module = os.path.basename(getattr(sys.modules[module], "__file__", module))
    return f"{module}:{name}:{function.__code__.co_firstlineno}" if "<lambda>" in name else f"{module}:{name}"


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A plain function gets a thread of its own: it must hold up neither the loop nor another run's call."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        thread = ThreadPoolExecutor(1)
        call = thread.submit(contextvars.copy_context().run, function, *args, **kwargs)
        thread.shutdown(wait=False)
        result = await asyncio.wrap_future(call)
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(f"the function raised {type(error).__name__}") from error


def _parameters(function: Callable[..., Any]) -> tuple[list[str], type[msgspec.Struct]]:
    """The names of those that take the caller, and a struct of the rest."""
    hints = get_type_hints(getattr(function, "func", function), include_extras=True)
    fixed = getattr(function, "keywords", ())
    callers: list[str] = []
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in fixed:
            continue
        if name not in hints or parameter.kind not in (
            parameter.POSITIONAL_OR_KEYWORD,
            parameter.KEYWORD_ONLY,
        ):
            raise TypeError(f"its parameter {name} needs a type, and must take a keyword")
        if hints[name] is Caller:
            callers.append(name)
        else:
            default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
            fields.append((name, hints[name], default))
    return callers, msgspec.defstruct("ToolArguments", fields, kw_only=True, forbid_unknown_fields=True)
