"""A world of limited jobs. It has every fault and promise of the plain one, and those of limits on top."""

import contextlib
import sqlite3

from rota_protocol.jobs.limits import name_and_value
from simulation.audits import Promptness
from simulation.faults import NodeFaults
from simulation.limits.clients import LimitClients
from simulation.limits.jobs import API_LIMITS, LONGEST_PERIOD_S, jobs_under
from simulation.limits.promises import LimitPromises
from simulation.promises import REMOVABLE, require
from simulation.world import World

_WITHOUT_HOLDER = """
    select gate, min(id) from runs
    where waits_for = 'limit'
      and gate not in (select limit_gate from runs where state in ('ready', 'running') and limit_gate is not null)
    group by gate
"""
_LEFTOVERS = "select 'gates', name from gates union all select 'wakeups', gate from wakeups"


def _query(node, sql):
    with contextlib.closing(sqlite3.connect(node.home.store)) as connection:
        return connection.execute(sql).fetchall()


class LimitFaults(NodeFaults):
    def _limit_changed(self):
        self._node.reload(self._jobs | jobs_under(self._random.choice(API_LIMITS)))

    ALL = (*NodeFaults.ALL, _limit_changed)


class LimitPromptness(Promptness):
    _checks = 0
    _unused_gates = ()

    def _lapses(self):
        self._checks += 1
        if self._checks % 10 == 0:
            self._unused_gates = list(self._find_unused_gates())
        return [*super()._lapses(), *self._unused_gates]

    def _find_unused_gates(self):
        promises = self._promises
        for gate, run_id in [] if promises.lost_steps_s else _query(self._node, _WITHOUT_HOLDER):
            record = promises.records.get(run_id)
            job = record and record.submit and record.submit.request.job
            if job and job != REMOVABLE and not promises.is_paused(record):
                starts = len(promises.uses[name_and_value(gate)])
                yield "no run waits at a limit that has room", LONGEST_PERIOD_S + 0.6, gate, starts


class LimitsWorld(World):
    jobs = jobs_under(API_LIMITS[0])
    parts = (LimitPromises, LimitClients, LimitPromptness, LimitFaults)
    test = "limits_hold"

    def _end_faults(self):
        self._clients.resume_all()
        super()._end_faults()
        self.node.suspend(self._promises.lost_steps_s)

    def _check_at_rest(self):
        # An idle node deletes the rows in its upkeep, which comes every one or two seconds.
        self._timeline.run_for(LONGEST_PERIOD_S + 3.0)
        left = _query(self.node, _LEFTOVERS)
        require(not left, "an idle limit leaves no row", left)
        self.metrics["throttled"] = sum(mark.how == "throttle" for mark in self.node.marks)
        self.metrics["expired"] = len(_query(self.node, "select id from runs where instr(error, 'Expired')"))
        self.metrics["limited attempt in a batch"] = sum(
            use.mark.batch > 1 for uses in self._promises.uses.values() for use in uses if use.settings
        )
