"""What all converters have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.jobs.schema import Schema
from rota_protocol.values import codec

Definitions = dict[str, Schema]


class FieldOrKey(str):
    """A step of a path that may be a dict's key, and so part of the value."""


class Misfit(Exception):
    """`problem` never quotes the value, which may be secret. `detail` may."""

    def __init__(self, problem: str, detail: str = "") -> None:
        self.problem, self.detail = problem, detail
        # From the inside out: a field's name, or in a tuple an index or a key.
        self.path: list[str | tuple[Any]] = []

    def inside(self, step: str | tuple[Any]) -> Misfit:
        self.path.append(step)
        return self

    def describe(self, name: str, is_secret: bool = False) -> str:
        for step in reversed(self.path):
            if is_secret and type(step) is not str:
                name += "[...]"
            else:
                name += f".{step:.80}" if isinstance(step, str) else f"[{step[0]!r:.80}]"
        return f"{name} {self.problem}{'' if is_secret else self.detail[:500]}"


class Converter:
    """This base takes any plain value as it is. It stands for `Any`, and for every class that Rota does not know."""

    name = "a plain value"
    # The types of the plain values that it may take.
    plain_types: tuple[type, ...] = (object,)
    # Whether it makes values of a type that is not plain. Its parts may do so even if it does not.
    is_typed = False

    def dump(self, value: Any) -> Any:
        """The plain form of a value. It also takes the plain form itself."""
        if type(value) not in (str, float, bool):
            try:
                codec.encode(value, "it")
            except Refused as error:
                raise Misfit(f"is refused: {error}") from None
        return value

    def load(self, plain: Any) -> Any:
        return plain

    def schema(self, definitions: Definitions) -> Schema:
        return {}

    def owns(self, value: Any) -> bool:
        """Whether a union should offer it the value before those members that do not say so."""
        return False

    def distance(self, plain: Any) -> int:
        """A union offers a plain value to the member with the least distance first."""
        return 0 if type(plain) is self.plain_types[0] and not self.is_typed else 1

    def parts(self) -> Iterable[Converter]:
        return ()

    def wrong_type(self, value: Any) -> Misfit:
        return Misfit(f"must be {self.name}, not {'None' if value is None else type(value).__name__}")

    def wrong_value(self, value: Any) -> Misfit:
        return Misfit(f"must be {self.name}", f", not {value!r:.80}")


ANY = Converter()


def with_parts(root: Converter) -> Iterator[Converter]:
    seen, waiting = {root}, [root]
    while waiting:
        yield (converter := waiting.pop())
        waiting += (unseen := set(converter.parts()) - seen)
        seen |= unseen


def is_plain(root: Converter) -> bool:
    return not any(converter.is_typed for converter in with_parts(root))


def convert_items(steps: Iterable[Callable[[Any], Any]], items: Iterable[Any]) -> list[Any]:
    converted: list[Any] = []
    try:
        for step, item in zip(steps, items, strict=False):
            converted.append(step(item))
    except Misfit as misfit:
        raise misfit.inside((len(converted),)) from None
    return converted


def refer(name: str, definitions: Definitions, define: Callable[[], Schema]) -> Schema:
    """A reference to a named schema, which may hold references to itself."""
    if name not in definitions:
        definitions[name] = {}
        definitions[name] = define()
    return {"$ref": f"#/$defs/{name}"}
