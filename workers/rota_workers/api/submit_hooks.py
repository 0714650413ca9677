"""The hooks that run around a submit, in the submitting process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# It is given the job's name and the headers, which it may change.
SubmitHook = Callable[[str, dict[str, str]], contextlib.AbstractContextManager[object]]


@contextlib.contextmanager
def run_hooks(hooks: Sequence[SubmitHook], job: str, options: dict[str, Any]) -> Iterator[None]:
    headers = dict(options.get("headers") or {})
    with contextlib.ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook(job, headers))
        options["headers"] = headers or None
        yield
