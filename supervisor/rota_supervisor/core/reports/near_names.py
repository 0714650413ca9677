"""The jobs and keys that someone may have meant by a filter which matches nothing."""

from __future__ import annotations

import difflib
import heapq
from collections.abc import Iterable

from rota_protocol.messages import requests
from rota_protocol.messages.history import NearNames
from rota_supervisor.config.job_kinds import kind_by_name
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog

_MOST = 8
_KEYS_ON_EACH_SIDE = 20
# Comparing two names takes time by the square of their length, so only so many are, and only so far.
_MOST_COMPARED = 100
_LENGTH_COMPARED = 60


def find(context: Context, catalog: Catalog, request: requests.GetNearNames) -> NearNames:
    store, job, key = context.store, request.job.strip(), request.key.strip()
    spellings = dict.fromkeys((key, key.lower(), key.upper())) if key else {}
    around = [store.reports.keys_around(one, _KEYS_ON_EACH_SIDE) for one in spellings]
    jobs = {*catalog.present, *store.history.counts_by_job().get()} if job else set()
    return NearNames(
        _nearest(job, (name for name in jobs if not kind_by_name(name).is_internal)),
        _nearest(key, {name for names in around for name in names.get()}),
    )


def _nearest(text: str, names: Iterable[str]) -> list[str]:
    """Those that contain the text come before those that resemble it."""
    text = text.casefold()
    folded = {name: name.casefold() for name in names}
    containing = [name for name, own in folded.items() if text in own]
    found = heapq.nsmallest(_MOST, containing, key=lambda name: (folded[name].index(text), len(name), name))
    letters = set(text)
    likely = heapq.nsmallest(
        _MOST_COMPARED,
        folded.keys() - containing,
        key=lambda name: (len(letters.symmetric_difference(folded[name])), name),
    )
    by_text = {folded[name][-_LENGTH_COMPARED:]: name for name in likely}
    similar = difflib.get_close_matches(text[-_LENGTH_COMPARED:], by_text, _MOST, cutoff=0.7)
    return (found + [by_text[one] for one in similar])[:_MOST]
