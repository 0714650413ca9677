"""Converters of lists, sets, tuples and dicts."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import repeat
from typing import Annotated, Any

import msgspec

from rota_protocol.jobs.schema import Schema
from rota_protocol.values import codec
from rota_workers.typed.converter import ANY, Converter, Definitions, Misfit, convert_items


class Items(Converter):
    """Any number of items of one type. The plain form is a list."""

    plain_types = (list,)

    def __init__(self, cls: type, item: Converter) -> None:
        self.cls, self.item, self.name = cls, item, cls.__name__
        self.is_typed = cls is not list

    def dump(self, value: Any) -> Any:
        if not isinstance(value, (list, tuple, Set, deque, range)):
            raise self.wrong_type(value)
        plain = convert_items(repeat(self.item.dump), value)
        if isinstance(value, Set):
            # Equal sets must give equal keys, whatever order a process keeps them in.
            try:
                plain.sort()
            except (TypeError, ArithmeticError):
                plain.sort(key=codec.as_text)
        return plain

    def load(self, plain: Any) -> Any:
        if not isinstance(plain, list | tuple):
            raise self.wrong_type(plain)
        items = convert_items(repeat(self.item.load), plain)
        try:
            return self.cls(map(_hashable, items) if issubclass(self.cls, Set) else items)
        except TypeError:
            raise Misfit("has an item that a set cannot hold") from None

    def owns(self, value: Any) -> bool:
        return type(value) is self.cls

    def parts(self) -> Iterable[Converter]:
        return [self.item]

    def schema(self, definitions: Definitions) -> Schema:
        return {"type": "array", "items": self.item.schema(definitions)}


class FixedTuple(Converter):
    name = "tuple"
    plain_types = (list,)
    is_typed = True

    def __init__(self, items: Sequence[Converter]) -> None:
        self._items = items

    def dump(self, value: Any) -> Any:
        return convert_items((item.dump for item in self._items), self._checked(value))

    def load(self, plain: Any) -> Any:
        return tuple(convert_items((item.load for item in self._items), self._checked(plain)))

    def _checked(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, list | tuple):
            raise self.wrong_type(value)
        if len(value) != len(self._items):
            raise Misfit(f"must be of length {len(self._items)}, not {len(value)}")
        return value

    def owns(self, value: Any) -> bool:
        return type(value) is tuple

    def schema(self, definitions: Definitions) -> Schema:
        items = {"prefixItems": [item.schema(definitions) for item in self._items]} if self._items else {}
        return {"type": "array", **items, "minItems": len(self._items), "maxItems": len(self._items)}


class Dictionary(Converter):
    """A key whose plain form is a list or a dict is written as JSON text, which both formats take as a key."""

    name = "dict"
    plain_types = (dict,)

    def __init__(self, cls: type, key: Converter, item: Converter) -> None:
        self._cls, self._key, self._item = cls, key, item

    def dump(self, value: Any) -> Any:
        return self._convert(value, self._dump_key, self._item.dump)

    def load(self, plain: Any) -> Any:
        return self._cls(self._convert(plain, self._load_key, self._item.load))

    def _convert(
        self, given: Any, convert_key: Callable[[Any], Any], convert_item: Callable[[Any], Any]
    ) -> dict[Any, Any]:
        if not isinstance(given, Mapping):
            raise self.wrong_type(given)
        converted = {}
        for key, item in given.items():
            try:
                new_key = convert_key(key)
            except Misfit as misfit:
                raise Misfit(f"has a key that {misfit.problem}", misfit.detail) from None
            try:
                converted[new_key] = convert_item(item)
            except Misfit as misfit:
                raise misfit.inside((key,)) from None
        return converted

    @property
    def has_json_keys(self) -> bool:
        return self._key.plain_types[0] in (list, dict)

    def _dump_key(self, key: Any) -> Any:
        try:
            plain = self._key.dump(key)
        except Misfit:
            if not isinstance(key, str):
                raise
            plain = self._key.dump(self._load_key(key))
        return codec.as_text(plain) if isinstance(plain, list | dict) else plain

    def _load_key(self, plain: Any) -> Any:
        try:
            return self._key.load(plain)
        except Misfit:
            with contextlib.suppress(msgspec.DecodeError, TypeError, Misfit):
                return _hashable(self._key.load(msgspec.json.decode(plain)))
            raise

    def owns(self, value: Any) -> bool:
        return isinstance(value, dict)

    def distance(self, plain: Any) -> int:
        """A record that has exactly these fields comes first."""
        return 1

    def parts(self) -> Iterable[Converter]:
        return [self._key, self._item]

    def schema(self, definitions: Definitions) -> Schema:
        schema = {"type": "object", "additionalProperties": self._item.schema(definitions)}
        key = self._key.schema(definitions)
        if self._key is ANY or key == {"type": "string"}:
            return schema
        if self._key.plain_types[0] is str or key.get("type") == "string":
            return schema | {"propertyNames": key}
        return schema | {"propertyNames": {"contentMediaType": "application/json", "contentSchema": key}}


class Sized(Converter):
    """A container with msgspec's constraints on its length."""

    def __init__(self, inner: Converter, limits: Sequence[msgspec.Meta]) -> None:
        self._inner, self.name, self.plain_types = inner, inner.name, inner.plain_types
        self._annotation: Any = Annotated[(inner.plain_types[0], *limits)]

    def dump(self, value: Any) -> Any:
        return self._checked(self._inner.dump(value))

    def load(self, plain: Any) -> Any:
        value = self._inner.load(plain)
        self._checked(plain)
        return value

    def _checked(self, plain: Any) -> Any:
        try:
            msgspec.convert(plain, self._annotation)
        except msgspec.ValidationError as error:
            raise Misfit(f"has the wrong length: {str(error).replace('`', '').lower()}") from None
        return plain

    def owns(self, value: Any) -> bool:
        return self._inner.owns(value)

    def parts(self) -> Iterable[Converter]:
        return [self._inner]

    def schema(self, definitions: Definitions) -> Schema:
        return msgspec.json.schema(self._annotation) | self._inner.schema(definitions)


def _hashable(item: Any) -> Any:
    """A list in a set or a key can only have been a tuple."""
    return tuple(map(_hashable, item)) if type(item) is list else item
