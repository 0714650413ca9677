"""Django's connections in real workers, on a real PostgreSQL."""

import psycopg
import pytest

from support.nodes import TIMEOUT_S, until

KINDS = ("plain", "threaded", "async", "slots", "to_thread", "asyncio.run", "async_to_sync")


def ask(site, sql):
    with psycopg.connect(site.postgres.url(), autocommit=True) as connection:
        return connection.execute(sql).fetchone()[0]


def backend_pid(site, kind, alias="default"):
    return site.client.submit(kind, [alias]).result(TIMEOUT_S)


def test_no_run_fails_after_a_restart_of_the_database(site):
    def use_all():
        return {backend_pid(site, kind, alias) for kind in KINDS for alias in ("default", "pooled")}

    before = use_all()
    site.postgres.stop()
    try:
        for kind in KINDS:
            assert site.client.submit(kind, ["unkept"]).wait(TIMEOUT_S).error.startswith("OperationalError")
    finally:
        site.postgres.start()
    assert before.isdisjoint(use_all())


@pytest.mark.parametrize("kind", KINDS)
def test_a_connection_is_kept_only_as_conn_max_age_says(site, kind):
    assert len({backend_pid(site, kind) for _ in range(8)}) <= 4
    backend_pid(site, kind, "unkept")
    until(lambda: not ask(site, "select count(*) from pg_stat_activity where application_name = 'unkept'"))


@pytest.mark.parametrize("kind", ["threaded", "slots"])
def test_runs_that_share_a_worker_have_a_connection_each(site, kind):
    with psycopg.connect(site.postgres.url()) as holder:
        holder.execute("select pg_advisory_xact_lock(1)")
        waits = ["default", "select pg_backend_pid() from pg_advisory_xact_lock_shared(1)"]
        runs = site.client.submit_many(kind, [waits] * 3)
        until(lambda: ask(site, "select count(*) from pg_locks where not granted") == 3)
    assert len({run.result(TIMEOUT_S) for run in runs}) == 3


def test_a_transaction_that_a_job_left_open_is_rolled_back(site):
    site.client.submit("leave_a_transaction_open").result(TIMEOUT_S)
    count = "select count(*) from notes_note where text = 'never committed'"
    assert site.client.submit("plain", ["default", count]).result(TIMEOUT_S) == 0


def test_stopping_a_job_ends_its_query_and_spares_its_worker(site):
    sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
    backend_pid(site, "async")
    site.client.submit("collect").result(TIMEOUT_S)  # ends the thread of an `async_to_sync` that raised
    run = site.client.submit("plain", ["pooled", "select pg_sleep(100)"])
    until(lambda: ask(site, sleeping))
    run.cancel()
    stopped = run.wait(TIMEOUT_S)
    until(lambda: not ask(site, sleeping))
    after = site.client.submit("plain", ["pooled"]).wait(TIMEOUT_S)
    assert (stopped.state, after.state, after.worker) == ("cancelled", "succeeded", stopped.worker)


def test_a_stopped_async_run_keeps_its_key_until_its_query_has_ended(site):
    with psycopg.connect(site.postgres.url()) as holder:
        holder.execute("select pg_advisory_xact_lock(2)")
        run = site.client.submit("slots", ["default", "select pg_advisory_xact_lock(2)::text"], key="k")
        until(lambda: ask(site, "select count(*) from pg_locks where not granted"))
        run.cancel()
        follower = site.client.submit("echo", key="k")
        until(lambda: "the await is over" in run.output())
        site.client.submit("echo").result(TIMEOUT_S)
        assert follower.info().state == "blocked"
    assert (run.wait(TIMEOUT_S).state, follower.wait(TIMEOUT_S).state) == ("cancelled", "succeeded")


def test_a_next_delay_function_has_its_connection_tidied_too(site):
    job = site.client.job("delayed")
    job.enable()
    until(lambda: job.next_due)
    until(lambda: not ask(site, "select count(*) from pg_stat_activity where application_name = 'unkept'"))
