"""Converters of unions and of type aliases."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from rota_protocol.jobs.schema import TYPE_KEY, VALUE_KEY, Schema
from rota_workers.typed.converter import ANY, Converter, Definitions, Misfit, refer


class Nullable(Converter):
    def __init__(self, inner: Converter) -> None:
        self._inner, self.name = inner, f"{inner.name} or None"
        self.plain_types = (*inner.plain_types, type(None))

    def dump(self, value: Any) -> Any:
        return None if value is None else self._inner.dump(value)

    def load(self, plain: Any) -> Any:
        return None if plain is None else self._inner.load(plain)

    def owns(self, value: Any) -> bool:
        return value is None or self._inner.owns(value)

    def parts(self) -> Iterable[Converter]:
        return [self._inner]

    def schema(self, definitions: Definitions) -> Schema:
        return {"anyOf": [self._inner.schema(definitions), {"type": "null"}]}


class Union(Converter):
    """A plain value goes to the member that it is most like.

    Where that is not the member that it came from, the plain form names its member under TYPE_KEY. That name only
    chooses among the annotation's own members.
    """

    def __init__(self, members: Sequence[Converter]) -> None:
        self._members: dict[str, Converter] = {}
        for place, member in enumerate(members, 1):
            self._members[f"{member.name}.{place}" if member.name in self._members else member.name] = member
        self.name = " or ".join(dict.fromkeys(member.name for member in members))
        self.plain_types = tuple(kind for member in members for kind in member.plain_types)

    def dump(self, value: Any) -> Any:
        if self._is_tagged(value):
            value = self.load(value)
        owners = [name for name, member in self._members.items() if member.owns(value)]
        names = self._by_distance(owners, value)
        if not owners or type(value) in (dict, list, str):  # it may be another member's plain form
            names += self._by_distance([name for name in self._members if name not in owners], value)
        misfits = []
        for name in names:
            member = self._members[name]
            try:
                plain = member.dump(value)
            except Misfit as misfit:
                misfits.append((member, misfit))
                continue
            return plain if self._is_read_as(plain, member) else _tagged(plain, name)
        raise self._best(misfits, value)

    def load(self, plain: Any) -> Any:
        if self._is_tagged(plain):
            if (member := self._members.get(plain[TYPE_KEY])) is None:
                raise self.wrong_value(plain[TYPE_KEY])
            fields = {name: item for name, item in plain.items() if name != TYPE_KEY}
            return member.load(plain.get(VALUE_KEY, fields))
        misfits = []
        for member in self._candidates(plain):
            try:
                return member.load(plain)
            except Misfit as misfit:
                misfits.append((member, misfit))
        raise self._best(misfits, plain)

    def _is_tagged(self, plain: Any) -> bool:
        """A member that takes any dict may have such a key of its own."""
        if type(plain) is not dict or type(name := plain.get(TYPE_KEY)) is not str:
            return False
        return name in self._members or self._members.keys().isdisjoint(("dict", ANY.name))

    def _candidates(self, plain: Any) -> list[Converter]:
        names = [name for name, member in self._members.items() if isinstance(plain, member.plain_types)]
        return [self._members[name] for name in self._by_distance(names, plain)]

    def _by_distance(self, names: Iterable[str], plain: Any) -> list[str]:
        members = self._members
        return sorted(names, key=lambda name: (members[name] is ANY, members[name].distance(plain)))

    def _is_read_as(self, plain: Any, source: Converter) -> bool:
        for member in self._candidates(plain):
            if member is source:
                return True
            with contextlib.suppress(Misfit):
                member.load(plain)
                return member.name == source.name and plain in ([], {})  # one empty list is like another
        return True

    def _best(self, misfits: list[tuple[Converter, Misfit]], value: Any) -> Misfit:
        for member, misfit in misfits:
            if misfit.path or member.owns(value) or isinstance(value, member.plain_types):
                return misfit
        return self.wrong_type(value)

    def owns(self, value: Any) -> bool:
        return any(member.owns(value) for member in self._members.values())

    def parts(self) -> Iterable[Converter]:
        return self._members.values()

    def schema(self, definitions: Definitions) -> Schema:
        return {"anyOf": [member.schema(definitions) for member in self._members.values()]}


class Alias(Converter):
    """Stands for an alias inside that alias's own definition. `target` is set once the definition has been read."""

    def __init__(self, name: str) -> None:
        self.name, self.target = name, ANY

    def dump(self, value: Any) -> Any:
        return self.target.dump(value)

    def load(self, plain: Any) -> Any:
        return self.target.load(plain)

    def owns(self, value: Any) -> bool:
        return self.target.owns(value)

    def parts(self) -> Iterable[Converter]:
        return [self.target]

    def schema(self, definitions: Definitions) -> Schema:
        return refer(self.name, definitions, lambda: self.target.schema(definitions))


def _tagged(plain: Any, name: str) -> dict[str, Any]:
    return {TYPE_KEY: name, **plain} if type(plain) is dict else {TYPE_KEY: name, VALUE_KEY: plain}
