"""Each kind of annotation: its plain form, what arrives, and what is refused."""

import enum
import re
from collections import OrderedDict, deque, namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from typing_extensions import TypeAliasType

import rota
from rota_protocol.values import codec

T = TypeVar("T")
SECOND_HALF_PAST_TWO = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))


class Plan(enum.StrEnum):
    FREE = "free"
    PRO = "pro"


class Level(enum.IntEnum):
    LOW = 1


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Period(enum.Enum):
    DAY = timedelta(days=1)
    ORIGIN = (0, 0)


class Point(NamedTuple):
    x: int
    y: int = 0


Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Cat:
    name: str


@dataclass(frozen=True)
class Dog:
    name: str


@dataclass(frozen=True)
class Puppy(Dog):
    weeks: int


@dataclass
class Exact:
    when: datetime
    price: Decimal
    id: UUID
    data: bytes


@dataclass
class Tree:
    children: "list[Tree]" = field(default_factory=list)


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Crate(Generic[T]):
    box: Box[T]


@dataclass
class PlanBox(Box[Plan]):
    pass


@dataclass(kw_only=True, slots=True)
class Counter:
    start: int
    now: int = field(init=False, default=0)

    def __post_init__(self):
        if self.start < 0:
            raise ValueError("it starts below zero")


class Customer(pydantic.BaseModel, strict=True, extra="forbid"):
    full_name: str = pydantic.Field(alias="fullName", min_length=1)
    plan: Plan = Plan.FREE
    pet: Cat | None = None
    exact: Exact | None = None
    waits: set[timedelta] = set()


class Site(pydantic.BaseModel, frozen=True):
    url: pydantic.HttpUrl


class Sites(pydantic.BaseModel):
    all: set[Site]


@pydantic.dataclasses.dataclass
class Age:
    years: pydantic.PositiveInt


@dataclass
class Account:
    owner: Customer


class Event(msgspec.Struct, tag=True, rename="camel", array_like=True):
    seat_count: Annotated[int, msgspec.Meta(gt=0)]
    at: Point | None = None
    note: str | msgspec.UnsetType = msgspec.UNSET


class Other(Event):
    pass


class Row(TypedDict):
    plan: Plan
    path: "NotRequired[Path]"


class Mixed(pydantic.BaseModel, arbitrary_types_allowed=True):
    event: Event
    pet: Cat | Dog
    grid: dict[Point, int]


class Outer(pydantic.BaseModel):
    corner: Point
    inner: "Outer | None" = None
    shape: Annotated["Round | Square", pydantic.Field(discriminator="kind")] = None


class Round(pydantic.BaseModel):
    kind: Literal["round"] = "round"


class Square(pydantic.BaseModel):
    kind: Literal["square"] = "square"


Nested = TypeAliasType("Nested", "Cat | list[Nested]")
EXACT = Exact(SECOND_HALF_PAST_TWO, Decimal("1.10"), UUID(int=7), b"\xff\0")
PLAIN_EXACT = vars(EXACT)
PLAIN_CUSTOMER = {"full_name": "Ada", "plan": "free", "pet": None, "exact": None, "waits": []}
COUNTER = Counter(start=1)
COUNTER.now = 5


def job_of(annotation):
    def echo(x): ...

    echo.__annotations__ = {"x": annotation, "return": annotation}
    return rota.App().job(echo)


def stored(job, value):
    return codec.decode_call(codec.encode_call(*job.plain_call([value], {})))[0][0]


