alter table runs add column limit_gate text collate "C", add column expires float8;
create index runs_holding_limit on runs(limit_gate) where limit_gate is not null and state in ('ready', 'running');
create index runs_expiring on runs(expires) where expires is not null and state in ('scheduled', 'blocked', 'ready');

-- The primary key makes the database refuse a second holder of a key.
alter table gate_holders drop column place, add primary key (gate);

-- A reminder to look at a gate. Anyone may leave one without a lock, and several may name one gate.
create table wakeups(at float8 not null, gate text collate "C" not null)
with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
create index wakeups_due on wakeups(at);

-- A limit's gate has a row while runs wait there, or its last starts still count. No version has used the old.
drop table gates;
create table gates(name text collate "C" primary key, state bytea not null, forget_at float8)
with (autovacuum_vacuum_scale_factor = 0.02);
create index gates_by_time on gates(forget_at);

create table reserved_names(
    name text collate "C" primary key, run bigint not null, job text collate "C" not null, until float8 not null
);
create index reserved_names_by_time on reserved_names(until);
