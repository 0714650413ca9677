"""Clients that ask for random things, and send each request again until it is answered."""

import math
from dataclasses import dataclass, field

from msgspec import Raw

from rota_protocol.messages import requests
from rota_protocol.messages.selections import RunFilter
from rota_protocol.values import codec
from rota_supervisor.core.events import Now
from simulation.outcomes import IMPOSSIBLE_TIMES, UNUSABLE

_RESEND_S = 0.25
_PARENTS_JOB = "plain"
# Past the ceiling of any pool, so that the last wait is refused.
_TOO_DEEP = 30


@dataclass(eq=False)
class Call:
    """A request and what became of it. Call it with each reply that arrives."""

    request: requests.Request
    sent: Now
    # When the scheduler first gave a final reply, and what that was.
    answered_at: float = math.inf
    value: object = None
    was_refused: bool = False
    is_over: bool = field(default=False, repr=False)
    then: object = field(default=None, repr=False)

    def __call__(self, reply):
        if is_final_reply(reply) and not self.is_over:
            self.is_over = True
            if self.then:
                self.then()


def is_final_reply(reply):
    """Simulated clients outlast an outage, so that what became of each change is known in the end."""
    problem = reply.error
    return not problem or (
        problem.code in ("refused", "not_found") and "the store is failing" not in problem.message
    )