@pytest.mark.parametrize(
    ("annotation", "value", "plain"),
    [
        (Plan, Plan.PRO, "pro"),
        (Level, Level.LOW, 1),
        (Right, Right.READ | Right.WRITE, 3),
        (list[Period], [Period.DAY, Period.ORIGIN], ["P1D", [0, 0]]),
        (Literal[Plan.PRO, 1], Plan.PRO, "pro"),
        (Point, Point(1, 2), {"x": 1, "y": 2}),
        (Pair, Pair(1, "a"), {"left": 1, "right": "a"}),
        (tuple, (1, "a"), [1, "a"]),
        (tuple[int, Plan], (1, Plan.PRO), [1, "pro"]),
        (tuple[()], (), []),
        (tuple[Path, ...], (Path("a/b"),), ["a/b"]),
        (set[int], {2, 8}, [2, 8]),
        (set, {(1, 2)}, [[1, 2]]),
        (frozenset[Cat], frozenset({Cat("a")}), [{"name": "a"}]),
        (deque[Plan], deque([Plan.PRO]), ["pro"]),
        (timedelta, timedelta(days=3), "P3D"),
        (timedelta, -timedelta(microseconds=1), "-PT0.000001S"),
        (time, time(9, 30, tzinfo=UTC), "09:30:00+00:00"),
        (Exact, EXACT, PLAIN_EXACT),
        (Tree, Tree([Tree()]), {"children": [{"children": []}]}),
        (Box[Plan], Box(Plan.PRO), {"item": "pro"}),
        (PlanBox, PlanBox(Plan.PRO), {"item": "pro"}),
        (
            tuple[Crate[list[Plan]], Crate[list[Path]]],
            (Crate(Box([Plan.PRO])), Crate(Box([Path("a")]))),
            [{"box": {"item": ["pro"]}}, {"box": {"item": ["a"]}}],
        ),
        (Counter, COUNTER, {"start": 1, "now": 5}),
        (list[Account], [Account(Customer(fullName="Ada"))], [{"owner": PLAIN_CUSTOMER}]),
        (
            Customer,
            Customer(fullName="Ada", pet=Cat("a"), exact=EXACT, waits={timedelta(days=1)}),
            PLAIN_CUSTOMER | {"pet": {"name": "a"}, "exact": PLAIN_EXACT, "waits": ["P1D"]},
        ),
        (Sites, Sites(all={Site(url="http://a.test/")}), {"all": [{"url": "http://a.test/"}]}),
        (Age, Age(3), {"years": 3}),
        (
            Mixed,
            Mixed(event=Event(1), pet=Dog("a"), grid={Point(1): 2}),
            {
                "event": {"type": "Event", "seat_count": 1, "at": None},
                "pet": {"$type": "Dog", "name": "a"},
                "grid": {'{"x":1,"y":0}': 2},
            },
        ),
        (
            Outer,
            Outer(corner=Point(1), inner=Outer(corner=Point(2), shape=Round()), shape=Square()),
            {
                "corner": {"x": 1, "y": 0},
                "inner": {"corner": {"x": 2, "y": 0}, "inner": None, "shape": {"kind": "round"}},
                "shape": {"kind": "square"},
            },
        ),
        (pydantic.RootModel[list[Plan]], pydantic.RootModel[list[Plan]]([Plan.PRO]), ["pro"]),
        (Event, Event(2, Point(1)), {"type": "Event", "seat_count": 2, "at": {"x": 1, "y": 0}}),
        (Event | Other, Other(2), {"type": "Other", "seat_count": 2, "at": None}),
        (Row, {"plan": Plan.PRO, "more": 1}, {"plan": "pro", "more": 1}),
        (dict[Plan, Level], {Plan.PRO: Level.LOW}, {"pro": 1}),
        (dict[tuple[int, date], int], {(1, date(2030, 1, 1)): 2}, {'[1,"2030-01-01"]': 2}),
        (Mapping[Cat, int], {Cat("a"): 1}, {'{"name":"a"}': 1}),
        (OrderedDict[str, Plan], OrderedDict(a=Plan.PRO), {"a": "pro"}),
        (Sequence[Plan | None], [None, Plan.PRO], [None, "pro"]),
        (Annotated[NewType("Home", Path), "note"], Path("a"), "a"),
        (Nested, [[Cat("a")]], [[{"name": "a"}]]),
        (Dog | Puppy, Puppy("a", 2), {"name": "a", "weeks": 2}),
        (Puppy | Dog, Dog("a"), {"name": "a"}),
        (Cat | Dog, Cat("a"), {"name": "a"}),
        (Cat | Dog, Dog("a"), {"$type": "Dog", "name": "a"}),
        (Cat | Customer, Customer(fullName="Ada"), PLAIN_CUSTOMER),
        (Cat | dict, {"$type": "theirs"}, {"$type": "theirs"}),
        (list[Cat] | list[Dog], [Dog("a")], {"$type": "list.2", "$value": [{"name": "a"}]}),
        (str | Plan, Plan.PRO, "pro"),
        (str | Plan, "other", "other"),
        (Path | str, "a", "a"),
        (Path | str, Path("a"), {"$type": "Path", "$value": "a"}),
        (timedelta | float, 1.5, 1.5),
        (timedelta | float, timedelta(days=1), "P1D"),
    ],
)
def test_a_value_has_a_plain_form_and_arrives_as_it_was(annotation, value, plain):
    job = job_of(annotation)
    assert repr(stored(job, value)) == repr(plain)
    assert repr(job.converter.load_call([plain], {})) == repr(([value], {}))
    assert repr(job.typed_result(codec.decode(codec.encode(job.converter.dump_result(value))))) == repr(value)
    assert repr(stored(job, plain)) == repr(plain) or isinstance(plain, str)
    described = job.declaration.parameters[0].schema
    assert set(re.findall(r"#/\$defs/([^']+)", repr(described))) == set(described.get("$defs", ()))


