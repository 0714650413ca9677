"""The converter of pydantic's classes. This module is imported only once an annotation has named one."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from rota_protocol.jobs.schema import ALIASES, Schema
from rota_workers.typed.containers import Dictionary
from rota_workers.typed.converter import (
    Converter,
    Definitions,
    FieldOrKey,
    Misfit,
    is_plain,
    refer,
    with_parts,
)
from rota_workers.typed.records import NamedTuple, Struct, check_subclass, distance_by_fields
from rota_workers.typed.scalars import PLAIN_SCALARS, text_form
from rota_workers.typed.unions import Union

_PLAIN = tuple(PLAIN_SCALARS)


class PydanticModel(Converter):
    """It writes fields by name, and reads their aliases too."""

    is_typed = True

    def __init__(
        self, annotation: Any, cls: type, schema_name: str, read: Callable[[Any], Converter]
    ) -> None:
        self.cls, self.name, self._schema_name = cls, cls.__name__, schema_name
        self._adapter = pydantic.TypeAdapter(annotation)
        self._fields, self._read = _field_names(cls), read
        if self._fields and not issubclass(cls, pydantic.RootModel):
            self.plain_types = (dict,)

    @functools.cached_property
    def _converters(self) -> dict[str, Converter]:
        fields = vars(self.cls).get("__pydantic_fields__", {}) if self.plain_types == (dict,) else {}
        return {name: self._read(field.annotation) for name, field in fields.items() if not field.exclude}

    @functools.cached_property
    def _taken_over(self) -> dict[str, Converter]:
        """The fields that pydantic could not write and read back. It still validates what is made of them."""
        return {
            name: converter
            for name, converter in self._converters.items()
            if any(map(_is_beyond_pydantic, with_parts(converter)))
        }

    def parts(self) -> Iterable[Converter]:
        return self._converters.values()

    def dump(self, value: Any) -> Any:
        if not isinstance(value, self.cls):
            value = self.load(value)
        check_subclass(self, value, _field_names)
        # A field of the wrong type is reported when the dump is read back, and a warning would quote its value.
        options: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}
        own = {}
        for name, converter in self._taken_over.items():
            with contextlib.suppress(Misfit, AttributeError):
                own[name] = converter.dump(getattr(value, name))
        options["exclude"] = set(own) or None
        try:
            try:
                plain = _plain(self._adapter.dump_python(value, **options))
            except TypeError:  # a set of models would be a set of dicts
                plain = self._adapter.dump_python(value, mode="json", **options)
            return plain | own if own else plain
        except (ValueError, TypeError) as error:
            raise Misfit("cannot be written by pydantic", f": {error}") from None

    def load(self, plain: Any) -> Any:
        for name, converter in self._taken_over.items() if isinstance(plain, dict) else ():
            with contextlib.suppress(Misfit, KeyError):  # the model's validators may take other forms
                plain = plain | {name: converter.load(plain[name])}
        try:
            # A strict model would refuse the plain forms of its own enums, tuples and durations.
            return self._adapter.validate_python(plain, strict=False, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            misfit = Misfit("is refused by pydantic", f": {first['msg']}")
            if first["type"] == "missing":
                misfit = Misfit("is missing")
            for step in reversed(first["loc"]):
                misfit.inside(
                    (step,) if isinstance(step, int) else step if step in self._fields else FieldOrKey(step)
                )
            raise misfit from None
        except Exception as error:
            raise Misfit(f"is refused by {self.name}", f": {type(error).__name__}: {error}") from None

    def owns(self, value: Any) -> bool:
        return type(value) is self.cls

    def distance(self, plain: Any) -> int:
        return distance_by_fields(plain, self._fields)

    def schema(self, definitions: Definitions) -> Schema:
        return refer(self._schema_name, definitions, lambda: self._definition(definitions))

    def _definition(self, definitions: Definitions) -> Schema:
        prefix = f"{self._schema_name}."
        try:
            with warnings.catch_warnings(action="ignore"):
                schema = self._adapter.json_schema(
                    by_alias=False, ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_WithAliases
                )
        except pydantic.PydanticUserError:  # some field has no JSON Schema in pydantic
            properties = {name: converter.schema(definitions) for name, converter in self._converters.items()}
            return {"title": self.name} | ({"type": "object", "properties": properties} if properties else {})
        for name in self._taken_over.keys() & schema.get("properties", {}).keys():
            aliases = {word: part for word, part in schema["properties"][name].items() if word == ALIASES}
            schema["properties"][name] = self._taken_over[name].schema(definitions) | aliases
        definitions |= {prefix + name: part for name, part in schema.pop("$defs", {}).items()}
        return schema


class _WithAliases(GenerateJsonSchema):
    def model_field_schema(self, schema: Any) -> Schema:
        return super().model_field_schema(schema) | _aliases(schema)

    def dataclass_field_schema(self, schema: Any) -> Schema:
        return super().dataclass_field_schema(schema) | _aliases(schema)

    def typed_dict_field_schema(self, schema: Any) -> Schema:
        return super().typed_dict_field_schema(schema) | _aliases(schema)


def _aliases(field: Schema) -> Schema:
    """pydantic has a name, a path, or a list of paths."""
    if not (alias := field.get("validation_alias")):
        return {}
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return {ALIASES: [path[0] if len(path) == 1 else path for path in paths]}


def _is_beyond_pydantic(converter: Converter) -> bool:
    if isinstance(converter, Dictionary):
        return converter.has_json_keys
    return isinstance(converter, Struct | NamedTuple) or (
        isinstance(converter, Union) and not is_plain(converter)
    )


def _field_names(cls: type) -> list[str]:
    return list(getattr(cls, "__pydantic_fields__", ()))


def _plain(value: Any) -> Any:
    """pydantic's JSON mode would lose a datetime's zone and fail on most bytes, so this starts from Python's."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if hasattr(value, "get_secret_value"):
        return _plain(value.get_secret_value())
    text = text_form(value)
    return pydantic_core.to_jsonable_python(value) if text is value else text
