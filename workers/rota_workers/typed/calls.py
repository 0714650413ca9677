"""Converting whole calls and results of one function."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack, get_args, get_origin

from msgspec.structs import replace

from rota_protocol.errors import Refused
from rota_protocol.jobs import schema
from rota_protocol.messages.model import Parameter
from rota_protocol.values import codec
from rota_workers.api.parameters import as_declared
from rota_workers.typed import scopes
from rota_workers.typed.annotations import AnnotationReader
from rota_workers.typed.converter import ANY, Converter, Definitions, Misfit, is_plain
from rota_workers.typed.records import Record
from rota_workers.typed.scopes import Scope

# A parameter's converter, and what a refusal calls the argument.
_Place = tuple[Converter, str]
_Convert = Callable[[_Place, Any], Any]
_TOO_DEEP = f"is nested more than {codec.MAX_DEPTH} deep"


class CallConverter:
    """A parameter with plain types only is left alone: its argument is neither checked nor changed.

    A decorator gets the arguments first, and may take other ones than the function does.
    """

    def __init__(
        self,
        job: str,
        parameters: Sequence[Parameter],
        function: Callable[..., Any],
        scope: Scope,
        secret: Sequence[str],
    ) -> None:
        self._job = job
        declared, returns, self._is_decorated = as_declared(function)
        reader = AnnotationReader(scope)
        self._all: dict[str, Converter] = {}
        for key, parameter in declared.items():
            annotation = _evaluated(parameter.annotation, scope) if key == "**" else parameter.annotation
            if key == "**" and get_origin(annotation) is Unpack:
                if isinstance(record := reader.read(get_args(annotation)[0]), Record):
                    self._all |= {name: field.converter for name, field in record.fields.items()}
            else:
                self._all[key] = reader.read(annotation, parameter.default)
        self._typed = {key: converter for key, converter in self._all.items() if not is_plain(converter)}
        self._names = {key: parameter.name for key, parameter in declared.items()}
        self._positional = [p.name for p in parameters if p.kind in ("positional", "either")]
        self._keywords = (self._all.keys() | {p.name for p in parameters if "*" not in p.kind}) - {
            "*",
            "**",
            *(p.name for p in parameters if p.kind == "positional"),
        }
        self.parameters = [self._described(p, declared, secret) for p in parameters]
        self.secret = tuple(dict.fromkeys([*secret, *(p.name for p in self.parameters if p.holds_secret)]))
        result = reader.read(_awaited(_evaluated(returns, scope)))
        self._result = None if is_plain(result) else result
        self.converts_arguments = bool(self._typed)
        self.converts_result = self._result is not None

    def dump_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> codec.Call:
        return self._convert_call(args, kwargs, self._dump, "dump")

    def load_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], has_secrets: bool = False
    ) -> codec.Call:
        """`has_secrets` is for those that only the config names."""
        load = functools.partial(self._load, has_secrets=True) if has_secrets else self._load
        return self._convert_call(args, kwargs, load, "load")

    def dump_loaded(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> codec.Call:
        """For what `load_call` returned. No validator runs again."""
        try:
            return self._convert_call(args, kwargs, lambda place, value: place[0].dump(value), "dump")
        except Misfit as misfit:
            raise Refused(misfit.problem) from None

    def converts(self, name: str) -> bool:
        return (name if name in self._all else "**") in self._typed

    def dump_result(self, value: Any) -> Any:
        """A plain value that does not fit is stored as it is. The work is done, and a direct call returns it too."""
        if self._result is None:
            return value
        try:
            return _checked_dump(self._result, value)
        except Misfit as misfit:
            with contextlib.suppress(Misfit):
                return ANY.dump(value)
            raise Refused(misfit.describe("the result")) from None

    def load_result(self, plain: Any, strict: bool = False) -> Any:
        """What does not fit stays plain. With `strict` a list or a dict is refused, as it would pass for the record."""
        try:
            return self._result.load(plain) if self._result else plain
        except Misfit as misfit:
            if strict and isinstance(plain, list | dict):
                raise Refused(misfit.describe("the result")) from None
            return plain

    def _convert_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], convert: _Convert, method: str
    ) -> codec.Call:
        new_args, new_kwargs = list(args), dict(kwargs)
        for index, key in enumerate(self._keys_of(args, kwargs, method)):
            if converter := self._typed.get(key):
                name = self._names[key]
                label = f"{name}[{index - len(self._positional)}]" if key == "*" else name
                new_args[index] = convert((converter, label), args[index])
        for name, value in kwargs.items():
            key = name if name in self._keywords else "**"
            if converter := self._typed.get(key):
                new_kwargs[name] = convert((converter, name), value)
        return new_args, new_kwargs

    def _keys_of(self, args: Sequence[Any], kwargs: Mapping[str, Any], method: str) -> list[str]:
        """The parameter of each positional argument. A decorator may add or take some in front."""
        names = self._positional + ["*"] * (len(args) - len(self._positional))
        if not self._is_decorated:
            return names[: len(args)]
        open_names = [name for name in self._positional if name not in kwargs]
        spare = len(open_names) - len(args)
        readings = [names[: len(args)]]
        readings += [open_names[skip : skip + len(args)] for skip in range(1, spare + 1)]
        if spare < 0 and "*" not in self._all:
            readings.append([""] * -spare + open_names)
        if len(readings) == 1:
            return readings[0]
        return max(readings, key=lambda keys: sum(map(self._fit, keys, args, [method] * len(args))))

    def _fit(self, key: str, value: Any, method: str) -> int:
        """1 if the value fits the parameter's annotation, -1 if it is of another kind, and 0 if there is none."""
        converter = self._all.get(key, ANY)
        if converter.plain_types[0] is object and key not in self._typed:
            return 0
        try:
            getattr(converter, method)(value)
        except (Misfit, RecursionError):
            return 1 if converter.owns(value) or isinstance(value, converter.plain_types) else -1
        return 1

    def _dump(self, place: _Place, value: Any) -> Any:
        try:
            return _checked_dump(place[0], value)
        except Misfit as misfit:
            if self._is_for_decorator(place[0], value):
                with contextlib.suppress(Misfit):
                    return ANY.dump(value)
            raise self._refusal(place, misfit) from None

    def _load(self, place: _Place, plain: Any, has_secrets: bool = False) -> Any:
        try:
            return place[0].load(plain)
        except Misfit as misfit:
            if self._is_for_decorator(place[0], plain):
                return plain
            raise self._refusal(place, misfit, has_secrets) from None

    def _is_for_decorator(self, converter: Converter, value: Any) -> bool:
        """A decorator may, for one, turn an id into the record that the function is annotated with."""
        return self._is_decorated and not (converter.owns(value) or isinstance(value, converter.plain_types))

    def _refusal(self, place: _Place, misfit: Misfit, has_secrets: bool = False) -> Refused:
        """A job with a secret quotes no argument, as the caller may have put the secret in the wrong place."""
        return Refused(f"{self._job}: {misfit.describe(place[1], has_secrets or bool(self.secret))}")

    def _described(
        self, parameter: Parameter, declared: Mapping[str, inspect.Parameter], secret: Sequence[str]
    ) -> Parameter:
        key = parameter.kind if "*" in parameter.kind else parameter.name
        if key not in self._all:
            return parameter
        definitions: Definitions = {}
        described = self._all[key].schema(definitions)
        if definitions:
            described["$defs"] = definitions
        default = parameter.default
        if key in self._typed and declared[key].default is not inspect.Parameter.empty:
            with contextlib.suppress(Misfit, Refused):
                default = codec.encode(self._typed[key].dump(declared[key].default))
        return replace(
            parameter,
            default=None if key in secret else default,
            schema=codec.jsonable(described) or None,
            holds_secret=schema.holds_password(described),
        )


def _checked_dump(converter: Converter, value: Any) -> Any:
    """Reading it back runs the class's own checks, which the receiver would otherwise be the first to run."""
    try:
        plain = converter.dump(value)
        converter.load(plain)
    except RecursionError:
        raise Misfit(_TOO_DEEP) from None
    return plain


def _evaluated(annotation: Any, scope: Scope) -> Any:
    return scopes.evaluate(annotation, scope) if isinstance(annotation, str) else annotation


def _awaited(annotation: Any) -> Any:
    args = get_args(annotation)
    return args[-1] if args and get_origin(annotation) in (abc.Coroutine, abc.Awaitable) else annotation
