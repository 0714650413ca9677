"""Converters of dataclasses, Structs, named tuples and TypedDicts. The plain form is a dict by field name."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET

from rota_protocol.errors import suggest
from rota_protocol.jobs.schema import ALIASES, Schema
from rota_protocol.values import codec
from rota_workers.typed.converter import Converter, Definitions, Misfit, refer


@dataclasses.dataclass(slots=True)
class Field:
    converter: Converter
    required: bool
    default: Any = NODEFAULT


# Given a field's name and its default, this returns its converter.
FieldConverter = Callable[[str, Any], Converter]


class Record(Converter):
    """A stored field that the class lacks is ignored, so that old code can read what new code has sent."""

    plain_types: tuple[type, ...] = (dict,)
    is_typed = True

    def __init__(self, cls: Any, schema_name: str) -> None:
        self.cls, self.name, self._schema_name = cls, cls.__name__, schema_name
        self.fields: dict[str, Field] = {}

    def read_fields(self, converter_of: FieldConverter) -> None:
        """Apart from the constructor, because a field may refer to this very record."""
        raise NotImplementedError

    def field_names(self, cls: Any) -> Collection[str]:
        raise NotImplementedError

    def dump(self, value: Any) -> Any:
        given: Mapping[Any, Any]
        if isinstance(value, self.cls):
            check_subclass(self, value, self.field_names)
            given = {name: item for name in self.fields if (item := getattr(value, name, UNSET)) is not UNSET}
        else:
            given = self._by_name(value)
            self._refuse_unknown(given)
        return self._convert(given, is_dump=True)

    def load(self, plain: Any) -> Any:
        fields = self._convert(self._by_name(plain), is_dump=False)
        try:
            return self._build(fields)
        except Exception as error:
            raise Misfit(f"is refused by {self.name}", f": {type(error).__name__}: {error}") from None

    def _by_name(self, plain: Any) -> Mapping[Any, Any]:
        if not isinstance(plain, dict):
            raise self.wrong_type(plain)
        return plain

    def _build(self, fields: dict[str, Any]) -> Any:
        return self.cls(**fields)

    def _refuse_unknown(self, given: Mapping[Any, Any]) -> None:
        for name in given.keys() - self.fields.keys():
            raise Misfit(
                f"has a field that {self.name} lacks", f": {name!r:.80}{suggest(str(name), self.fields)}"
            )

    def _convert(self, given: Mapping[Any, Any], is_dump: bool) -> dict[str, Any]:
        converted = {}
        for name, field in self.fields.items():
            try:
                if name in given:
                    converter = field.converter
                    converted[name] = converter.dump(given[name]) if is_dump else converter.load(given[name])
                elif field.required:
                    raise Misfit("is missing")
            except Misfit as misfit:
                raise misfit.inside(name) from None
        return converted

    def owns(self, value: Any) -> bool:
        return type(value) is self.cls

    def distance(self, plain: Any) -> int:
        return distance_by_fields(plain, self.fields)

    def parts(self) -> Iterable[Converter]:
        return [field.converter for field in self.fields.values()]

    def schema(self, definitions: Definitions) -> Schema:
        return refer(self._schema_name, definitions, lambda: self._definition(definitions))

    def _definition(self, definitions: Definitions) -> Schema:
        properties = {}
        for name, field in self.fields.items():
            properties[name] = field.converter.schema(definitions)
            if field.default is not NODEFAULT:
                with contextlib.suppress(Misfit):
                    properties[name]["default"] = codec.jsonable(field.converter.dump(field.default))
        required = [name for name, field in self.fields.items() if field.required]
        return {"title": self.name, "type": "object", "properties": properties, "required": required}


class Dataclass(Record):
    def read_fields(self, converter_of: FieldConverter) -> None:
        self._set_later = [field.name for field in dataclasses.fields(self.cls) if not field.init]
        for field in dataclasses.fields(self.cls):
            default = NODEFAULT if field.default is dataclasses.MISSING else field.default
            required = field.init and default is NODEFAULT and field.default_factory is dataclasses.MISSING
            self.fields[field.name] = Field(converter_of(field.name, default), required, default)

    def field_names(self, cls: Any) -> Collection[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def _build(self, fields: dict[str, Any]) -> Any:
        later = {name: fields.pop(name) for name in self._set_later if name in fields}
        value = self.cls(**fields)
        for name, item in later.items():
            object.__setattr__(value, name, item)  # the class may be frozen
        return value


class Struct(Record):
    """It also reads the names that the Struct's `rename` gives."""

    def read_fields(self, converter_of: FieldConverter) -> None:
        names, defaults = self.cls.__struct_fields__, self.cls.__struct_defaults__
        for name, default in zip(names, (NODEFAULT,) * (len(names) - len(defaults)) + defaults, strict=True):
            self.fields[name] = Field(converter_of(name, default), default is NODEFAULT, default)
        renamed = zip(self.cls.__struct_encode_fields__, names, strict=True)
        self._renamed = {outside: name for outside, name in renamed if outside not in names}
        self._config: msgspec.structs.StructConfig = self.cls.__struct_config__
        self._tag = {self._config.tag_field: self._config.tag} if self._config.tag_field else {}

    def field_names(self, cls: Any) -> Collection[str]:
        return list(cls.__struct_fields__)

    def dump(self, value: Any) -> Any:
        return self._tag | super().dump(value)

    def _by_name(self, plain: Any) -> Mapping[Any, Any]:
        given = super()._by_name(plain)
        for name, tag in self._tag.items():
            if given.get(name, tag) != tag:
                raise Misfit(f"must be {tag!r}").inside(name)
        if self._tag or self._renamed:
            given = {self._renamed.get(name, name): given[name] for name in given if name not in self._tag}
        if self._config.forbid_unknown_fields:
            self._refuse_unknown(given)
        return given

    def distance(self, plain: Any) -> int:
        return distance_by_fields(plain, [*self.fields, *self._tag])

    def _definition(self, definitions: Definitions) -> Schema:
        schema = super()._definition(definitions)
        schema["properties"] |= {name: {"enum": [tag]} for name, tag in self._tag.items()}
        for outside, name in self._renamed.items():
            schema["properties"][name][ALIASES] = [outside]
        return schema


