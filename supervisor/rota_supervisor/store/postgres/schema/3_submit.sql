alter table runs alter options set default '{}';

-- `options` is the JSON of the submit's options that have no column. Without it, the key is the only such option.
drop function submit_encoded;
create function submit_encoded(
    job text, payload bytea, args jsonb, kwargs jsonb, key text, due timestamptz, unique_name text, priority integer,
    options text default null, out id bigint, out existed boolean
) language plpgsql security definer set search_path from current set enable_seqscan = off as $$
#variable_conflict use_variable
begin
    options := coalesce(options::json, json_strip_nulls(json_build_object('key', key)));
    select * into id, existed from store_run(job, payload, args, kwargs, key, due, unique_name, priority);
    if options <> '{}' and not existed then
        update runs set options = options where runs.id = id;
    end if;
end $$;
