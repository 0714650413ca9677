-- What a client needs to check a call and fill in its key: `rota_protocol.jobs.submit_checks.StoredSignature`.
alter table jobs add column signature bytea;

-- A `replace` waits here for its transaction's commit. Until then the caller locks nothing that a node would wait for.
create unlogged table replacements(
    run bigint not null, payload bytea not null, key text, options text not null, due float8 not null,
    priority integer not null
);

-- As `transitions.replace`.
create function apply_replacement() returns trigger
language plpgsql security definer set search_path from current set enable_seqscan = off set jit = off as $$
declare
    waiting record;
begin
    select job, state, key into waiting from runs where id = new.run and ended is null for no key update;
    if found then
        update runs set state = 'scheduled', waits_for = null, gate = null, payload = new.payload, key = new.key,
                        options = new.options, due = new.due, priority = new.priority
        where id = new.run;
        delete from gate_holders where gate = 'key:' || waiting.key and place in (0, new.run) and run = new.run;
        if found then
            -- A node opens a gate whose next start has come, and so lets in the next run of the key.
            insert into gates values ('key:' || waiting.key, 1, 0)
            on conflict (name) do update set next_start = coalesce(gates.next_start, 0);
        end if;
        if waiting.state <> 'scheduled' then
            insert into counts values (pg_backend_pid(), waiting.job, waiting.state, -1, 0),
                                      (pg_backend_pid(), waiting.job, 'scheduled', 1, 0)
            on conflict (job, state, writer) do update set runs = counts.runs + excluded.runs;
        end if;
    end if;
    delete from replacements where ctid = new.ctid;
    return null;
end $$;
create constraint trigger at_commit after insert on replacements deferrable initially deferred
for each row execute function apply_replacement();

-- Every submit that no node makes ends here. A run with a key is stored as a timer, even if it is due, so the
-- caller's open transaction holds no key. With a `refusal`, nothing was stored.
drop function store_run;
create function store_runs(
    job text, payloads bytea[], keys text[], due float8, priority integer, unique_name text, replaces boolean,
    options text, out ids bigint[], out existed boolean, out refusal text
) language plpgsql set search_path from current as $$
#variable_conflict use_variable
declare
    now float8 := extract(epoch from clock_timestamp());
    twin record;
    first_line bigint;
begin
    due := coalesce(due, now);
    existed := false;
    if unique_name is not null then
        perform lock_name(unique_name);
        -- The lock keeps the twin from starting until the caller's other changes can be seen.
        select runs.id, runs.job into twin from runs
        where runs.unique_name = unique_name and runs.attempts = 0 and runs.ended is null for key share;
        if found then
            ids := array[twin.id];
            existed := true;
            if twin.job <> job then
                refusal := format('the name %L is taken by run %s of another job, %s', unique_name, twin.id, twin.job);
            elsif replaces then
                insert into replacements values (twin.id, payloads[1], keys[1], options, due, priority);
            end if;
            return;
        end if;
    end if;
    -- After a restore or a failover, a client may come before any node.
    perform skip_forgotten_ids();
    ids := array (select nextval('run_ids') from generate_series(1, cardinality(payloads)));
    first_line := nextval('lines');
    with stored as (
        insert into runs(id, line, job, state, key, unique_name, priority, created, due, payload, options)
        select own.id, first_line + own.place, job,
               case when own.key is null and due <= now then 'ready' else 'scheduled' end,
               own.key, unique_name, priority, now, due, own.payload, options
        from unnest(ids, keys, payloads) with ordinality as own(id, key, payload, place)
        returning runs.state)
    insert into counts select -ids[1], job, stored.state, count(*), 0 from stored group by stored.state;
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
        job text, digest bytea, ends integer[], keys text[], delay float8, at float8, priority integer,
        unique_name text, replaces boolean, options text, channel bytea, seq bigint);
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
        given.job,
        array (select substring(payloads from start + 1 for stop - start)
               from (select stop, lag(stop, 1, 0) over () as start from unnest(given.ends) stop) slices),
        given.keys, coalesce(given.at, extract(epoch from clock_timestamp())::float8 + given.delay),
        coalesce(given.priority, (known.terms -> 'priority')::integer), given.unique_name, given.replaces,
        given.options);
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

-- A name in a key template may go on into its argument, as in `invoice.customer_id`.
create function fill_key(job text, terms jsonb, given jsonb) returns text
language plpgsql immutable set search_path from current as $$
declare
    part record;
    value jsonb;
    key text;
begin
    -- The template's parts are text and names in turn.
    for part in select * from jsonb_array_elements_text(terms -> 'key') with ordinality as parts(text, place) loop
        value := case when part.place % 2 = 1 then to_jsonb(part.text)
                      when given ? split_part(part.text, '.', 1) then given #> string_to_array(part.text, '.')
                      else given -> part.text end;
        if value is null then
            raise invalid_parameter_value using message = format('%s needs argument %L for its key', job, part.text);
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
    refusal text;
begin
    if terms is null then
        raise invalid_parameter_value using message = format('unknown job %L', left(job, 200));
    end if;
    given := bind_call(job, terms, args, kwargs);
    options := coalesce(options::json, json_strip_nulls(json_build_object('key', key, 'secret', terms -> 'secret')));
    key := coalesce(key, fill_key(job, terms, given));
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
        when priority = -2147483648 then 'priority must be at least -2147483647'
        when length(key) not between 1 and 500 or length(unique_name) not between 1 and 500
        then 'a key or unique_name must be 1 to 500 characters' end;
    if refusal is null then
        select stored.ids[1], stored.existed, stored.refusal into id, existed, refusal from store_runs(
            job, array[payload], array[key], extract(epoch from due)::float8,
            coalesce(priority, (terms -> 'priority')::integer), unique_name, false, options) stored;
    end if;
    if refusal is not null then
        raise invalid_parameter_value using message = refusal;
    end if;
    perform pg_notify(current_schema(), 'work');
end $$;
