"""Reading a function's parameters, whatever its decorators and annotations are."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from rota_protocol.errors import Refused
from rota_protocol.jobs.signature import behind_wrapper
from rota_protocol.messages.model import Parameter
from rota_protocol.values import codec

_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "positional",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.KEYWORD_ONLY: "keyword",
    inspect.Parameter.VAR_KEYWORD: "**",
}


def of_job(function: Callable[..., Any]) -> list[Parameter]:
    """A decorator's wrapper decides which calls are valid. If it takes any, the inner function's names apply."""
    own, inner = _own_and_inner(function)
    if own == inner:
        return inner
    if not _is_variadic(own):
        annotations = {parameter.name: parameter.annotation for parameter in inner}
        return [replace(p, annotation=annotations.get(p.name) or p.annotation) for p in own]
    return behind_wrapper(own, inner)


class Declared(NamedTuple):
    """`parameters` are by name, or as "*" and "**"."""

    parameters: dict[str, inspect.Parameter]
    returns: Any
    is_decorated: bool


def as_declared(function: Callable[..., Any]) -> Declared:
    """The annotations and defaults that go with `of_job`. The inner function's come before a wrapper's."""
    own, inner = _signatures(function)
    found = {}
    for parameter in own.parameters.values():
        if "*" not in _KINDS[parameter.kind]:
            found[parameter.name] = parameter
    for parameter in inner.parameters.values():
        kind = _KINDS[parameter.kind]
        if parameter.annotation is not parameter.empty or parameter.name not in found:
            found[kind if "*" in kind else parameter.name] = parameter
    is_decorated = own is not inner and _describe_all(own) != _describe_all(inner)
    return Declared(found, inner.return_annotation, is_decorated)


def takes_an_argument(function: Callable[..., Any]) -> bool:
    own, inner = _own_and_inner(function)
    return bool(inner if _is_variadic(own) else own)


def _is_variadic(parameters: list[Parameter]) -> bool:
    return any("*" in parameter.kind for parameter in parameters)


def _own_and_inner(function: Callable[..., Any]) -> tuple[list[Parameter], list[Parameter]]:
    own, inner = _signatures(function)
    described = _describe_all(inner)
    return described if own is inner else _describe_all(own), described


def _signatures(function: Callable[..., Any]) -> tuple[inspect.Signature, inspect.Signature]:
    inner = _read(function, follow_wrapped=True)
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        return inner, inner
    try:
        own = _read(function, follow_wrapped=False)
    except ValueError:  # a wrapper in C, such as that of `functools.cache`, has no signature
        return inner, inner
    return own, inner


def _read(function: Callable[..., Any], follow_wrapped: bool) -> inspect.Signature:
    try:
        signature = inspect.signature(function, follow_wrapped=follow_wrapped)
    except Exception:
        if sys.version_info < (3, 14):
            raise
        else:
            from annotationlib import Format

            # Annotations are evaluated on use, and one may name what only a type checker imports.
            signature = inspect.signature(
                function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING
            )
    return signature


def _describe_all(signature: inspect.Signature) -> list[Parameter]:
    return [_describe(parameter) for parameter in signature.parameters.values()]


def _describe(parameter: inspect.Parameter) -> Parameter:
    kind = _KINDS[parameter.kind]
    has_default = parameter.default is not parameter.empty
    try:
        default = codec.encode(parameter.default) if has_default else None
    except Refused:
        default = None
    return Parameter(
        parameter.name, kind, not has_default and "*" not in kind, default, _annotation(parameter)
    )


def _annotation(parameter: inspect.Parameter) -> str | None:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return None
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
