"""Clients that submit workflows, and the workflows' own requests.

A plan is a list of steps: ["step", seconds], ["sleep", seconds], ["receive", timeout] or ["gather", plans].
"""

from msgspec import Raw

from rota_protocol.messages import requests
from rota_protocol.messages.steps import StepKind
from rota_protocol.values import codec
from simulation.clients import Clients
from simulation.promises import require

# No message ever comes to a child, so only a cancel of its root ends this.
_ENDLESS = [["receive", None]]


class WorkflowClients(Clients):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._node.follow_plan = lambda mark, end: self._resume(mark, self._one_pass(mark), end)

    def _weights(self):
        return {self._submit_workflow: 1, self._submit_doomed: 0.2, lambda: None: 1}

    def _submit_workflow(self):
        plan = self._plan(2)
        for _ in range(messages := self._random.randrange(3)):
            plan.insert(self._random.randrange(len(plan) + 1), ["receive", self._random.choice([None, 0.2])])
        self._start(plan, lambda run_id: self._send_messages(run_id, 0, messages))

    def _submit_doomed(self):
        def cancel_later(run_id):
            self._node.timeline.after(self._random.random() / 5, self.send, requests.Cancel(id=run_id))

        self._start([["gather", [[["step", 0.01], ["gather", [_ENDLESS] * 2]]] * 2]], cancel_later)

    def _start(self, plan, then):
        call = self.send(self._submit_of([plan]), lambda: then(call.value["ids"][0]))

    def _submit_of(self, plans):
        tags = range(self._tags + 1, self._tags + 1 + len(plans))
        self._tags += len(plans)
        calls = [
            Raw(codec.encode_call([place], {"tag": tag, "plan": plan}))
            for place, (tag, plan) in enumerate(zip(tags, plans, strict=True))
        ]
        return requests.Submit(job=self._random.choice(self._on_request), calls=calls)

    def _plan(self, depth):
        random, plan = self._random, []
        for kind in random.choices(
            ["step", "step", "sleep", "gather"][: 3 + bool(depth)], k=random.randint(1, 3)
        ):
            children = (
                [self._plan(depth - 1) for _ in range(random.randrange(4))] if kind == "gather" else None
            )
            plan.append(
                [kind, random.choice([0.003, 0.2]) * random.random() if children is None else children]
            )
        return plan

    def _send_messages(self, run_id, number, total):
        if number < total:
            request = requests.SendMessage(id=run_id, name="go", value=Raw(codec.encode(number)))
            delay_s = self._random.choice([0.01, 0.4]) * self._random.random()
            self._node.timeline.after(
                delay_s, self.send, request, lambda: self._send_messages(run_id, number + 1, total)
            )

    def _resume(self, mark, one_pass, end, call=None):
        """A pass yields a request, or a time for which it works."""
        if (
            mark.ended
            or mark.worker.is_dead
            or (call and call.was_refused and mark.worker.has_damaged_journal)
        ):
            return
        require(not (call and call.was_refused), "an attempt's steps are taken", mark, call)
        try:
            wanted = one_pass.send(call and call.value)
        except StopIteration as stop:
            # A real pass takes a moment to unwind, in which what it waits for may come.
            self._node.timeline.after(self._random.random() / 50, end, *stop.value)
            return
        if isinstance(wanted, requests.Request):
            wanted.caller = mark.token
            sent = self.send(wanted, lambda: self._resume(mark, one_pass, end, sent))
        else:
            self._node.timeline.after(wanted, self._resume, mark, one_pass, end)

    def _one_pass(self, mark):
        promises, received = self._promises, []
        page = (yield requests.ListSteps(id=mark.run)) if mark.has_steps else {"steps": []}
        stored = {step["name"]: step for step in page["steps"]}
        for index, (kind, given) in enumerate(mark.kwargs["plan"]):
            step = stored.get(name := f"{kind} {index}")
            if kind == "step":
                if step is None:
                    promises.step_began(mark, name)
                    yield given
                    yield requests.SaveStep(name=name, result=Raw(codec.encode(mark.token)))
                continue
            if not (step and step["ended"]):
                if kind == "gather":
                    fields = {} if step else {"children": self._submit_of(given)}
                else:
                    fields = {"delay": given, "messages": ["go"] * (kind == "receive")}
                step = yield requests.CheckWait(name=name, kind=StepKind(kind), **fields)
            promises.wait_checked(mark, step, given)
            if not step["ended"]:
                return "suspend", [step["position"]]
            received += [step["result"]] * bool(step["message"])
        require(received == list(range(len(received))), "messages come once and in order", mark, received)
        return "return", mark.args[0]
