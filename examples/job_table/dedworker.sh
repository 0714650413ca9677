#!/bin/sh
# Stands in for a real program: does a job and exits. The job `sync` first queues its own next turn.
# psql finds the database through PGHOST, PGPORT, PGUSER and the rest.
set -eu

userid=
while [ $# -gt 0 ]; do
    case $1 in
        --job) job=$2 ;;
        --jobid) jobid=$2 ;;
        --userid) userid=$2 ;;
    esac
    shift 2
done

echo "row $jobid: $job for ${userid:-nobody}"
sleep 0.3
case $job in
    broken)
        echo "the mailbox refused our password" >&2
        exit 3
        ;;
    sync)
        psql -qX -v ON_ERROR_STOP=1 -v job="$job" -v userid="$userid" -v gap_ms="${TURN_MS:-3600000}" >/dev/null <<'SQL'
with next as (
    insert into job(schedule_time, name, user_id)
    values (extract(epoch from clock_timestamp()) * 1000 + :gap_ms, :'job', nullif(:'userid', '')::int)
    returning id, name, user_id
)
select pg_notify('newJob', json_build_object('jobid', id, 'job', name, 'userid', user_id)::text) from next;
SQL
        ;;
esac
