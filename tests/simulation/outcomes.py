"""What a scripted attempt leaves in its journal, which is nonsense for some of the words."""

import math

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.messages.work import Outcome, OutcomeKind
from rota_protocol.values import codec, failures

# Each of these must fail its run for good, and harm nothing else.
UNUSABLE = ("retry after nonsense", "garbage result", "garbage error")
# This one is a return like any other.
IMPOSSIBLE_TIMES = "return at impossible times"

_OUTCOME_KINDS = {
    "return": OutcomeKind.RETURNED,
    "raise": OutcomeKind.RAISED,
    "fail": OutcomeKind.FAILED_FOR_GOOD,
    "retry": OutcomeKind.ASKED_TO_RETRY,
    "suspend": OutcomeKind.SUSPENDED,
    "throttle": OutcomeKind.THROTTLED,
    "retry after nonsense": OutcomeKind.ASKED_TO_RETRY,
    "garbage result": OutcomeKind.RETURNED,
    IMPOSSIBLE_TIMES: OutcomeKind.RETURNED,
}
_NO_DELAYS = ("soon", math.nan, -1.0, math.inf, [1], True)
_NO_VALUES = (b"", b"\xc1", b"\x92\x01", b"\x01\x02")
_NO_ERRORS = (*_NO_VALUES, codec.encode(7), codec.encode({"colour": "red"}))
_NO_TIMES = ((math.nan, math.nan), (0.0, math.inf), (-1e300, 0.0), (2.0, 1.0), (1e18, 1e18))


def outcome_of(mark, word, result, now, has_output):
    def one_of(choices):
        return choices[(mark.run + mark.attempt) % len(choices)]

    how = _OUTCOME_KINDS.get(word, OutcomeKind.RAISED)
    value = (
        codec.encode(result) if how is OutcomeKind.RETURNED else failures.pack(ErrorInfo("Scripted", word))
    )
    outcome = Outcome(mark.seq, how, mark.started.mono, now, value, has_output, None, mark.stop)
    if word in ("retry", "throttle"):
        outcome.retry_after = mark.kwargs.get("after")
    elif word == "suspend":
        outcome.value = failures.pack(ErrorInfo("Suspended", "", {"steps": result}))
    elif word == "retry after nonsense":
        outcome.retry_after = one_of(_NO_DELAYS)
    elif word == "garbage result":
        outcome.value = one_of(_NO_VALUES)
    elif word == "garbage error":
        outcome.value = one_of(_NO_ERRORS)
    elif word == IMPOSSIBLE_TIMES:
        outcome.started, outcome.ended = one_of(_NO_TIMES)
    return outcome
