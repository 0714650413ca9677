"""Checking a call against a job's parameters, and filling in its key, without the job's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs.options import FIELD
from rota_protocol.messages.model import Parameter
from rota_protocol.values import codec

MAX_KEY_LENGTH = 500
_SUBMIT_OPTIONS = ("delay", "at", "key", "priority", "unique")
_POSITIONAL = ("positional", "either")


def behind_wrapper(wrapper: Sequence[Parameter], inner: Sequence[Parameter]) -> list[Parameter]:
    """The parameters of a function whose decorator takes `*args` or `**kwargs`, and may add or remove some.

    Any call may be valid, so none is required. The names serve keys and the command line. What the function
    itself needs travels as the `default` of `*args`, which has no other use.
    """
    names = {p.name for p in inner}
    needed = [p.name for p in inner if p.required and p.kind in _POSITIONAL]
    takes_more = any(p.kind == "*" for p in inner)
    return [
        *(replace(p, required=False) for p in inner if "*" not in p.kind),
        Parameter("args", "*", False, codec.encode([needed, takes_more])),
        *(
            replace(p, kind="keyword", required=False)
            for p in wrapper
            if "*" not in p.kind and p.name not in names
        ),
        Parameter("kwargs", "**", False),
    ]


class Signature:
    def __init__(self, job: str, parameters: Sequence[Parameter], key: str | None = None) -> None:
        self._job = job
        self._parameters = {p.name: p for p in parameters if p.kind not in ("*", "**")}
        self._positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self._kinds = {p.kind for p in parameters}
        self._wrapped: tuple[list[str], bool] | None = next(
            (codec.decode(p.default) for p in parameters if p.kind == "*" and p.default), None
        )
        self._key_parts = FIELD.split(key) if key else None
        self._last_shape: tuple[Any, ...] | None = None

    def check(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        shape = (len(args), *kwargs)
        if shape != self._last_shape and not self._wrapped:
            if problem := self._misfit(len(args), list(kwargs)):
                raise Refused(f"{self._job}({', '.join(self._parameters)}) {problem}")
            self._last_shape = shape

    def _misfit(self, arg_count: int, names: list[str]) -> str | None:
        if arg_count > len(self._positional) and "*" not in self._kinds:
            return f"takes at most {len(self._positional)} positional arguments, not {arg_count}"
        given = set(self._positional[:arg_count])
        for name in names:
            parameter = self._parameters.get(name)
            if parameter is None or parameter.kind == "positional":
                if "**" not in self._kinds:
                    return f"has no argument {name!r:.80}{self._hint(name)}"
            elif name in given:
                return f"got argument {name!r} twice"
            else:
                given.add(name)
        missing = [name for name, p in self._parameters.items() if p.required and name not in given]
        return f"is missing {', '.join(map(repr, missing))}" if missing else None

    def _hint(self, name: str) -> str:
        if name in _SUBMIT_OPTIONS:
            return f"; the run's own {name} is an option, as in job.options({name}=...).submit(...)"
        return suggest(name, self._parameters)

    def check_key_template(self) -> None:
        for name in (self._key_parts or [])[1::2]:
            if name not in self._parameters and "**" not in self._kinds:
                hint = suggest(name, self._parameters)
                raise Refused(f"job {self._job!r}: its key names {name!r}, which is no parameter{hint}")

    def key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
        if self._key_parts is None:
            return None
        given = kwargs | dict(zip(self._positional, args, strict=False))
        if self._wrapped:
            given = self._given_through_wrapper(args, kwargs, *self._wrapped)
        parts = self._key_parts.copy()
        for index in range(1, len(parts), 2):
            name = parts[index]
            parts[index] = key_text(given[name] if name in given else self._default(name))
        return check_key("".join(parts), "key")

    def _given_through_wrapper(
        self, args: Sequence[Any], kwargs: dict[str, Any], needed: list[str], takes_more: bool
    ) -> dict[str, Any]:
        """Where the call does not fit the function, its decorator adds or removes arguments at one end."""
        names = self._positional
        from_first = dict(zip(names, args, strict=False))
        missing = sum(name not in from_first and name not in kwargs for name in needed)
        surplus = 0 if takes_more else max(0, len(args) - len(names))
        shifted = dict(zip(names[missing:], args[surplus:], strict=False))
        for name in (self._key_parts or [])[1::2]:
            if (
                name not in kwargs
                and name in from_first
                and shifted.get(name, from_first[name]) != from_first[name]
            ):
                raise Refused(
                    f"{self._job} has a decorator that changes its arguments, so give {name!r} by name for its key"
                )
        return from_first | shifted | kwargs

    def _default(self, name: str) -> Any:
        parameter = self._parameters.get(name)
        if parameter is None or parameter.default is None:
            raise Refused(f"{self._job} needs argument {name!r} for its key")
        return codec.decode(parameter.default)


def key_text(value: object) -> str:
    """7, 7.0 and "7" are one user."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    return codec.as_text(value)


def check_key(text: str, what: str) -> str:
    if not 0 < len(text) <= MAX_KEY_LENGTH or "\0" in text:
        raise Refused(f"{what} must be 1 to {MAX_KEY_LENGTH} characters without a NUL, not {text!r:.80}")
    return text
