"""All the dashboard's routes."""

from __future__ import annotations

from fastapi import APIRouter

from rota_supervisor.gateways.web.dashboard.actions import jobs as job_actions
from rota_supervisor.gateways.web.dashboard.actions import pauses as pause_actions
from rota_supervisor.gateways.web.dashboard.actions import runs as run_actions
from rota_supervisor.gateways.web.dashboard.actions import selections as selection_actions
from rota_supervisor.gateways.web.dashboard.actions import services as service_actions
from rota_supervisor.gateways.web.dashboard.links import ACTIONS, PAGES
from rota_supervisor.gateways.web.dashboard.pages import (
    failures,
    find,
    jobs,
    overview,
    run,
    runs,
    services,
    timeline,
    waiting,
)

router = APIRouter(include_in_schema=False)
router.include_router(overview.router)
for page in (failures, waiting, runs, run, find, jobs, timeline, services):
    router.include_router(page.router, prefix=PAGES)
for actions in (run_actions, selection_actions, job_actions, pause_actions, service_actions):
    router.include_router(actions.router, prefix=ACTIONS)
