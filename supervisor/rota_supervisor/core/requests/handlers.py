"""Which code answers each kind of request."""

from __future__ import annotations

from functools import partial

from rota_protocol.messages import requests
from rota_protocol.messages.stats import Span
from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.reports import failures, job_details, near_names, spans, status
from rota_supervisor.core.reports.charts import Charts
from rota_supervisor.core.reports.holdups import HoldupReports
from rota_supervisor.core.reports.output import Outputs
from rota_supervisor.core.reports.why import Why
from rota_supervisor.core.requests import services
from rota_supervisor.core.requests.change_runs import RunChanges
from rota_supervisor.core.requests.deadlocks import Deadlocks
from rota_supervisor.core.requests.jobs import JobRequests
from rota_supervisor.core.requests.read_runs import RunReads
from rota_supervisor.core.requests.recall import Recall
from rota_supervisor.core.requests.router import Router
from rota_supervisor.core.requests.submit import Submits
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.core.selections.bulk_changes import BulkChanges
from rota_supervisor.core.selections.search import Search
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workflows import messages, tree
from rota_supervisor.core.workflows import reads as workflow_reads
from rota_supervisor.core.workflows.steps import Steps
from rota_supervisor.core.workflows.wakes import Wakes


def make_router(
    context: Context,
    catalog: Catalog,
    registry: Registry,
    waiters: Waiters,
    pruning: Pruning,
    recall: Recall,
    writer: RunWriter,
    dispatcher: Dispatcher,
    recurrence: Recurrence,
    completion: Completion,
    changes: RunChanges,
    search: Search,
    bulk_changes: BulkChanges,
    wakes: Wakes,
) -> Router:
    deadlocks = Deadlocks(context, catalog, registry, waiters)
    reads = RunReads(context, catalog, registry, deadlocks, search)
    jobs = JobRequests(context, catalog, registry, recurrence, deadlocks, dispatcher, writer)
    submits = Submits(context, catalog, pruning, recall, writer)
    steps = Steps(context, catalog, registry, pruning, submits, writer)
    pauses = dispatcher.starts.pauses
    charts = completion.metrics.charts = Charts(context, registry)
    outputs = Outputs(context, registry)
    pruning.other_upkeep += outputs.keep_up, charts.keep_up, failures.Backfill(context, charts).keep_up

    def ended_runs(request: requests.ListSpans) -> list[Span]:
        return spans.latest(
            context, requests.GetSpans(which="ended", since=request.since, limit=request.limit)
        )[0]

    return Router(
        context,
        waiters,
        {
            requests.ListRuns: reads.page,
            requests.ListLatestFailures: reads.latest_failures,
            requests.GetOutput: outputs.read,
            requests.GetAttempts: reads.attempts,
            requests.ListSteps: partial(workflow_reads.steps, context),
            requests.ListChildren: reads.children,
            requests.GetResults: partial(workflow_reads.results, context),
            requests.SendMessage: partial(messages.send, context, pruning, wakes),
            requests.FindRuns: reads.find,
            requests.CountRuns: search.count,
            requests.ChangeRuns: bulk_changes.start,
            requests.WaitSelection: bulk_changes.wait,
            requests.RetryRun: changes.retry,
            requests.Reschedule: changes.reschedule,
            requests.SetPaused: pauses.change,
            requests.ListPauses: pauses.describe,
            requests.ListJobs: jobs.describe,
            requests.GetParameters: jobs.parameters,
            requests.FindJobs: partial(job_details.find, catalog, jobs),
            requests.GetJobDetails: partial(job_details.describe, context, catalog),
            requests.GetTimezone: lambda _: job_details.timezone(context),
            requests.AddJob: jobs.add,
            requests.RemoveJob: jobs.remove,
            requests.SetEnabled: jobs.set_enabled,
            requests.WaitJob: jobs.wait,
            requests.Trigger: jobs.trigger,
            requests.ScheduleGroup: jobs.schedule_group,
            requests.Why: Why(context, catalog, registry, jobs, waiters, dispatcher.starts).explain,
            requests.ListSpans: ended_runs,
            requests.GetSpans: partial(spans.timeline, context, registry),
            requests.ListFailures: partial(failures.groups, context, charts),
            requests.GetChart: charts.chart,
            requests.GetHoldups: HoldupReports(context, catalog, dispatcher.starts).describe,
            requests.GetNearNames: partial(near_names.find, context, catalog),
            requests.GetTree: partial(tree.describe, context),
            requests.GetServiceOutput: partial(services.output, context),
            requests.RestartService: partial(services.restart, context),
            requests.GetStatus: lambda _: status.full_status(context, catalog, registry, pruning, pauses),
            requests.GetStats: lambda asked: status.stats(
                context, catalog, completion.metrics, pauses, asked.brief
            ),
        },
        {
            requests.Submit: submits.submit,
            requests.SaveStep: steps.save,
            requests.CheckWait: steps.check_waits,
            requests.GetRun: reads.get,
            requests.WaitRun: reads.get,
            requests.Cancel: changes.cancel,
        },
    )