class NamedTuple(Record):
    """It also reads a list."""

    plain_types = (dict, list)

    def read_fields(self, converter_of: FieldConverter) -> None:
        for name in self.cls._fields:
            default = self.cls._field_defaults.get(name, NODEFAULT)
            self.fields[name] = Field(converter_of(name, default), default is NODEFAULT, default)

    def field_names(self, cls: Any) -> Collection[str]:
        return list(cls._fields)

    def _by_name(self, plain: Any) -> Mapping[Any, Any]:
        if type(plain) not in (list, tuple):
            return super()._by_name(plain)
        if len(plain) > len(self.fields):
            raise Misfit(f"must be of length {len(self.fields)}, not {len(plain)}")
        return dict(zip(self.fields, plain, strict=False))


class TypedDict(Record):
    """It is a dict like any other, so the keys that it does not name stay."""

    is_typed = False

    def __init__(self, cls: Any, schema_name: str, required: Mapping[str, bool]) -> None:
        super().__init__(cls, schema_name)
        self._required = required

    def read_fields(self, converter_of: FieldConverter) -> None:
        for name, required in self._required.items():
            self.fields[name] = Field(converter_of(name, NODEFAULT), required)

    def dump(self, value: Any) -> Any:
        return {**self._by_name(value), **self._convert(value, is_dump=True)}

    def load(self, plain: Any) -> Any:
        return {**self._by_name(plain), **self._convert(plain, is_dump=False)}

    def owns(self, value: Any) -> bool:
        return isinstance(value, dict)


def check_subclass(converter: Any, value: Any, field_names: Callable[[Any], Collection[str]]) -> None:
    """A value arrives as the annotated class, so one with fields of its own would lose them."""
    if type(value) is not converter.cls and (
        lost := sorted({*field_names(type(value))} - {*field_names(converter.cls)})
    ):
        raise Misfit(
            f"would arrive as {converter.name}, without {', '.join(lost)}; "
            f"name {type(value).__name__} in the annotation"
        )


def distance_by_fields(plain: Any, names: Collection[str]) -> int:
    """0 for exactly these fields. One that would be dropped counts for more than all that are left out."""
    if not isinstance(plain, dict):
        return 2
    known = sum(name in plain for name in names)
    return 1000 * (len(plain) - known) + len(names) - known
