alter table runs add column parent bigint, add column steps bigint not null default 0,
    add column resumes boolean not null default false;
create index runs_by_parent on runs(parent, (case when ended is null then 1 else 0 end), (-id))
where parent is not null;
drop index runs_ended;
create index runs_ended on runs((case when parent is not null then 2 when state = 'failed' then 1 else 0 end), ended)
where ended is not null;

create table steps(
    run bigint not null, name text collate "C" not null, number bigint not null, position bigint not null,
    kind text not null, started float8 not null, ended float8, until float8, is_awaited boolean not null,
    messages text, message text, first_child bigint not null, last_child bigint not null,
    children bigint not null, failed text, steps_at_end bigint, result bytea,
    primary key (run, name, number)
);
create index steps_open on steps(run) where ended is null;

create table messages(
    id bigint generated always as identity, run bigint not null, name text collate "C" not null,
    sent float8 not null, value bytea not null,
    primary key (run, id)
);
create table cascades(run bigint primary key, action text not null, after bigint not null);
