"""What clients have asked for and been told, run by run. None of it comes from the core or the store."""

from dataclasses import dataclass, field

from rota_protocol.messages import requests

CANCELS = (requests.Cancel, requests.ChangeRuns)


@dataclass(eq=False)
class Record:
    """`changes` are the requests that may have touched the run, in the order sent. Not every run has a `submit`."""

    id: int
    submit: object
    kwargs: dict
    changes: list = field(default_factory=list)

    def changes_of(self, *kinds):
        return [call for call in self.changes if isinstance(call.request, kinds) and not call.was_refused]

    @property
    def is_as_submitted(self):
        return not self.changes_of(requests.Request)

    @property
    def is_cancelled(self):
        """A cancel has been acknowledged, and no retry asked for since."""
        cancels = [
            call
            for call in self.changes_of(*CANCELS)
            if call.value and not getattr(call.request, "unique", None)
        ]
        retries = self.changes_of(requests.RetryRun)
        return bool(cancels) and not (retries and retries[-1].sent.mono >= cancels[-1].sent.mono)

    def timings(self):
        """The requests of which one set the due time that is now in force."""
        calls = [self.submit, *self.changes_of(requests.Submit, requests.Reschedule, requests.RetryRun)]
        settled = [call.sent.mono for call in calls if call.answered_at < float("inf")]
        return [call for call in calls if call.answered_at >= max(settled, default=0)]


def earliest_due(call, timeline, first):
    """By the wall clock, which may have been set back while the request was on its way. `first` made the run."""
    request = call.request
    due = getattr(request, "at", None)
    if due is None:
        due = timeline.lowest_wall_since(call.sent) + (getattr(request, "delay", None) or 0.0)
    if max_delay := getattr(request, "max_delay", None):
        return min(due, timeline.lowest_wall_since(first.sent) + max_delay)
    return due


def falls_due_between(call):
    """On the monotonic clock, if the wall clock has not jumped."""
    request = call.request
    sent = call.sent
    if request.at is None:
        return sent.mono + (request.delay or 0.0), call.answered_at + (request.delay or 0.0)
    at = request.at - sent.wall + sent.mono
    return at, max(at, call.answered_at)
