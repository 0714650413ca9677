"""Clients that also pause, resume and give time limits, and whose jobs are sometimes throttled."""

from rota_protocol.messages import requests
from simulation.clients import Clients

_MAX_DELAY_S = 0.6
_UNIQUE_FOR_S = 1.0


class LimitClients(Clients):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._paused = []

    def resume_all(self):
        if self._is_asking(requests.SetPaused):  # a resume must not overtake its pause
            self._node.timeline.after(0.1, self.resume_all)
            return
        while self._paused:
            self.send(requests.SetPaused(**self._paused.pop(), paused=False))

    def script(self, job, fault_rate=0.3):
        script = super().script(job, fault_rate)
        if fault_rate and self._random.random() < 0.04:
            script |= {"does": ["throttle", *script.get("does", ())], "after": self._random.random() / 2}
        return script

    def _weights(self):
        return super()._weights() | {
            self._submit_burst: 5,
            self._pause_or_resume: 3,
            self._submit_perishable: 2,
            self._debounce: 3,
            self._submit_reserved: 2,
        }

    def _pause_or_resume(self):
        random = self._random
        if self._is_asking(requests.SetPaused) or not self._promises.acknowledged:
            return None
        if len(self._paused) > random.randrange(2):
            return requests.SetPaused(**self._paused.pop(0), paused=False)
        # The job of the latest run is likely to have some in a worker's hands.
        job = {"job": self._promises.records[self._promises.acknowledged[-1]].submit.request.job}
        subject = random.choice(
            [job, job, {"key": f"user:{random.randrange(4)}"}, {"pool": random.choice(["default", "lanes"])}]
        )
        if subject in self._paused:
            return None
        self._paused.append(subject)
        return requests.SetPaused(**subject, paused=True)

    def _submit_perishable(self):
        request = self._random.choice([self._submit, self._submit_burst])()
        request.expires = self._random.choice([0.02, 0.5]) * self._random.uniform(0.2, 1)
        return request

    def _debounce(self):
        job = self._random.choice(["call", "keyed_call"])
        options = {"unique": f"debounced {job}", "replace": True, "max_delay": _MAX_DELAY_S}
        if self._is_using(options["unique"]):
            return None
        return requests.Submit(job=job, calls=self._calls(job, 1, 0.3), delay=0.5, **options)

    def _submit_reserved(self):
        name = "reserved"
        return not self._is_using(name) and self._submit(job="call", unique=name, unique_for=_UNIQUE_FOR_S)
