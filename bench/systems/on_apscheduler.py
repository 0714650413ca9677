"""APScheduler at its quickest: in the submitting process, with two threads and jobs in memory, so not durable."""

from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from bench.harness import run_table
from bench.systems.base import WORKERS, System


class APScheduler(System):
    worker_count = 1  # as processes go

    def start(self) -> None:
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(WORKERS)},
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )
        self._scheduler.start()

    def submit(self, number: int) -> None:
        self.submit_at(number, datetime.now(UTC))

    def submit_at(self, number: int, due: datetime) -> None:
        self._scheduler.add_job(run_table.stamp, "date", [number], run_date=due)

    def is_settled(self) -> bool:
        return not self._scheduler.get_jobs()
