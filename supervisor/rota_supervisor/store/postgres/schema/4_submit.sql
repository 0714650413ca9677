-- What a client needs to check a call and fill in its key: `rota_protocol.jobs.submit_checks.StoredSignature`.
alter table jobs add column signature bytea;

-- What a submit says of its runs, beside their arguments, keys and limits. Durations are in seconds.
create type submit_options as (
    job text, due float8, priority integer, unique_name text, replaces boolean, options text, expires float8,
    max_delay float8, unique_for float8
);

-- A `replace` waits here for its transaction's commit. Until then the caller locks nothing that a node would wait for.
create unlogged table replacements(
    run bigint not null, payload bytea not null, key text, limit_gate text, submit submit_options not null
);

-- As `transitions.replace`.
create function apply_replacement() returns trigger
language plpgsql security definer set search_path from current set enable_seqscan = off set jit = off as $$
#variable_conflict use_variable
declare
    submit submit_options := new.submit;
    waiting record;
begin
    delete from replacements where ctid = new.ctid;
    select runs.job, state, key, limit_gate, priority, created + submit.max_delay as latest into waiting
    from runs where id = new.run and ended is null for no key update;
    if not found then
        return null;
    end if;
    submit.due := least(submit.due, waiting.latest);
    update runs set payload = new.payload, key = new.key, limit_gate = new.limit_gate, options = submit.options,
                    due = submit.due, priority = submit.priority, expires = submit.due + submit.expires
    where id = new.run;
    if waiting.latest <= extract(epoch from clock_timestamp()) and (waiting.key, waiting.limit_gate, waiting.priority)
       is not distinct from (new.key, new.limit_gate, submit.priority) then
        return null;
    end if;
    with released as (delete from gate_holders where gate = 'key:' || waiting.key and run = new.run returning gate)
    insert into wakeups select 0, gate from released
    union all select 0, waiting.limit_gate where waiting.state <> 'scheduled' and waiting.limit_gate is not null;
    if found then
        perform pg_notify(current_schema(), 'wakeups');
    end if;
    if waiting.state <> 'scheduled' then
        update runs set state = 'scheduled', waits_for = null, gate = null where id = new.run;
        insert into counts values (pg_backend_pid(), waiting.job, waiting.state, -1, 0),
                                  (pg_backend_pid(), waiting.job, 'scheduled', 1, 0)
        on conflict (job, state, writer) do update set runs = counts.runs + excluded.runs;
    end if;
    return null;
end $$;
create constraint trigger at_commit after insert on replacements deferrable initially deferred
for each row execute function apply_replacement();

-- Every submit that no node makes ends here. A run with a key is stored as a timer, even if it is due, so the
-- caller's open transaction holds no key. With a `refusal`, nothing was stored.
drop function store_run;
create function store_runs(
    submit submit_options, terms jsonb, payloads bytea[], keys text[], limit_gates text[],
    out ids bigint[], out existed boolean, out refusal text
) language plpgsql set search_path from current as $$
declare
    now float8 := extract(epoch from clock_timestamp());
    twin record;
    first_line bigint;