class Clients:
    def __init__(self, node, promises, random, jobs):
        self._node = node
        self._promises = promises
        self._random = random
        self._jobs = jobs
        self._channels = {}
        self._tags = 0
        self._on_request = [name for name in jobs if name not in promises.recurring and name != "alert"]

    @property
    def are_all_answered(self):
        return all(call.is_over for call in self._channels.values())

    def send(self, request, then=None):
        free = (channel for channel, call in self._channels.items() if call.is_over)
        request.v = requests.VERSION
        request.channel = next(free, b"%d" % len(self._channels))
        earlier = self._channels.get(request.channel)
        request.seq = earlier.request.seq + 1 if earlier else 1
        call = self._channels[request.channel] = Call(request, self._node.timeline.now, then=then)
        self._promises.asked(call)
        self._keep_sending(call, requests.encode(request))
        return call

    def _keep_sending(self, call, frame):
        if call.request.caller:  # a job's request ends with the job
            call.is_over |= all(mark.token != call.request.caller for mark in self._node.executing)
        if not call.is_over:
            self._node.ask(call, frame)
            self._node.timeline.after(
                _RESEND_S + getattr(call.request, "hold", 0), self._keep_sending, call, frame
            )

    def act(self):
        if self._is_asking(requests.ChangeRuns):
            return  # so that it is known which runs the job had
        weights = self._weights()
        if request := self._random.choices(list(weights), list(weights.values()))[0]():
            self.send(request)

    def _weights(self):
        return {
            self._submit: 10,
            self._submit_burst: 2,
            self._submit_unique: 3,
            self._cancel: 3,
            self._cancel_unique: 0.5,
            self._cancel_job: 0.7,
            self._submit_parents: 0.2,
            self._reschedule: 1.5,
            self._retry: 1,
            self._wait: 1,
            self._look: 0.5,
            self._trigger: 0.5,
            self._switch: 0.3,
            self._redefine: 0.3,
        }

    def _is_asking(self, kind):
        return any(isinstance(call.request, kind) and not call.is_over for call in self._channels.values())

    def submit_well_behaved(self, job, how_many):
        self.send(requests.Submit(job=job, calls=self._calls(job, how_many, 0.0)))

    def submit_parents(self, how_many):
        self.send(self._parents([_TOO_DEEP, *self._random.choices([1, 1, 2], k=how_many - 1)]))

    def _submit_parents(self):
        return self._parents(self._random.choices([1, 2, 3], k=self._random.randint(1, 8)))

    def _parents(self, depths):
        scripts = ({"does": ["wait"] * bool(depth), "depth": depth} for depth in depths)
        calls = [call for script in scripts for call in self._calls(_PARENTS_JOB, 1, 0.0, **script)]
        return requests.Submit(job=_PARENTS_JOB, calls=calls)

    def await_another(self, mark, resume):
        """Without a child, any recent run will do, so some waits close a circle through keys, limits and waits."""

        def wait_for(run_id):
            self.send(requests.WaitRun(id=run_id, hold=1.0, caller=mark.token), resume)

        if depth := mark.kwargs.get("depth"):
            submit = self.send(self._parents([depth - 1]), lambda: wait_for(submit.value["ids"][0]))
        else:
            wait_for(self._random.choice([mark.run, *self._promises.acknowledged[-8:]]))

    def script(self, job, fault_rate=0.3):
        """How a run is to behave."""
        random = self._random
        script = {"takes": random.uniform(0.0001, 0.003)}
        if random.random() < fault_rate:
            script["takes"] = random.choice([0.02, 0.15, 0.8]) * random.random()
        if random.random() < fault_rate:
            words = ["raise", "raise", "raise", "fail", "retry", "crash", "wait"]
            words.append(random.choice([*UNUSABLE, IMPOSSIBLE_TIMES]))
            words += ["hang"] * 2 * ("timeout" in self._jobs.get(job, ()))
            script |= {"does": random.choices(words, k=random.randint(1, 3)), "after": random.random() / 2}
        return script | {"deaf": random.random() < 0.3}

    def _calls(self, job, how_many, fault_rate, **script):
        calls = []
        for _ in range(how_many):
            self._tags += 1
            kwargs = (
                self.script(job, fault_rate) | script | {"tag": self._tags, "user": self._random.randrange(4)}
            )
            calls.append(Raw(codec.encode_call([], kwargs)))
        return calls

    def _when(self):
        delay_s = self._random.choice([0.01, 0.5, 3.0]) * self._random.random()
        return self._random.choice([{}, {}, {"delay": delay_s}, {"at": self._node.timeline.wall + delay_s}])

    def _submit(self, **more):
        job = more.pop("job", None) or self._random.choice(self._on_request)
        priority = self._random.choice([None, None, -1, 5])
        return requests.Submit(
            job=job, calls=self._calls(job, 1, 0.3), priority=priority, **self._when(), **more
        )

    def _submit_burst(self):
        job = self._random.choice(["plain", *self._on_request])
        return requests.Submit(
            job=job, calls=self._calls(job, self._random.randint(5, 30), 0.04), **self._when()
        )

    def _unique(self):
        """A name that no unanswered request is using, and its job."""
        job = self._random.choice(["plain", "keyed"])
        name = f"{job}-{self._random.randrange(2)}"
        return (None if self._is_using(name) else name), job

    def _is_using(self, name):
        return any(
            getattr(c.request, "unique", None) == name and not c.is_over for c in self._channels.values()
        )

    def _submit_unique(self):
        name, job = self._unique()
        return name and self._submit(job=job, unique=name, replace=self._random.random() < 0.5)

    def _cancel_unique(self):
        name, _ = self._unique()
        return name and requests.Cancel(unique=name)

    def _some_run(self, among=None):
        """Mostly a recent one, which is likely to be in a worker's hands."""
        ids = (among or self._promises.acknowledged)[-self._random.choice([3, 30, 1000]) :]
        run_id = self._random.choice(ids) if ids else None
        is_busy = any(
            getattr(c.request, "id", None) == run_id and not c.is_over for c in self._channels.values()
        )
        return None if is_busy else run_id

    def _cancel(self):
        run_id = self._some_run(self._promises.unsubmitted if self._random.random() < 0.2 else None)
        return run_id and requests.Cancel(id=run_id)

    def _cancel_job(self):
        """Not the parents' job, to which they may be submitting at any time."""
        job = self._random.choice([job for job in self._on_request if job != _PARENTS_JOB])
        return not self._is_asking(requests.Change) and requests.ChangeRuns(
            action="cancel", where=RunFilter(job=job)
        )

    def _reschedule(self):
        return (run_id := self._some_run()) and requests.Reschedule(id=run_id, **self._when())

    def _retry(self):
        return (run_id := self._some_run()) and requests.RetryRun(id=run_id)

    def _wait(self):
        return (run_id := self._some_run()) and requests.WaitRun(id=run_id, hold=1.0)

    def _look(self):
        run_id = self._some_run()
        about_run = [requests.Why(id=run_id), requests.GetRun(id=run_id), requests.GetOutput(id=run_id)]
        overall = [requests.GetStatus(), requests.GetStats(), requests.ListJobs(), requests.ListRuns(limit=5)]
        return self._random.choice(overall + about_run * bool(run_id))

    def _trigger(self):
        recurring = self._promises.recurring
        return recurring and requests.Trigger(job=self._random.choice(recurring))

    def _redefine(self):
        """Not a group's member, whose own fire times would rightly coincide with the group's."""
        if jobs := [job for job in self._promises.recurring if "group" not in self._jobs[job]]:
            job = self._random.choice(jobs)
            schedule = self._random.choice([{"interval": 0.6}, {"cron": "* * * * * *"}])
            added = requests.AddJob(job=job, options=Raw(codec.encode(schedule)))
            return self._random.choice([added, requests.RemoveJob(job=job)])

    def _switch(self):
        recurring = self._promises.recurring
        return recurring and requests.SetEnabled(
            job=self._random.choice(recurring), enabled=self._random.random() < 0.6
        )
