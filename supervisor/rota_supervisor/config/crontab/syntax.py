"""A crontab's lines, read as Debian's cron reads them, with cronie's additions."""

from __future__ import annotations

import re
import unicodedata
import zlib
from typing import NamedTuple

from rota_protocol.errors import Refused
from rota_protocol.schedules.source import DAY_NAMES, MONTH_NAMES

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^ \t="']+))[ \t]*=(.*)""")
_WORD = re.compile(r"([^ \t]+)[ \t]*")
_USER = re.compile(r"\w[\w.@-]*\$?")
_COMMAND = re.compile(r"((?:[^\\%]|\\.?)*)%?(.*)")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")
# The minute, the hour, the day, the month and the weekday.
_BOUNDS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))


class Variable(NamedTuple):
    name: str
    value: str


class Entry(NamedTuple):
    cron: str
    user: str | None
    command: str
    stdin: str
    mails_only_failures: bool
    # What a reader of the result should know about this line.
    warnings: list[str]


def variable_name(line: str) -> str | None:
    match = _VARIABLE.fullmatch(line)
    return match and (match[1] or match[2] or match[3])


def read_variable(name: str, line: str) -> Variable:
    """Quotes around the whole value are taken off. Nothing else is special, not even $ or #."""
    value = line.partition("=")[2].strip(" \t")
    if value[:1] not in ("'", '"'):
        return Variable(name, value)
    inside, closed, rest = value[1:].partition(value[0])
    if not closed:
        raise Refused(f"the quote in the value of {name} is not closed")
    if rest:
        raise Refused(f"text follows the quoted value of {name}, where cron allows none, not even a comment")
    return Variable(name, inside)


def read_entry(line: str, has_user: bool) -> Entry:
    warnings: list[str] = []
    # To cronie a leading "-" only means that the command is not logged.
    fields, rest = _take_words(line.removeprefix("-"), 1 if line.removeprefix("-").startswith("@") else 5)
    _check_fields(fields, rest)
    if len(fields) == 5:
        fields = [
            _read_field(field, bounds, line, warnings) for field, bounds in zip(fields, _BOUNDS, strict=True)
        ]
    user = None
    if has_user:
        (user,), rest = _take_words(rest, 1)
        if not _USER.fullmatch(user):
            raise Refused(f"{user!r:.80} is no user's name; without --system a line has no user column")
    mails_only_failures = bool(re.match(r"-n[ \t]", rest))
    command, stdin = _split_at_percent(rest[2:].lstrip(" \t") if mails_only_failures else rest, warnings)
    if not command.strip():
        raise Refused("it has no command" + (" after the user" if has_user else ""))
    return Entry(" ".join(fields), user, command, stdin, mails_only_failures, warnings)


def without_quoted(command: str) -> str:
    """What a shell does not take literally."""
    return _QUOTED.sub("_", command)


def _take_words(text: str, count: int) -> tuple[list[str], str]:
    words: list[str] = []
    while len(words) < count and (word := _WORD.match(text)):
        words.append(word[1])
        text = text[word.end() :]
    if not words:
        raise Refused("it has no command")
    return words, text


def _check_fields(fields: list[str], rest: str) -> None:
    if foreign := next((char for char in "".join(fields) if not char.isascii()), None):
        raise Refused(f"its schedule has the character {unicodedata.name(foreign, ascii(foreign))}")
    if fields[0] == "export":
        raise Refused("cron has no `export`; write NAME=value")
    if not re.match(r"[\d*@~]", fields[0]):
        raise Refused("it is neither NAME=value nor a schedule with a command, and cron joins no lines")
    if len(fields) < 5 and not fields[0].startswith("@"):
        raise Refused(f"it needs five time fields and a command, and has only {len(fields)} words")
    if re.match(r"\*|\?[ \t]", rest):
        raise Refused("it has more than five time fields")


def _read_field(field: str, bounds: tuple[int, int], line: str, warnings: list[str]) -> str:
    items = field.split(",")
    for index, item in enumerate(items):
        if not (match := re.fullmatch(r"(\w{0,9})([-~])(\w{0,9})(/\d+)?", item)):
            continue
        low, high = _number(match[1] or str(bounds[0])), _number(match[3] or str(bounds[1]))
        if low is None or high is None:
            continue  # the schedule's own parser names the mistake
        if bounds == _BOUNDS[4] and low > high == 0:
            high = 7
        if low > high:
            raise Refused(
                f"the range {item} runs backwards, which crons read in different ways; write two ranges"
            )
        if match[2] == "~" and not match[4]:
            items[index] = str(low + zlib.crc32(f"{bounds}{line}".encode()) % (high - low + 1))
            warnings.append(f"cronie picks a value for {item} at random; here it is always {items[index]}")
    return ",".join(items)


def _number(word: str) -> int | None:
    return int(word) if word.isdigit() else (DAY_NAMES | MONTH_NAMES).get(word.lower())


def _split_at_percent(text: str, warnings: list[str]) -> tuple[str, str]:
    """The command ends at the first % that has no backslash, even inside quotes. The rest is its input."""
    match = _COMMAND.fullmatch(text)
    assert match
    written, rest = match.groups()
    if "\\\\" in written:
        warnings.append(
            "\\\\ became \\, as in Debian's cron; cronie keeps both, so check it if you come from there"
        )
    if written != text and (written.endswith("+") or re.search("[\"'`]", without_quoted(written))):
        warnings.append(
            "the command ends at its first %, as it did under cron; in a crontab a plain % is \\%"
        )
    command = re.sub(r"\\([\\%])", r"\1", written)
    if not command.rstrip(" \t").endswith("\\"):
        command = command.rstrip(" \t")
    stdin = re.sub(r"\\?%", lambda percent: "\n" if percent[0] == "%" else "%", rest)
    return command, stdin + "\n" if stdin and not stdin.endswith("\n") else stdin