begin
    submit.due := least(coalesce(submit.due, now), now + submit.max_delay);
    submit.priority := coalesce(submit.priority, (terms ->> 'priority')::integer);
    submit.expires := coalesce(submit.expires, (terms ->> 'expires')::float8);
    existed := false;
    if submit.unique_name is not null then
        perform lock_name(submit.unique_name);
        -- The lock keeps the twin from starting until the caller's other changes can be seen.
        select id, job into twin from runs
        where unique_name = submit.unique_name and attempts = 0 and ended is null for key share;
        if not found then
            select run as id, job into twin from reserved_names
            where name = submit.unique_name and (until > now or (select ended is null from runs where id = run));
        elsif submit.replaces and twin.job = submit.job then
            insert into replacements values (twin.id, payloads[1], keys[1], limit_gates[1], submit);
        end if;
        if twin.id is not null then
            ids := array[twin.id];
            existed := true;
            if twin.job <> submit.job then
                refusal := format(
                    'the name %L is taken by run %s of another job, %s', submit.unique_name, twin.id, twin.job);
            end if;
            return;
        end if;
    end if;
    -- After a restore or a failover, a client may come before any node.
    perform skip_forgotten_ids();
    ids := array (select nextval('run_ids') from generate_series(1, cardinality(payloads)));
    first_line := nextval('lines');
    with stored as (
        insert into runs(id, line, job, state, waits_for, gate, key, limit_gate, unique_name, priority, created, due,
                         expires, payload, options)
        select id, first_line + place, submit.job, state, case when state = 'blocked' then 'limit' end,
               case when state = 'blocked' then limit_gate end, key, limit_gate, submit.unique_name, submit.priority,
               now, submit.due, submit.due + submit.expires, payload, submit.options
        from unnest(ids, keys, limit_gates, payloads) with ordinality as own(id, key, limit_gate, payload, place),
             lateral (select case when key is not null or submit.due > now then 'scheduled'
                                  when limit_gate is not null then 'blocked' else 'ready' end as state) new
        returning state, gate),
    woken as (insert into wakeups select 0, gate from stored where gate is not null group by gate)
    insert into counts select -ids[1], submit.job, state, count(*), 0 from stored group by state;
    if submit.unique_for is not null then
        insert into reserved_names values (submit.unique_name, ids[1], submit.job, now + submit.unique_for)
        on conflict (name) do update set run = excluded.run, job = excluded.job, until = excluded.until;
    end if;
end $$;

-- The submit of a Python client, which has checked its calls against the job's signature. Drivers differ least over
-- bytes, so `request` is JSON as bytes, and `payloads` are joined. Why nothing was stored is answered in JSON, and
-- not raised, as that would abort the caller's transaction.
create function submit_calls(request bytea, payloads bytea) returns bytea
language plpgsql security definer set search_path from current
-- The caller's session keeps its plans, and may have made them when `runs` was empty.
set enable_seqscan = off set jit = off as $$
declare
    given record;
    known record;
    receipt record;
    stored record;
    answer bytea;
begin
    select * into given from json_to_record(convert_from(request, 'UTF8')::json) as fields(
        job text, digest bytea, ends integer[], keys text[], limit_gates text[], delay float8, at float8,
        priority integer, unique_name text, replaces boolean, options text, expires float8, max_delay float8,
        unique_for float8, channel bytea, seq bigint);
    if given.channel is not null then
        -- The lock waits out an earlier copy of the request, whose connection the client has given up.
        perform lock_name('channel ' || encode(given.channel, 'hex'));
        select * into receipt from receipts where channel = given.channel and seq >= given.seq;
        if found then
            return case when receipt.seq = given.seq then receipt.answer
                        else '{"refusal": "a later request of this channel has been carried out"}' end;
        end if;
    end if;
    select terms, signature into known from jobs where name = given.job;
    if known.signature is null then
        return convert_to(json_build_object('jobs', array (
            select name from jobs where signature is not null order by name limit 2000))::text, 'UTF8');
    elsif given.digest is distinct from sha256(known.signature) then
        return convert_to(json_build_object('signature', encode(known.signature, 'hex'))::text, 'UTF8');
    end if;
    select * into stored from store_runs(
        (given.job, coalesce(given.at, extract(epoch from clock_timestamp())::float8 + given.delay), given.priority,
         given.unique_name, given.replaces, given.options, given.expires, given.max_delay, given.unique_for),
        known.terms,
        array (select substring(payloads from start + 1 for stop - start)
               from (select stop, lag(stop, 1, 0) over () as start from unnest(given.ends) stop) slices),
        given.keys, given.limit_gates);
    if stored.refusal is not null then
        return convert_to(json_build_object('refusal', stored.refusal)::text, 'UTF8');
    end if;
    -- `requests.Submitted` in msgpack, as a node keeps it in a receipt, so that either can answer a resent submit.
    answer := '\x82a765786973746564'::bytea || case when stored.existed then '\xc3'::bytea else '\xc2' end
              || '\xa3696473dd'::bytea || int4send(cardinality(stored.ids))
              || coalesce((select string_agg('\xcf'::bytea || int8send(id), '') from unnest(stored.ids) id), '');
    if given.channel is null then
        -- A client with a channel has a transaction of its own, and notifies after it so that commits can overlap.
        perform pg_notify(current_schema(), 'work');
    else
        insert into receipts values (given.channel, given.seq, extract(epoch from clock_timestamp()), answer)
        on conflict (channel) do update set seq = excluded.seq, at = excluded.at, answer = excluded.answer;
        if current_setting('synchronous_commit') = 'off' then
            perform set_config('synchronous_commit', 'on', true);
        end if;
    end if;
    return answer;
