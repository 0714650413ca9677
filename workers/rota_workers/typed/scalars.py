"""Converters of values that have no parts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePath
from typing import Annotated, Any
from uuid import UUID

import msgspec

from rota_protocol.errors import Refused
from rota_protocol.jobs.schema import Schema
from rota_protocol.values import codec, times
from rota_workers.typed.converter import Converter, Definitions, Misfit

# For each plain type, the others that JSON writes it as.
PLAIN_SCALARS: dict[type, tuple[type, ...]] = {
    type(None): (),
    bool: (),
    int: (),
    float: (int,),
    str: (),
    bytes: (str,),
    datetime: (str,),
    date: (str,),
    Decimal: (str, int, float),
    UUID: (str,),
}
_SUBCLASSED = (datetime, date, time, timedelta, Decimal, UUID)
_FORMATS: dict[type, str] = {datetime: "date-time", time: "time"}


def text_form(value: Any) -> Any:
    """A `timedelta` or `time` in ISO 8601, and a path as text. Any other value is returned as it is."""
    if isinstance(value, timedelta):
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if isinstance(value, time):
        if value.tzinfo and value.utcoffset() is None:
            raise Misfit("has a time zone, and a time without a date can carry only a fixed offset")
        return value.isoformat()
    return str(value) if isinstance(value, PurePath) else value


@functools.cache
def _schema_of(annotation: Any) -> Schema:
    return msgspec.json.schema(annotation)


class Scalar(Converter):
    """`limits` are msgspec's constraints."""

    def __init__(self, cls: type, limits: Sequence[msgspec.Meta] = ()) -> None:
        self.cls = cls
        self.name = "None" if cls is type(None) else cls.__name__
        self.plain_types = (cls, *PLAIN_SCALARS[cls]) if cls in PLAIN_SCALARS else (str,)
        self.is_typed = cls not in PLAIN_SCALARS
        self._annotation: Any = Annotated[(cls, *limits)] if limits else cls

    def dump(self, value: Any) -> Any:
        if type(value) is not self._annotation and not self._is_subclass(value):
            if self.cls is bytes and isinstance(value, str):  # it would be taken for base64
                raise self.wrong_type(value)
            value = self.load(value.value if isinstance(value, Enum) and not self.is_typed else value)
        if type(value) is int and not -(2**63) <= value < 2**64:
            raise Misfit("is an int beyond 64 bits; send it as a Decimal or as text")
        return text_form(value) if self.is_typed else value

    def _is_subclass(self, value: Any) -> bool:
        """Such as pendulum's and freezegun's, which msgspec does not take."""
        if self.cls is date and isinstance(value, datetime):
            return False
        return self._annotation in _SUBCLASSED and isinstance(value, self.cls)

    def load(self, plain: Any) -> Any:
        if type(plain) is self._annotation or self._is_subclass(plain):
            return plain
        if self.cls is float and plain in ("nan", "inf", "-inf"):
            plain = float(plain)
        if not isinstance(plain, (self.cls, *self.plain_types)):
            raise self.wrong_type(plain)
        try:
            return msgspec.convert(self._parsed(plain), self._annotation)
        except (msgspec.ValidationError, ValueError) as error:
            cause = str(error).replace("`", "")
            raise Misfit(f"must be {self.name}: {cause[0].lower()}{cause[1:]}") from None

    def _parsed(self, plain: Any) -> Any:
        """Python reads more of ISO 8601 than msgspec does, such as a time without seconds."""
        if type(plain) is str and issubclass(self.cls, date | time):
            with contextlib.suppress(ValueError):
                return self.cls.fromisoformat(plain)
        return plain

    def owns(self, value: Any) -> bool:
        return type(value) is self.cls

    def schema(self, definitions: Definitions) -> Schema:
        schema = _schema_of(self._annotation)
        return schema | {"format": _FORMATS[self.cls]} if self.cls in _FORMATS else schema.copy()


class TimeDelta(Scalar):
    """Beside ISO 8601 it reads what Rota takes for any duration: seconds, or text such as "3d"."""

    def __init__(self) -> None:
        super().__init__(timedelta)
        self.plain_types = (str, int, float)

    def _parsed(self, plain: Any) -> Any:
        with contextlib.suppress(Refused, OverflowError, ValueError):
            if type(plain) in (str, int, float):
                return timedelta(seconds=times.seconds(plain) if type(plain) is str else plain)
        return plain


class FilePath(Converter):
    plain_types = (str,)
    is_typed = True

    def __init__(self, cls: type[PurePath]) -> None:
        self.cls, self.name = cls, cls.__name__

    def dump(self, value: Any) -> Any:
        return str(value if isinstance(value, PurePath) else self.load(value))

    def load(self, plain: Any) -> Any:
        if not isinstance(plain, str):
            raise self.wrong_type(plain)
        return self.cls(plain)

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.cls)

    def schema(self, definitions: Definitions) -> Schema:
        return {"type": "string", "format": "path"}


class Choice(Converter):
    """A `Literal`, or with `cls` an enum, whose plain form is its member's value."""

    def __init__(self, values: Sequence[Any], cls: type[Enum] | None = None) -> None:
        self.cls = cls
        self._choices = [(_plain_choice(value), value) for value in values]
        self.plain_types = tuple({type(plain): None for plain, _ in self._choices}) or (object,)
        self.is_typed = cls is not None or any(isinstance(value, Enum) for value in values)
        listed = ", ".join(repr(plain) for plain, _ in self._choices[:10]) + ", ..." * (len(values) > 10)
        self.name = cls.__name__ if cls else "Literal"
        self._expected = f"one of {listed}"

    def dump(self, value: Any) -> Any:
        if self.cls and isinstance(value, Enum) and not self.owns(value):
            raise self.wrong_type(value)
        return _plain_choice(value if self.owns(value) else self.load(_plain_choice(value)))

    def load(self, plain: Any) -> Any:
        if self.cls and type(plain) in self.plain_types:
            with contextlib.suppress(Exception):  # the enum's own `_missing_` may raise anything
                return self.cls(plain)
        for form, value in self._choices:
            if plain in (form, codec.jsonable(form)) and (type(plain) is bool) == (type(form) is bool):
                return value
        raise Misfit(f"must be {self._expected}", f", not {plain!r:.80}")

    def owns(self, value: Any) -> bool:
        if self.cls:
            return isinstance(value, self.cls)
        return any(type(value) is type(choice) and value == choice for _, choice in self._choices)

    def distance(self, plain: Any) -> int:
        return -1

    def schema(self, definitions: Definitions) -> Schema:
        title = {"title": self.name} if self.cls else {}
        if self.cls and issubclass(self.cls, Flag):
            return title | {"type": "integer"}
        return title | {"enum": [codec.jsonable(plain) for plain, _ in self._choices]}


def _plain_choice(value: Any) -> Any:
    if isinstance(value, Enum):
        value = value.value
    return [_plain_choice(item) for item in value] if isinstance(value, tuple) else text_form(value)
