"""The app of the workloads with limits. The others use an app that has none."""

import rota
from bench.harness import run_table
from bench.systems.rota_jobs import app
from bench.workloads.limits import RATE


@app.job(limit=rota.Limit("fast", rate=f"{RATE}/s"))
def paced(number: int) -> None:
    run_table.stamp(number)


@app.job(limit=rota.Limit("tenants", per="{tenant}", rate="100/s", concurrency=3))
def limited(number: int, tenant: int) -> None:
    if number < 0:
        raise rota.Throttled(after="1d")
    run_table.stamp(number)
