"""Firing the `@reboot` jobs once for each start of a node, however often its scheduler is replaced."""

from __future__ import annotations

from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence

_RECORD = "rota.node_starts"
# Containers come and go under new names, so past this many the nodes that have left are forgotten.
_NODES_REMEMBERED = 100


def fire_once(context: Context, catalog: Catalog, recurrence: Recurrence) -> None:
    """The start is recorded even with no such job, so that one which a reload adds waits for the next start."""
    jobs, cluster = context.store.jobs, context.store.cluster
    node = cluster.name if cluster else ""
    if jobs.state(_RECORD).node_starts.get(node) == context.setup.started:
        return
    context.finish_reads()  # the runs that were lost when the node went down have then left their occurrences
    record = jobs.state(_RECORD, lock=True)
    if cluster and len(record.node_starts) > _NODES_REMEMBERED:
        known = {peer.name for peer in cluster.peers()}
        record.node_starts = {name: at for name, at in record.node_starts.items() if name in known}
    record.node_starts[node] = context.setup.started
    jobs.save_state(_RECORD, record)
    for name in sorted(catalog.local):
        if (spec := catalog.present.get(name)) and spec.options.fires_at_start:
            recurrence.fire_at_start(spec, node)
