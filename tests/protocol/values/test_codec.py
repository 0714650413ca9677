"""Values as bytes: whatever is accepted comes back the same, and the rest is refused at the sender."""

import contextlib
import json
from datetime import datetime, timedelta, timezone
from enum import IntEnum
from zoneinfo import ZoneInfo

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.values import codec

zones = st.sampled_from(
    [None, timezone(timedelta(hours=-3.5)), ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Kathmandu")]
)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(timezones=zones),
    st.decimals(allow_nan=False),
    st.uuids(),
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(scalars, inner), max_leaves=8)
calls = st.lists(values, max_size=2) | st.dictionaries(st.text(), values, max_size=2)


def spelled(value):
    """Tells apart what == does not: 1, 1.0 and True, Decimals of different precision, and zones."""
    if isinstance(value, list):
        return [spelled(item) for item in value]
    if isinstance(value, dict):
        return tuple((spelled(key), spelled(item)) for key, item in value.items())
    return f"{value.isoformat()} {value.tzinfo}" if isinstance(value, datetime) else repr(value)


def wrapped(depth, wrap=lambda value: [value]):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@given(values)
def test_a_value_comes_back_the_same(value):
    assert spelled(codec.decode(codec.encode(value))) == spelled(value)


@given(st.lists(calls, max_size=3))
def test_a_batch_is_encoded_as_its_calls_would_be(batch):
    pairs = [([], call) if isinstance(call, dict) else (call, {}) for call in batch]
    encoded = codec.encode_calls(batch)
    assert encoded == [codec.encode_call(*pair) for pair in pairs]
    assert [spelled(list(codec.check_call(data))) for data in encoded] == [spelled(list(p)) for p in pairs]


@given(values)
def test_every_value_has_a_strict_json_form(value):
    plain = codec.jsonable(value)
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain


@given(st.data())
def test_damaged_bytes_are_read_or_refused(data):
    call = codec.encode_call([data.draw(values)], {})
    request = requests.Submit(v=1, job="a", calls=[requests.Raw(call)])
    for whole, read in ((call, codec.check_call), (requests.encode(request), requests.decode_request)):
        assert read(whole)
        place = data.draw(st.integers(0, len(whole) - 1))
        with pytest.raises(Refused):
            read(whole[:place])
        with contextlib.suppress(Refused):
            read(whole[:place] + data.draw(st.binary(min_size=1, max_size=4)) + whole[place + 1 :])


def test_both_readings_of_a_repeated_hour_survive():
    for fold in (0, 1):
        moment = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold)
        assert repr(codec.decode(codec.encode(moment))) == repr(moment)


def test_tuples_and_subclasses_arrive_as_their_base_types():
    assert repr(codec.decode(codec.encode((IntEnum("Size", "SMALL").SMALL, float("nan"))))) == "[1, nan]"


circular = []
circular.append(circular)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1}, "type set"),
        ([object()], "type object"),
        ({"a": timedelta(1)}, "type timedelta"),
        (2**64, "64 bits"),
        (-(2**63) - 1, "64 bits"),
        ({(1, 2): 3}, "tuple"),
        ("\ud800", "surrogate"),
        (msgpack.ExtType(9, b""), "unknown extension"),
        (circular, "nested"),
        (wrapped(101), "100 deep"),
        (wrapped(101, lambda value: {"a": value}), "100 deep"),
    ],
    ids=lambda given: given if isinstance(given, str) and given.isascii() else "",
)
def test_what_cannot_travel_is_refused_by_name(value, cause):
    with pytest.raises(Refused, match=cause):
        codec.encode(value)
    with pytest.raises(Refused, match=f"call 1: .*{cause}"):
        codec.encode_calls([[0], [value]])


def test_values_at_the_limits_pass():
    for value in (wrapped(100), bytes(16 * 2**20)):
        assert codec.decode(codec.encode(value)) == value
        assert codec.check_call(codec.encode_calls([[value]])[0]) == ([value], {})


@pytest.mark.parametrize(
    "value",
    [
        msgpack.Timestamp(2**62),
        msgpack.Timestamp(-(2**40)),
        msgpack.ExtType(99, b""),
        msgpack.ExtType(4, b"x"),
    ],
)
def test_what_the_receiver_could_not_decode_is_refused(value):
    with pytest.raises(Refused, match="cannot encode"):
        codec.encode(value)
    with pytest.raises(Refused, match="call 1: cannot encode"):
        codec.encode_calls([[1], [value]])
