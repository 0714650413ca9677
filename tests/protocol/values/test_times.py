"""Durations and sizes as people write them."""

from datetime import timedelta

import pytest

from rota_protocol.errors import Refused
from rota_protocol.values import times


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (0, 0),
        (1.5, 1.5),
        (timedelta(minutes=2), 120),
        ("90", 90),
        ("250ms", 0.25),
        (" 90S ", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("1 hour, 30 minutes", 5400),
        ("1 hour and 30 minutes", 5400),
        ("30\u00a0days", 30 * 86400),
        ("2w", 14 * 86400),
    ],
)
def test_a_duration(given, seconds):
    assert times.seconds(given) == seconds


@pytest.mark.parametrize(
    "given",
    [
        "",
        "h",
        "1:30",
        "1h30",
        "1,5h",
        "1.2.3s",
        "1 month",
        "1M",
        "-5s",
        "nan",
        "1e3",
        -1,
        True,
        None,
        10**400,
    ],
)
def test_what_is_no_clear_duration_is_refused(given):
    with pytest.raises(Refused, match="pause"):
        times.seconds(given, "pause")


@pytest.mark.parametrize(
    ("given", "size"), [("500MB", 5e8), ("2 GiB", 2**31), ("1.5g", 1.5e9), ("10B", 10), (10**6, 1e6), (0, 0)]
)
def test_a_size(given, size):
    assert times.size(given) == size


@pytest.mark.parametrize("given", ["", "MB", "1,5GB", "-1MB", "2 gigs", True, 500, "500"])
def test_what_is_no_clear_size_is_refused(given):
    with pytest.raises(Refused, match="500MB"):
        times.size(given)
