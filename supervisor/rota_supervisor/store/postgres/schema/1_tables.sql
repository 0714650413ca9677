create table meta(
    version integer not null,
    -- The lowest schema version whose code can still use the store.
    oldest_reader integer not null,
    -- Rises with every change to the jobs, or to the nodes that have them.
    catalog bigint not null
);
insert into meta values (0, 0, 0);

create sequence run_ids;
-- Each value stands for a block of places in line, enough for the largest submit.
create sequence lines increment 262144;

create table runs(
    id bigint primary key,
    line bigint not null default 0,
    created float8 not null,
    due float8 not null,
    started float8,
    ended float8,
    size bigint not null default 0,
    occurrence bigint,
    parent bigint,
    seq bigint,
    priority integer not null,
    attempts integer not null default 0,
    failures integer not null default 0,
    losses integer not null default 0,
    hold smallint not null default 0,
    holding boolean not null default false,
    cancelling boolean not null default false,
    job text collate "C" not null,
    state text collate "C" not null,
    key text collate "C",
    unique_name text collate "C",
    -- Set only while it is running. With `worker` and `seq` it is the token of the claim.
    node text,
    worker text,
    error bytea,
    payload bytea not null,
    result bytea
) with (autovacuum_vacuum_scale_factor = 0.02);
-- While the table is small any index looks as good as another, and a plan is kept as it grows. So these two are
-- spelled in a way that only the statements meant for them match.
create index runs_by_state on runs(state, job, (-id));
create index runs_by_key on runs(key, (-id)) where key <> '';
create index runs_due on runs(due, id) where state = 'scheduled';
create index runs_ready on runs(job, (-priority), line) where state = 'ready';
create index runs_blocked on runs(key, line) where state = 'blocked' and hold = 0;
create unique index runs_holding on runs(key) where holding;
-- Each poll asks whether a job that no node has holds any key.
create index runs_ready_holding on runs(job, line) where state = 'ready' and holding;
create index runs_named on runs(unique_name) where unique_name is not null and ended is null;
create index runs_ended on runs((state = 'failed'), ended) where ended is not null;

create table attempts(
    run bigint not null,
    position bigint generated always as identity,
    number integer not null,
    started float8 not null,
    ended float8 not null,
    error bytea not null,
    primary key (run, position)
);
create table outputs(run bigint primary key, total bigint not null, data bytea not null);

-- A count is the sum of its rows. Each server process writes only its own, so none waits for another.
create table counts(
    writer bigint not null,
    job text collate "C" not null,
    state text collate "C" not null,
    runs bigint not null,
    bytes bigint not null,
    primary key (job, state, writer)
) with (fillfactor = 50);

-- `terms` is what submit() needs of the spec: parameters, key template and priority.
create table jobs(name text collate "C" primary key, present boolean not null, added bytea, spec bytea, terms jsonb);
create table job_states(name text collate "C" primary key, next_due float8, state bytea);
create index jobs_due on job_states(next_due) where next_due is not null;

create table receipts(channel bytea primary key, seq bigint not null, at float8 not null, answer bytea not null)
    with (fillfactor = 70);

create table nodes(
    id text primary key,
    name text not null,
    pid integer not null,
    timezone text not null,
    status text not null,
    lease interval not null,
    expires timestamptz not null,
    -- Set by the node that took over its runs.
    gone boolean not null default false
);
-- `since` is when any node first had this very spec. Among the nodes that are not gone, the latest wins.
create table declarations(
    job text collate "C" not null,
    node text not null references nodes on delete cascade,
    since timestamptz not null,
    spec bytea not null,
    primary key (job, node)
);

-- Always empty. Inserting a name and deleting it again makes any other insert of it wait for our transaction,
-- and unlike an advisory lock takes no slot in the server's lock table.
create table name_locks(name text collate "C" primary key);

create function lock_name(wanted text) returns void language sql set search_path from current as $$
    insert into name_locks values (wanted);
    delete from name_locks where name = wanted;
$$;

create function try_lock_name(wanted text) returns boolean
language plpgsql set search_path from current set lock_timeout = '5ms' as $$
begin
    perform lock_name(wanted);
    return true;
exception when lock_not_available then
    return false;
end $$;
