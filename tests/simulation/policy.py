"""The retry rules as the manual states them, applied to a run's marks."""

from collections import Counter

from rota_protocol.messages.model import State
from rota_protocol.messages.work import Stop


def count_causes(marks):
    """How many of these attempts failed, and how many died unasked."""
    causes = Counter()
    for mark in marks:
        if mark.how == "raise" or mark.stop is Stop.TIMEOUT:
            causes["failed"] += 1
        elif mark.how == "died" and not mark.stop:
            causes["died"] += 1
    return causes


def may_repeat(marks, options):
    last = marks[-1]
    causes = count_causes(marks)
    if last.how == "raise" or last.stop is Stop.TIMEOUT:
        return causes["failed"] <= options.retries
    if last.stop is Stop.DRAIN or (last.how == "died" and not last.stop):
        # One that shares its worker may have been a bystander, which is not charged.
        is_charged = not last.stop and last.worker.settings.lanes == 1
        return options.rerun_lost and not (is_charged and causes["died"] > options.rerun_lost)
    return last.how in ("retry", "throttle")


def must_repeat(marks, options):
    last = marks[-1]
    if last.how == "died" and not last.stop:
        return count_causes(marks)["died"] <= options.rerun_lost
    return may_repeat(marks, options)


def expected_state(marks, options):
    """Of a run that nobody cancelled. None if it should not have ended."""
    if not marks or must_repeat(marks, options):
        return None
    return State.SUCCEEDED if marks[-1].how == "return" else State.FAILED