end $$;

-- `what` is key or limit. A name in its template may go on into its argument, as in `invoice.customer_id`.
create function fill_template(job text, what text, terms jsonb, given jsonb) returns text
language plpgsql immutable set search_path from current as $$
declare
    part record;
    value jsonb;
    key text;
begin
    -- The template's parts are text and names in turn.
    for part in select * from jsonb_array_elements_text(terms -> what) with ordinality as parts(text, place) loop
        value := case when part.place % 2 = 1 then to_jsonb(part.text)
                      when given ? split_part(part.text, '.', 1) then given #> string_to_array(part.text, '.')
                      else given -> part.text end;
        if value is null then
            raise invalid_parameter_value using message = format(
                '%s needs argument %L for its %s', job, part.text, what);
        end if;
        -- A member of a union may come wrapped, with the name of its type.
        key := concat(key, key_text(case when value ?& array['$type', '$value'] and jsonb_typeof(value) = 'object'
                                         then value -> '$value' else value end));
    end loop;
    return key;
end $$;

-- Behind `submit`. The run is called with `payload`, which `args` and `kwargs` describe.
create or replace function submit_encoded(
    job text, payload bytea, args jsonb, kwargs jsonb, key text, due timestamptz, unique_name text, priority integer,
    options text default null, out id bigint, out existed boolean
) language plpgsql security definer set search_path from current set enable_seqscan = off set jit = off as $$
#variable_conflict use_variable
declare
    terms jsonb := (select jobs.terms from jobs where jobs.name = job);
    given jsonb;
    limit_gate text;
    refusal text;
begin
    if terms is null then
        raise invalid_parameter_value using message = format('unknown job %L', left(job, 200));
    end if;
    given := bind_call(job, terms, args, kwargs);
    options := coalesce(options::json, json_strip_nulls(json_build_object('key', key, 'secret', terms -> 'secret')));
    key := coalesce(key, fill_template(job, 'key', terms, given));
    limit_gate := fill_template(job, 'limit', terms, given);
    refusal := case
        when octet_length(payload) > 16 * 1024 * 1024 + 1024 then 'the arguments are over the limit of 16 MB'
        when jsonb_path_exists(jsonb_build_array(args, kwargs),
                               'strict $.**{102} ? (@.type() == "array" || @.type() == "object")')
        then 'the arguments are nested more than 100 deep'
        -- jsonb writes 1e20 as an integer too, and no value of Rota's can hold one so large.
        when jsonb_path_exists(jsonb_build_array(args, kwargs),
                               'strict $.** ? (@ > 18446744073709551615 || @ < -9223372036854775808)')
        then 'a number in the arguments is beyond 64 bits; pass it as a string'
        when due not between '0001-01-03 00:00+00' and '9999-12-30 00:00+00'
        then 'due must lie between the years 1 and 9999'
        when length(limit_gate) > 500 then 'a limit with its value must be 1 to 500 characters'
        when priority = -2147483648 then 'priority must be at least -2147483647'
        when length(key) not between 1 and 500 or length(unique_name) not between 1 and 500
        then 'a key or unique_name must be 1 to 500 characters' end;
    if refusal is null then
        select stored.ids[1], stored.existed, stored.refusal into id, existed, refusal from store_runs(
            (job, extract(epoch from due)::float8, priority, unique_name, false, options, null, null, null), terms,
            array[payload], array[key], array[limit_gate]) stored;
    end if;
    if refusal is not null then
        raise invalid_parameter_value using message = refusal;
    end if;
    perform pg_notify(current_schema(), 'work');
end $$;
