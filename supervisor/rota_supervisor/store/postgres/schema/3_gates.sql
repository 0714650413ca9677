-- A node of an older version that was cut off during the migration must neither take a turn nor renew its lease when
-- it comes back. It reads `catalog` at the start of each turn, and gives no `schema_version`.
alter table meta rename catalog to catalog_version;
alter table nodes add column schema_version integer not null default 2;
alter table nodes alter schema_version drop default;

-- Only a gate that differs from a key's defaults has a row.
create table gates(name text collate "C" primary key, capacity integer not null, next_start float8);
create index gates_due on gates(next_start) where next_start is not null;
-- `place` is 0 at a gate of capacity one, so that the database refuses a second holder. Elsewhere it is `run`.
create table gate_holders(
    gate text collate "C" not null,
    place bigint not null,
    run bigint not null,
    primary key (gate, place)
) with (autovacuum_vacuum_scale_factor = 0.02);
insert into gate_holders select 'key:' || key, 0, id from runs where holding and key is not null;

drop index runs_blocked, runs_holding, runs_ready_holding;
alter table runs rename parent to failed_run;
alter table runs rename hold to waits_for;
alter table runs rename holding to gate;
alter table runs rename has_own_key to options;
-- Changing the types rewrites the table once, where an update would leave a dead copy of each row and index entry.
alter table runs
    alter waits_for drop default, alter waits_for drop not null, alter gate drop default, alter gate drop not null,
    alter waits_for type text collate "C" using case when state = 'blocked' then
        case waits_for when 0 then 'gate' when 1 then 'job' when 2 then 'earlier_occurrence'
                       when 3 then 'run_under_old_key' end end,
    alter gate type text collate "C" using case when state = 'blocked' and waits_for = 0 then 'key:' || key end,
    alter options type text using case when options then json_build_object('key', key)::text
                                       when not options then '{}' end;
create index runs_at_gate on runs(gate, line) where gate is not null;
-- Each poll asks whether a job that no node has holds any key.
create index runs_ready_with_key on runs(job, id) where state = 'ready' and key is not null;
-- A keyed run may not overtake an overdue timer of its key.
create index runs_due_by_key on runs(key, due) where state = 'scheduled' and key is not null;

-- Fails a turn whose commit has been sent with it already.
create function conflict(reason text) returns boolean language plpgsql as $$
begin
    raise serialization_failure using message = reason;
end $$;
