-- A value as it goes into a key. This must agree with `codec.as_text`: 7, 7.0 and "7" are one user.
create function key_text(value jsonb, is_nested boolean default false) returns text
language plpgsql immutable set search_path from current as $$
begin
    return case jsonb_typeof(value)
        when 'array' then (
            select '[' || coalesce(string_agg(key_text(item, true), ',' order by place), '') || ']'
            from jsonb_array_elements(value) with ordinality as items(item, place))
        when 'object' then (
            select '{' || coalesce(string_agg(
                to_jsonb(name)::text || ':' || key_text(item, true), ',' order by name collate "C"), '') || '}'
            from jsonb_each(value) as items(name, item))
        when 'number' then
            regexp_replace(trim_scale(value::numeric)::text, '^(-?\d+)$',
                           case when is_nested and scale(value::numeric) > 0 then '\1.0' else '\1' end)
        when 'string' then case when is_nested then value::text else value #>> '{}' end
        else value::text
    end;
end $$;

-- Checks a call against the job's parameters as `Signature` does, and returns the arguments by name.
create function bind_call(job text, terms jsonb, args jsonb, kwargs jsonb) returns jsonb
language plpgsql immutable set search_path from current as $$
declare
    given jsonb;
    name text;
begin
    if jsonb_typeof(args) is distinct from 'array' or jsonb_typeof(kwargs) is distinct from 'object' then
        raise invalid_parameter_value using message = 'args must be a JSON array, and kwargs a JSON object';
    end if;
    if jsonb_array_length(args) > jsonb_array_length(terms -> 'positional') and not (terms -> 'any_args')::boolean then
        raise invalid_parameter_value using message = format('%s takes at most %s positional arguments, not %s',
            job, jsonb_array_length(terms -> 'positional'), jsonb_array_length(args));
    end if;
    select coalesce(jsonb_object_agg(parameter, args -> (place::integer - 1)), '{}') into given
    from jsonb_array_elements_text(terms -> 'positional') with ordinality as parameters(parameter, place)
    where place <= jsonb_array_length(args);
    for name in select jsonb_object_keys(kwargs) loop
        if terms -> 'named' ? name and given ? name then
            raise invalid_parameter_value using message = format('%s got argument %L twice', job, name);
        elsif not terms -> 'named' ? name and not (terms -> 'any_kwargs')::boolean then
            raise invalid_parameter_value using message = format('%s has no argument %L', job, left(name, 80));
        end if;
    end loop;
    given := kwargs || given;
    for name in select jsonb_array_elements_text(terms -> 'required') loop
        if not given ? name then
            raise invalid_parameter_value using message = format('%s is missing %L', job, name);
        end if;
    end loop;
    return (terms -> 'defaults') || given;
end $$;

-- Stores a `scheduled` run and nothing more, so the caller's open transaction holds no key. The run is called with
-- `payload`; `args` and `kwargs` describe it. A Python caller's values are richer than JSON's, so the two may differ.
create function submit_encoded(
    job text, payload bytea, args jsonb, kwargs jsonb, key text, due timestamptz, unique_name text, priority integer,
    out id bigint, out existed boolean
) language plpgsql security definer set search_path from current
-- The caller's session keeps its plans, and may have made them when `runs` was empty.
set enable_seqscan = off set jit = off as $$
#variable_conflict use_variable
declare
    terms jsonb := (select jobs.terms from jobs where jobs.name = job);
    now float8 := extract(epoch from clock_timestamp());
    given jsonb;
    part record;
    twin_job text;
begin
    if terms is null then
        raise invalid_parameter_value using message = format('unknown job %L', left(job, 200));
    end if;
    given := bind_call(job, terms, args, kwargs);
    if octet_length(payload) > 16 * 1024 * 1024 + 1024 then
        raise invalid_parameter_value using message = 'the arguments are over the limit of 16 MB';
    end if;
    if jsonb_path_exists(jsonb_build_array(args, kwargs), 'strict $.**{102} ? (@.type() == "array" || @.type() == "object")') then
        raise invalid_parameter_value using message = 'the arguments are nested more than 100 deep';
    end if;
    -- jsonb writes 1e20 as an integer too, and no value of Rota's can hold one so large.
    if jsonb_path_exists(jsonb_build_array(args, kwargs),
                         'strict $.** ? (@ > 18446744073709551615 || @ < -9223372036854775808)') then
        raise invalid_parameter_value using message = 'a number in the arguments is beyond 64 bits; pass it as a string';
    end if;
    if due not between '0001-01-03 00:00+00' and '9999-12-30 00:00+00' then
        raise invalid_parameter_value using message = 'due must lie between the years 1 and 9999';
    end if;
    if priority = -2147483648 then
        raise invalid_parameter_value using message = 'priority must be at least -2147483647';
    end if;
    if key is null then
        -- The template's parts are text and argument names in turn.
        for part in select * from jsonb_array_elements_text(terms -> 'key') with ordinality as parts(text, place) loop
            if part.place % 2 = 0 and not given ? part.text then
                raise invalid_parameter_value using message = format('%s needs argument %L for its key', job, part.text);
            end if;
            key := concat(key, case when part.place % 2 = 0 then key_text(given -> part.text) else part.text end);
        end loop;
    end if;
    if length(key) not between 1 and 500 or length(unique_name) not between 1 and 500 then
        raise invalid_parameter_value using message = 'a key or unique_name must be 1 to 500 characters';
    end if;

    if unique_name is not null then
        perform lock_name(unique_name);
        -- The lock keeps the twin from starting until the caller's other changes can be seen.
        select runs.id, runs.job into id, twin_job from runs
        where runs.unique_name = unique_name and runs.attempts = 0 and runs.ended is null for key share;
        if twin_job <> job then
            raise invalid_parameter_value using message = format(
                'the name %L is taken by run %s of another job, %s', unique_name, id, twin_job);
        end if;
    end if;
    existed := id is not null;
    if not existed then
        id := nextval('run_ids');
        insert into runs(id, job, state, key, unique_name, priority, created, due, payload)
        values (id, job, 'scheduled', key, unique_name, coalesce(priority, (terms -> 'priority')::integer), now,
                coalesce(extract(epoch from due), now), payload);
        insert into counts values (-id, job, 'scheduled', 1, 0);
    end if;
    perform pg_notify(current_schema(), 'work');
end $$;

create function submit(
    job text, args jsonb default '[]', kwargs jsonb default '{}', key text default null,
    due timestamptz default null, unique_name text default null, priority integer default null
) returns bigint language sql set search_path from current as $$
    select id from submit_encoded(
        job, convert_to(jsonb_build_array(args, kwargs)::text, 'UTF8'), args, kwargs, key, due, unique_name, priority)
$$;
