"""As `test_sabotage.py`, for the safeguards of limits, pauses and time limits."""

import math

import pytest
from msgspec.structs import replace

from rota_protocol.journal.writer import JournalWriter
from rota_supervisor.core.limits.gates import Gates
from rota_supervisor.core.limits.pace import Pace
from rota_supervisor.core.limits.pauses import Pauses
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.core.runs import transitions
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.later import Later
from rota_supervisor.store.sqlite.limits import SqliteLimits
from rota_supervisor.store.sqlite.queue import SqliteQueue
from simulation.limits.world import LimitsWorld
from simulation.promises import Broken
from simulation.world import simulate


def a_late_run_starts_anyway(begin, *args):
    return begin(*args[:-1], math.inf)


def a_claim_is_not_charged(*_):
    return 0


def only_the_shortest_period_counts(init, pace, rates, *rest):
    init(pace, rates[:1], *rest)


def running_runs_are_not_counted(read, limits, *gates):
    return Later.of([(*row, 0, has_line) for *row, _running, has_line in read(limits, *gates).get()])


def no_wakeup_is_stored(write, limits, records, _wakeups):
    write(limits, records, [])


def an_idle_gate_is_kept(write, limits, records, wakeups):
    write(limits, [(name, state, None) for name, state, _ in records], wakeups)


def a_pause_revokes_nothing(revoke, registry, *concerns):
    if concerns:
        revoke(registry, *concerns)


def a_paused_key_is_not_looked_for(resync, pauses):
    resync(pauses)
    pauses.keys = set()


def a_throttled_revokes_nothing(revoke, registry, *concerns):
    if not concerns:
        revoke(registry)


def a_throttled_closes_nothing(close, starts, claim, _until):
    close(starts, claim, 0.0)


def a_claim_does_not_show_its_expiry(plan, starts, spec, claims, rooms):
    for claim in claims:
        claim.expires = None
    return plan(starts, spec, claims, rooms)


def a_step_of_the_clock_is_not_offset(*_):
    pass


def each_replace_puts_the_run_off(replace_runs, replacements, now):
    return replace_runs([(run, replace(new, due=now + 0.5), None) for run, new, _ in replacements], now)


def no_name_is_reserved(*_):
    return Later.of({})


# Each ends with the trouble under which it shows, and the seed at which the search begins.
SABOTAGE = [
    (JournalWriter, "begin", a_late_run_starts_anyway, "a rate holds", "worker frozen", 3),
    (Pace, "charge", a_claim_is_not_charged, "a rate holds", "nothing", 0),
    (Pace, "__init__", only_the_shortest_period_counts, "a rate holds", "nothing", 0),
    (Gates, "realign", a_step_of_the_clock_is_not_offset, "a rate holds", "clock step", 6),
    (SqliteLimits, "read", running_runs_are_not_counted, "a limit's concurrency holds", "nothing", 1),
    (SqliteLimits, "write", no_wakeup_is_stored, "no run waits at a limit that has room", "nothing", 0),
    (SqliteLimits, "write", an_idle_gate_is_kept, "an idle limit leaves no row", "nothing", 0),
    (Registry, "revoke_unstarted", a_pause_revokes_nothing, "a pause holds", "worker frozen", 7),
    (Pauses, "resync", a_paused_key_is_not_looked_for, "a pause holds", "nothing", 2),
    (
        Registry,
        "revoke_unstarted",
        a_throttled_revokes_nothing,
        "a throttled value stays closed",
        "nothing",
        0,
    ),
    (Starts, "_close", a_throttled_closes_nothing, "a throttled value stays closed", "nothing", 0),
    (Starts, "plan", a_claim_does_not_show_its_expiry, "an expired run never starts", "worker frozen", 0),
    (transitions, "replace", each_replace_puts_the_run_off, "a debounce ends by max_delay", "nothing", 1),
    (SqliteQueue, "reserved", no_name_is_reserved, "a reserved name makes one run", "nothing", 1),
]


@pytest.mark.parametrize("case", SABOTAGE, ids=[case[2].__name__ for case in SABOTAGE])
def test_a_broken_safeguard_is_caught(monkeypatch, case):
    owner, method, fault, promise, trouble, first_seed = case
    sound = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args, **kwargs: fault(sound, *args, **kwargs))
    broken = []
    for seed in range(first_seed, 100):
        try:
            simulate(seed, trouble, LimitsWorld)
        except Broken as error:
            broken.append(error.promise)
        if promise in broken:
            break
    assert promise in broken
