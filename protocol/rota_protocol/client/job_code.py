"""What a client that is given the job itself, and not only its name, lets the job's code do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result", covariant=True)


class JobCode(Protocol):
    name: str

    @property
    def converts_arguments(self) -> bool:
        """If not, `plain_call` only makes checks that the receiver makes too."""

    def plain_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The arguments as they are stored. Raises Refused if they do not fit."""

    def typed_result(self, plain: Any) -> Any: ...

    def submitting(self, options: dict[str, Any]) -> AbstractContextManager[object]:
        """Surrounds one submit, and may set the `headers` among its options."""


class JobReturning(JobCode, Protocol[Result]):
    """It tells a type checker the type of a run's result."""

    def typed_result(self, plain: Any) -> Result: ...
