"""Readable names for the jobs of a crontab, from what each command runs."""

from __future__ import annotations

import re
from collections import Counter
from posixpath import basename

_MAX_LENGTH = 40
_SCRIPT_SUFFIX = re.compile(r"\.(sh|bash|py|php|rb|pl|js|jar)$")
_REDIRECTION = re.compile(r"[0-9&]?[<>]{1,2}&?\s*\S+")
# A command that begins so only prepares for the next.
_PREPARING = {
    "cd",
    "test",
    "[",
    "[[",
    ".",
    "source",
    "export",
    "sleep",
    "umask",
    "ulimit",
    "set",
    "command",
    "if",
}
# These run another program, which says more about the job.
_WRAPPER = re.compile(
    r"(ba|da|z)?sh|(python|php|perl|ruby|node)[\d.]*|manage\.py|artisan|then|exec|env|nice|ionice|nohup|setsid|"
    r"flock|timeout|chronic|cronic|sudo|time|bundle"
)
_WRAPPERS_ARGUMENT = re.compile(r"-.*|\w+=.*|\d+[smhd]?|.*\.(lock|lck|lockfile|pid)|.*/lock/.*")


class JobNames:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def take(self, wish: str) -> str:
        stem = re.sub(r"[^a-z0-9_]+", "-", wish.lower()).strip("-")[:_MAX_LENGTH].rstrip("-") or "job"
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}-{self._uses[stem] + 1}"
        self._taken.add(name)
        return name


def describe(command: str) -> str:
    """The program that does the work, and its first argument if that is a plain word."""
    for part in re.split(r"[;&|(){}]+", _REDIRECTION.sub(" ", command)):
        words = re.sub("[\"']", "", part).split()
        if not words or words[0] in _PREPARING:
            continue
        for index, word in enumerate(words):
            if _WRAPPER.fullmatch(basename(word)) or _WRAPPERS_ARGUMENT.fullmatch(word):
                continue
            if word in _PREPARING:
                break
            arguments = words[index + 1 :]
            if basename(word) == "run-parts":
                return basename(next((one for one in arguments if "/" in one), word).rstrip("/"))
            detail = [one for one in arguments[:1] if re.fullmatch(r"[A-Za-z][\w:-]*", one)]
            return " ".join([_SCRIPT_SUFFIX.sub("", basename(word)), *detail])
    return command.split()[0]
