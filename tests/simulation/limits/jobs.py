"""Jobs under each kind of limit, and the deploys that change those limits."""

from rota import Limit
from simulation.key_templates import REKEYED, TEMPLATES
from simulation.promises import REMOVABLE

LONGEST_PERIOD_S = 2.0

_KEY = "user:{user}"
_RETRIES = {"retries": 2, "backoff": 0.05}
_TIMEOUT = {"timeout": 0.4, "kill_after": 0.2}
_BURSTY = Limit("bursty", rate=["10/s", "16/2s"], burst=4)
_DENSE = Limit("dense", rate="120/s")
_PLACES = Limit("places", concurrency=2)
# The first is where every seed begins and ends. The others raise, lower, rename and remove it.
API_LIMITS = [
    Limit("api", per="{user}", rate="6/s", concurrency=2),
    Limit("api", per="{user}", rate="30/s", concurrency=3, burst=3),
    Limit("api", per="{user}", rate="3/s", concurrency=1),
    Limit("renamed", per="{user}", rate="6/s", concurrency=2),
    None,
]


def jobs_under(api):
    return {
        "plain": {},
        "keyed": {"key": _KEY, "on_failure": "alert", **_RETRIES},
        "once": {"rerun_lost": 0},
        "call": {"limit": api, **_RETRIES},
        "keyed_call": {"limit": api, "key": _KEY, **_RETRIES, **_TIMEOUT},
        "async_call": {"limit": api, "rate": "15/s", "is_async": True, "pool": "lanes"},
        "bursty": {"limit": _BURSTY, "priority": 1},
        "bursty_in_lanes": {"limit": _BURSTY, "pool": "lanes"},
        "dense": {"limit": _DENSE},
        "ordered": {"limit": _PLACES, "key": _KEY, "ordered": True, **_RETRIES},
        "perishable": {"limit": _PLACES, "expires": 0.6, **_RETRIES},
        "own_rate": {"rate": ["12/s", "20/2s"], **_RETRIES},
        REMOVABLE: {"limit": api, "key": _KEY},
        REKEYED: TEMPLATES[0],
        "alert": {},
    }
