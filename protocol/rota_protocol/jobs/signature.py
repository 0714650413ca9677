"""Checking a call against a job's parameters, and filling in its key, without the job's code."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs import key_fields, schema
from rota_protocol.jobs.templates import FIELD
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
    def __init__(
        self, job: str, parameters: Sequence[Parameter], key: str | None = None, what: str = "key"
    ) -> None:
        """`what` says in messages whose template `key` is."""
        self._job = job
        self._what = what
        self._all = parameters
        self._parameters = {p.name: p for p in parameters if p.kind not in ("*", "**")}
        self._positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self._kinds = {p.kind for p in parameters}
        self._wrapped: tuple[list[str], bool] | None = next(
            (codec.decode(p.default) for p in parameters if p.kind == "*" and p.default), None
        )
        self._key_parts = FIELD.split(key) if key else None
        self._key_paths = [field.split(".") for field in (self._key_parts or [])[1::2]]
        self._last_shape: tuple[Any, ...] | None = None

    @functools.cached_property
    def json_reader(self) -> schema.JsonReader:
        return schema.JsonReader(self._all)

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

    def check_key_template(self, secret: Collection[str] = ()) -> None:
        for name, *fields in self._key_paths:
            parameter = self._parameters.get(name) or next((p for p in self._all if p.kind == "**"), None)
            if parameter is None:
                hint = suggest(name, self._parameters)
                raise Refused(
                    f"job {self._job!r}: its {self._what} names {name!r}, which is no parameter{hint}"
                )
            try:
                if name in secret or parameter.name in secret:
                    raise Refused(f"is secret, and {self._what}s are shown")
                schema.check_key_path(parameter.schema or {}, fields)
            except Refused as error:
                path = ".".join([name, *fields])
                raise Refused(f"job {self._job!r}: its {self._what} names {path!r}, which {error}") from None

    def check_secret(self, secret: Collection[str]) -> None:
        names = [parameter.name for parameter in self._all]
        for name in secret:
            if name not in names and "**" not in self._kinds:
                hint = suggest(name, names)
                raise Refused(f"job {self._job!r}: secret names {name!r}, which is no parameter{hint}")

    def secret_places(
        self, secret: Collection[str], args: Sequence[Any], kwargs: Collection[str]
    ) -> list[int | str]:
        """The arguments of a call that are secret or may be, by index or name.

        One that has no parameter counts too, as a deploy may have renamed a secret one.
        """
        others = {p.kind: p.name in secret for p in self._all if "*" in p.kind}
        if self._wrapped:
            # The names of the function's own `*` and `**` parameters are not known.
            is_unnamed = any(name not in self._parameters for name in secret)
            others = dict.fromkeys(others, is_unnamed)
        count = len(self._positional)
        most_added = most_taken = 0
        if self._wrapped:
            # Its decorator may put arguments in front, or take some.
            most_added = count if self._wrapped[1] else max(count - len(args), 0)
            most_taken = max(len(args) - sum(name not in kwargs for name in self._positional), 0)
        spans = [
            range(index - most_added, index + most_taken + 1)
            for index, name in enumerate(self._positional)
            if name in secret
        ]
        if others.get("*", True):
            spans.append(range(count - most_added, len(args)))
        return [
            *(index for index in range(len(args)) if any(index in span for span in spans)),
            *(n for n in kwargs if n in secret or (n not in self._parameters and others.get("**", True))),
        ]

    def key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
        if self._key_parts is None:
            return None
        given = kwargs | dict(zip(self._positional, args, strict=False))
        if self._wrapped:
            given = self._given_through_wrapper(args, kwargs, *self._wrapped)
        parts = self._key_parts.copy()
        index = 1
        for path in self._key_paths:
            name = path[0]
            value = given[name] if name in given else self._default(name)
            parts[index] = key_text(value if len(path) == 1 else self._field(value, path))
            index += 2
        if len(text := "".join(parts)) > MAX_KEY_LENGTH:
            names = " and ".join(repr(path[0]) for path in self._key_paths)
            raise Refused(
                f"{self._what} must be 1 to {MAX_KEY_LENGTH} characters, and {names} would make it {len(text):,}"
            )
        return check_key(text, self._what)

    def _field(self, value: Any, path: list[str]) -> Any:
        if parameter := self._parameters.get(path[0]):
            value = key_fields.as_the_job_reads(value, parameter.schema, path[1:])
        for name in path[1:]:
            if not isinstance(value, dict) or name not in value:
                raise Refused(f"{self._job} needs {'.'.join(path)!r} for its {self._what}")
            value = value[name]
        return value

    def _given_through_wrapper(
        self, args: Sequence[Any], kwargs: dict[str, Any], needed: list[str], takes_more: bool
    ) -> dict[str, Any]:
        """Where the call does not fit the function, its decorator adds or removes arguments at one end."""
        names = self._positional
        from_first = dict(zip(names, args, strict=False))
        missing = sum(name not in from_first and name not in kwargs for name in needed)
        surplus = 0 if takes_more else max(0, len(args) - len(names))
        shifted = dict(zip(names[missing:], args[surplus:], strict=False))
        for name, *_ in self._key_paths:
            if (
                name not in kwargs
                and name in from_first
                and shifted.get(name, from_first[name]) != from_first[name]
            ):
                raise Refused(
                    f"{self._job} has a decorator that changes its arguments, "
                    f"so give {name!r} by name for its {self._what}"
                )
        return from_first | shifted | kwargs

    def _default(self, name: str) -> Any:
        parameter = self._parameters.get(name)
        if parameter is None or parameter.default is None:
            raise Refused(f"{self._job} needs argument {name!r} for its {self._what}")
        return codec.decode(parameter.default)


def key_text(value: object) -> str:
    """7, 7.0 and "7" are one user."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    if type(value) is dict and value.keys() == {schema.TYPE_KEY, schema.VALUE_KEY}:
        return key_text(value[schema.VALUE_KEY])
    return codec.as_text(value)


def check_key(text: str, what: str) -> str:
    if not 0 < len(text) <= MAX_KEY_LENGTH or "\0" in text:
        raise Refused(f"{what} must be 1 to {MAX_KEY_LENGTH} characters without a NUL, not {text!r:.80}")
    return text
