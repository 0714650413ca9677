"""Choosing the converter for an annotation."""

from __future__ import annotations

import collections
import dataclasses
import typing
from collections import abc
from collections.abc import Mapping, Sequence
from datetime import time, timedelta
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, NotRequired, Required, TypeVar, get_args, get_origin

import msgspec

from rota_workers.typed import records, scopes
from rota_workers.typed.containers import Dictionary, FixedTuple, Items, Sized
from rota_workers.typed.converter import ANY, Converter
from rota_workers.typed.scalars import PLAIN_SCALARS, Choice, FilePath, Scalar, TimeDelta
from rota_workers.typed.scopes import Scope
from rota_workers.typed.unions import Alias, Nullable, Union

# What each annotated container is rebuilt as.
_ITEMS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    collections.deque: collections.deque,
}
_DICTS: dict[Any, type] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping, collections.defaultdict), dict),
    collections.OrderedDict: collections.OrderedDict,
    collections.Counter: collections.Counter,
}
_QUALIFIERS = ("Final", "Required", "NotRequired", "ReadOnly")

# What the type variables of a generic class or alias stand for.
Variables = Mapping[Any, Converter]


class AnnotationReader:
    """One job's annotations share a reader, so that their classes get distinct names in its JSON Schema."""

    def __init__(self, scope: Scope) -> None:
        self._job_scope = scope
        self._known: dict[Any, Converter] = {}
        self._schema_names: collections.Counter[str] = collections.Counter()

    def read(self, annotation: Any, default: Any = msgspec.NODEFAULT) -> Converter:
        return _allowing(default, self._read(annotation, self._job_scope, {}))

    def _read(self, annotation: Any, scope: Scope, variables: Variables) -> Converter:
        if isinstance(annotation, ForwardRef):
            if annotation.__forward_module__:
                scope = scopes.of_module(annotation.__forward_module__, scope)
            annotation = annotation.__forward_arg__
        if isinstance(annotation, str):
            key = (annotation, id(scope), id(variables) if variables else None)
            return self._alias(key, "Alias", scopes.evaluate(annotation, scope), scope, variables)
        if isinstance(annotation, TypeVar):
            return variables.get(annotation) or self._read(annotation.__bound__ or Any, scope, {})
        if isinstance(annotation, typing.NewType):
            return self._read(annotation.__supertype__, scope, variables)
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Literal:
            return Choice(args)
        if origin is Annotated:
            limits = [extra for extra in args[1:] if isinstance(extra, msgspec.Meta)]
            return _limited(self._read(args[0], scope, variables), limits)
        parts = [self._read(arg, scope, variables) for arg in args if arg not in (..., msgspec.UnsetType)]
        if origin is typing.Union or origin is UnionType:
            return _union(parts)
        if parts and getattr(origin, "_name", None) in _QUALIFIERS:
            return parts[0]
        if type(origin).__name__ == "TypeAliasType":  # typing and typing_extensions each have one
            inner = dict(zip(origin.__type_params__, parts, strict=False))
            scope = scopes.of_module(origin.__module__, scope)
            return self._alias(annotation, origin.__name__, origin.__value__, scope, inner)
        if origin is tuple:
            is_fixed = ... not in args and annotation not in (tuple, typing.Tuple)  # noqa: UP006
            return FixedTuple(parts) if is_fixed else Items(tuple, parts[0] if parts else ANY)
        if origin is None:
            return Scalar(NoneType)
        return self._read_class(annotation, origin, parts, variables) if isinstance(origin, type) else ANY

    def _alias(self, key: Any, name: str, value: Any, scope: Scope, variables: Variables) -> Converter:
        """Reads what a name stands for, which may hold that name again."""
        if key in self._known:
            alias = self._known[key]
            alias.name = alias.name or self._schema_name(name)
            return alias
        self._known[key] = alias = Alias("")
        try:
            target = self._read(value, scope, variables)
        finally:
            del self._known[key]
        alias.target = ANY if target is alias else target
        return alias.target

    def _read_class(
        self, annotation: Any, cls: type, parts: list[Converter], variables: Variables
    ) -> Converter:
        if cls in PLAIN_SCALARS or cls is time:
            return Scalar(cls)
        if cls is timedelta:
            return TimeDelta()
        if cls in _ITEMS:
            return Items(_ITEMS[cls], parts[0] if parts else ANY)
        if cls in _DICTS:
            key, item, *_ = *parts, ANY, ANY
            return Dictionary(_DICTS[cls], key, item)
        if issubclass(cls, Enum):
            return Choice(list(cls), cls) if cls.__members__ else ANY
        if issubclass(cls, PurePath):
            return FilePath(cls)
        args = get_args(annotation)
        identity = (cls, *map(repr, args), *map(variables.get, annotation.__parameters__ if args else ()))
        if identity in self._known:
            return self._known[identity]
        if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__"):
            from rota_workers.typed.pydantic_models import PydanticModel

            self._known[identity] = PydanticModel(annotation, cls, self._schema_name(cls.__name__), self.read)
        elif record := self._new_record(cls):
            self._known[identity] = record
            hints = self._hints(cls, parts)
            record.read_fields(
                lambda name, default: _allowing(default, self._read(*hints[name])) if name in hints else ANY
            )
        return self._known.get(identity, ANY)

    def _new_record(self, cls: Any) -> records.Record | None:
        if dataclasses.is_dataclass(cls) and isinstance(cls, type):
            return records.Dataclass(cls, self._schema_name(cls.__name__))
        if issubclass(cls, msgspec.Struct):
            return records.Struct(cls, self._schema_name(cls.__name__))
        if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
            return records.NamedTuple(cls, self._schema_name(cls.__name__))
        if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
            return records.TypedDict(cls, self._schema_name(cls.__name__), self._required_keys(cls))
        return None

    def _hints(self, cls: type, parts: Sequence[Converter]) -> dict[str, tuple[Any, Scope, Variables]]:
        """Each field's annotation, with what its names and type variables mean in the class that declared it."""
        variables = {cls: dict(zip(getattr(cls, "__parameters__", ()), parts, strict=False))}
        hints: dict[str, tuple[Any, Scope, Variables]] = {}
        for owner in cls.__mro__[:-1]:
            scope, own = scopes.of_class(owner, self._job_scope), variables.get(owner, {})
            for base in vars(owner).get("__orig_bases__", ()):
                if generic := get_origin(base):
                    given = (self._read(arg, scope, own) for arg in get_args(base))
                    variables[generic] = dict(
                        zip(getattr(generic, "__parameters__", ()), given, strict=False)
                    )
            for name, annotation in scopes.class_annotations(owner).items():
                hints.setdefault(name, (annotation, scope, own))
        return hints

    def _required_keys(self, cls: Any) -> dict[str, bool]:
        """Python does not see `Required` or `NotRequired` in an annotation that is text."""
        required = {}
        for name, annotation in scopes.class_annotations(cls).items():
            if isinstance(annotation, ForwardRef):
                annotation = scopes.evaluate(
                    annotation.__forward_arg__, scopes.of_class(cls, self._job_scope)
                )
            origin = get_origin(annotation)
            required[name] = origin is Required or (
                origin is not NotRequired and name in cls.__required_keys__
            )
        return required

    def _schema_name(self, name: str) -> str:
        name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        self._schema_names[name] += 1
        return name if self._schema_names[name] == 1 else f"{name}-{self._schema_names[name]}"


def _union(members: list[Converter]) -> Converter:
    others = [member for member in members if member.plain_types != (NoneType,)] or members
    inner = others[0] if len(set(others)) == 1 else Union(others)
    return Nullable(inner) if len(others) < len(members) else inner


def _allowing(default: Any, converter: Converter) -> Converter:
    """`invoice: Invoice = None` takes None, although its annotation does not say so."""
    takes_none = isinstance(None, converter.plain_types)
    return Nullable(converter) if default is None and not takes_none else converter


def _limited(converter: Converter, limits: list[msgspec.Meta]) -> Converter:
    if limits and type(converter) is Scalar:
        return Scalar(converter.cls, limits)
    return Sized(converter, limits) if limits and isinstance(converter, Items | Dictionary) else converter