@pytest.mark.parametrize(
    ("annotation", "plain", "value"),
    [
        (tuple[timedelta, ...], [90, "90s", "PT1M30S"], (timedelta(seconds=90),) * 3),
        (time, "09:30", time(9, 30)),
        (Point, [1], Point(1, 0)),
        (Cat, {"name": "a", "added_later": 1}, Cat("a")),
        (Event, {"seatCount": 2}, Event(2)),
        (Customer, {"fullName": "Ada"}, Customer(fullName="Ada")),
        (dict[Level, float], {"1": 2}, {Level.LOW: 2.0}),
        (Box[datetime], {"item": "2030-01-01T00:00Z"}, Box(datetime(2030, 1, 1, tzinfo=UTC))),
    ],
)
def test_what_a_person_would_write_is_read(annotation, plain, value):
    assert repr(job_of(annotation).converter.load_call([plain], {})[0]) == repr([value])


def test_a_subclass_of_a_plain_type_arrives_as_that_type():
    class Frozen(datetime):
        pass

    box = Box((Frozen(2030, 1, 1, tzinfo=UTC), Plan.PRO, Level.LOW))
    plain = stored(job_of(Box[tuple[datetime, str, int]]), box)
    assert repr(plain) == repr({"item": [datetime(2030, 1, 1, tzinfo=UTC), "pro", 1]})


def cyclic():
    tree = Tree()
    tree.children.append(tree)
    return tree


@pytest.mark.parametrize(
    ("annotation", "value", "refusal"),
    [
        (Cat, Cat(7), "x.name must be str, not int"),
        (Cat, Dog("a"), "x must be Cat, not Dog"),
        (Cat, None, "x must be Cat, not None"),
        (Cat, {}, "x.name is missing"),
        (Point, {"x": 1, "yy": 2}, "'yy'; did you mean 'y'?"),
        (Dog, Puppy("a", 2), "x would arrive as Dog, without weeks"),
        (dict[str, list[Cat | Dog]], {"a": [Cat("a"), Dog(None)]}, "x['a'][1].name must be str, not None"),
        (Cat | Dog, 7, "x must be Cat or Dog, not int"),
        (dict[Plan, int], {"gold": 1}, "x has a key that must be one of 'free', 'pro', not 'gold'"),
        (Level, True, "x must be one of 1"),
        (tuple[int, int], (1,), "x must be of length 2"),
        (tuple[str, ...], "ab", "x must be tuple, not str"),
        (Box[int], Box("7"), "x.item must be int, not str"),
        (Box[int], Box(2**64), "x.item is an int beyond 64 bits"),
        (Box[bytes], Box("abcd"), "x.item must be bytes, not str"),
        (Box[date], Box(SECOND_HALF_PAST_TWO), "x.item must be date"),
        (Box[Any], Box(Cat("a")), "x.item is refused: cannot encode it: type Cat is not supported"),
        (Event, Event(0), "x.seat_count must be int: expected int >= 1"),
        (Annotated[set[int], msgspec.Meta(max_length=1)], {1, 2}, "x has the wrong length"),
        (Counter, {"start": -1}, "x is refused by Counter: ValueError: it starts below zero"),
        (Account, Account(Customer.model_construct(fullName="")), "x.owner.full_name is refused by pydantic"),
        (time, time(9, tzinfo=ZoneInfo("Europe/Berlin")), "x has a time zone"),
        (timedelta, "soon", "x must be timedelta"),
        (timedelta, float("inf"), "x must be timedelta"),
        (Tree, cyclic(), "x is nested more than 100 deep"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_its_field(annotation, value, refusal):
    with pytest.raises(rota.Refused, match=re.escape(refusal)):
        stored(job_of(annotation), value)


class PlainRow(TypedDict):
    count: int


@pytest.mark.parametrize(
    "annotation",
    [
        *(
            int,
            datetime,
            bytes,
            list[int],
            dict[str, Any] | None,
            Sequence[str],
            Literal["a"],
            PlainRow,
            object,
        ),
        *(Annotated[int, msgspec.Meta(gt=0)], ZoneInfo, "Unknown[int] | None", "the user's id", 7, [int], T),
    ],
)
def test_a_plain_or_unknown_annotation_changes_nothing(annotation):
    job = job_of(annotation)
    assert not job.converts_arguments
    assert [stored(job, value) for value in ("2030-01-01", (1, "a"), None)] == ["2030-01-01", [1, "a"], None]
