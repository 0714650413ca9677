-- Clients on other machines and the nodes leave their frames here for each other. Like a network, the two tables may
-- lose a frame, and its client then asks again. So they need not outlive a crash.
create unlogged table requests(
    channel bytea primary key,
    client text not null,
    is_guest boolean not null,
    -- The node that is running the run which the request names. Only that one knows its output and progress.
    node text,
    since timestamptz not null,
    expires timestamptz not null,
    frame bytea not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
create index requests_in_order on requests(since);
create unlogged table replies(client text collate "C" not null, expires timestamptz not null, frame bytea not null)
with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
create index replies_by_client on replies(client);
create index replies_by_expiry on replies(expires);

-- Leaves a client's requests, if a node is up, and takes its replies. `ended` are those of `awaited` that have ended or
-- are gone. Whoever has the rights of the schema's owner has those of a node's owner; others are guests.
create function ask(
    client text, channels bytea[], frames bytea[], run_ids bigint[], awaited bigint[],
    out has_node boolean, out answers bytea[], out ended bigint[]
) language plpgsql security definer set search_path from current set enable_seqscan = off set jit = off as $$
#variable_conflict use_variable
begin
    has_node := exists (select from nodes where status <> 'inactive' and nodes.expires > clock_timestamp());
    if has_node and cardinality(frames) > 0 then
        insert into requests
        select given.channel, client, not pg_has_role(session_user, current_user, 'member'),
               (select runs.node from runs where runs.id = given.run),
               clock_timestamp(), clock_timestamp() + interval '2 seconds', given.frame
        from unnest(channels, frames, run_ids) as given(channel, frame, run)
        on conflict on constraint requests_pkey do update
        set client = excluded.client, is_guest = excluded.is_guest, node = excluded.node, expires = excluded.expires,
            frame = excluded.frame;
        perform pg_notify(current_schema(), 'asked');
    end if;
    with taken as (delete from replies where replies.client = client returning frame)
    select array (select frame from taken) into answers;
    ended := array (
        select one from unnest(awaited) one
        where coalesce((select runs.ended is not null from runs where runs.id = one), true));
    perform set_config('synchronous_commit', 'off', true);
end $$;
-- The right to use the schema lets a role submit. It takes this right too to read or change runs.
revoke execute on function ask from public;
