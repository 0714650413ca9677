alter table runs add column cause bigint, add column failed_at float8;
create index runs_by_cause on runs(cause, (case when ended is null then 1 else 0 end), (-id)) where cause is not null;
create index runs_by_failure on runs(cause, failed_at) where cause is not null;
-- Spelled so that the statements meant for `runs_named` cannot match it.
create index runs_by_name on runs(unique_name, (-id)) where unique_name <> '';
alter table attempts add column output_end bigint;
create index attempts_ended on attempts(ended);
drop index runs_ended;
create index runs_ended on runs((
    case when state = 'failed' then 1 else 0 end
    + case when state = 'cancelled' and (started is null or seq is null) then 4
           when key is null then 0 else 2 end
    + case when parent is null then 0 else 8 end), ended)
where ended is not null;

-- As in `counts`, a figure is the sum of its rows.
create table causes(
    cause bigint not null, job text collate "C" not null, failed bigint not null, retrying bigint not null,
    latest float8 not null, earliest float8 not null, writer bigint not null,
    primary key (cause, writer)
) with (fillfactor = 50);
-- SQL cannot read an error, so a scheduler gives the runs below this id their causes, a few at a time.
create table backfill(before_id bigint not null);
insert into backfill select coalesce(max(id) + 1, 0) from runs;

create table periods(
    series text collate "C" not null, step integer not null, start bigint not null, forget_at float8 not null,
    succeeded integer not null, unsuccessful integer not null, lateness_sum_s float8 not null,
    lateness_max_s float8 not null, failed integer not null, cancelled integer not null,
    duration_sum_s float8 not null, writer bigint not null,
    primary key (series, step, start, writer)
) with (fillfactor = 80);
-- The condition is always true. It keeps a plan for a chart that is made while the table is small off this index.
create index periods_by_time on periods(forget_at) where forget_at > '-infinity';
create table uptimes(name text collate "C" primary key, since float8 not null, until float8 not null)
with (fillfactor = 50);
create table workers(
    id text collate "C" primary key, pid integer not null, pool text not null, node text not null, seen float8 not null
);

-- A row asks the node that executes the run for a copy of the attempt's output so far.
create unlogged table live_outputs(
    run bigint primary key, asked_at float8 not null,
    worker text, seq bigint, total bigint, data bytea, progress float8, progress_total float8
);
alter table live_outputs alter data set storage external;
