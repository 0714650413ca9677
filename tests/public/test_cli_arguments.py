"""`NAME=VALUE` on the command line, converted by the parameter's annotation."""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest

import rota
from rota import Refused
from rota.cli import arguments
from rota_protocol.jobs import schema


class Size(enum.IntEnum):
    SMALL = 1


@dataclass
class Visit:
    day: date


def parse(words, annotations, secret=()):
    scope = {"Size": Size, "Visit": Visit}
    exec("def function(x): ...", scope)
    function = scope["function"]
    function.__annotations__ = {name: text for name, text in annotations.items() if text}
    parameters = rota.App().job(function).declaration.parameters
    job = SimpleNamespace(parameters=annotations, schema=schema.of_job(parameters, secret))
    return arguments.parse(words, job)


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (None, "7", "7"),
        ("str", "007", "007"),
        ("str | None", "none", "none"),
        ("int | str", "7", "7"),
        ("pathlib.Path", "a/b", "a/b"),
        ("int", "-7", -7),
        ("'int'", "7", 7),
        ("int | None", "7", 7),
        ("Optional[int]", "null", None),
        ("Union[float, int]", "7", 7),
        ("int | float", "7.5", 7.5),
        ("Annotated[int, Gt(0)]", "7", 7),
        ("Literal[1, 2]", "2", 2),
        ("Literal['1', 'a, b']", "1", "1"),
        ("float", "7", 7.0),
        ("bool", "False", False),
        ("bool", "yes", True),
        ("bytes", "é", "é".encode()),
        ("decimal.Decimal", "1.10", Decimal("1.10")),
        ("uuid.UUID", str(UUID(int=1)), UUID(int=1)),
        ("datetime.date", "2030-01-31", date(2030, 1, 31)),
        ("datetime.datetime", "2030-01-31T09:00:00Z", datetime(2030, 1, 31, 9, tzinfo=UTC)),
        ("list[int | None]", "[1, null]", [1, None]),
        ("Dict[str, List[int]] | None", '{"a": [1]}', {"a": [1]}),
        ("dt.date", "2030-01-31", date(2030, 1, 31)),
        ("Size", "1", 1),
        ("Visit", '{"day": "2030-01-31"}', {"day": date(2030, 1, 31)}),
        ("list[UUID]", f'["{UUID(int=1)}"]', [UUID(int=1)]),
        ("set[int]", "[1]", [1]),
        ("timedelta | None", "3d", "3d"),
        ("Unknown", "7", "7"),
    ],
)
def test_conversion(annotation, text, value):
    assert repr(parse([f"x={text}"], {"x": annotation})) == repr({"x": value})


@pytest.mark.parametrize(
    ("annotation", "words", "cause"),
    [
        ("int", ["x=7.5"], "must be int"),
        ("int", ["x="], "must be int"),
        ("bool", ["x=maybe"], "must be bool"),
        ("list[int]", ["x=1,2"], "as JSON"),
        ("Decimal", ["x=1,5"], "must be Decimal"),
        ("Size", ["x=2"], r"must be Size \(1\)"),
        (None, ["x:=bare"], "takes JSON"),
        (None, ["x=1", "x=2"], "twice"),
        (None, ["5"], "x=5"),
    ],
)
def test_refusal(annotation, words, cause):
    with pytest.raises(Refused, match=cause):
        parse(words, {"x": annotation})


@pytest.mark.parametrize("word", ["x=hunter2", "x:=hunter2", "hunter2"])
def test_a_refusal_does_not_quote_a_secret(word):
    with pytest.raises(Refused) as refusal:
        parse([word], {"x": "int"}, secret=["x"])
    assert "hunter2" not in str(refusal.value)
