-- Whether the submit named the key, which a new template then leaves alone. Null where that was not noted.
alter table runs add column has_own_key boolean;

alter function submit_encoded rename to store_run;
create function submit_encoded(
    job text, payload bytea, args jsonb, kwargs jsonb, key text, due timestamptz, unique_name text, priority integer,
    out id bigint, out existed boolean
) language plpgsql security definer set search_path from current set enable_seqscan = off as $$
#variable_conflict use_variable
begin
    select * into id, existed from store_run(job, payload, args, kwargs, key, due, unique_name, priority);
    if key is not null and not existed then
        update runs set has_own_key = true where runs.id = id;
    end if;
end $$;

-- Changes when the store is restored from a dump, recovered to an earlier time, or failed over. A server that does
-- not tell its identity or timeline is known by the table alone.
create function current_origin() returns text language plpgsql set search_path from current as $$
begin
    return concat_ws(' ', 'runs'::regclass::oid, (select system_identifier from pg_control_system()),
                     left(pg_walfile_name(pg_current_wal_lsn()), 8));
exception when insufficient_privilege or feature_not_supported or object_not_in_prerequisite_state then
    return 'runs'::regclass::oid;
end $$;

alter table meta add column origin text;
update meta set origin = current_origin();

-- Such a store may have forgotten ids that were handed out. No store hands out more than one a microsecond.
create function skip_forgotten_ids() returns void language plpgsql set search_path from current as $$
begin
    update meta set origin = current_origin() where origin <> current_origin();
    if found then
        perform setval('run_ids', greatest(last_value, extract(epoch from clock_timestamp()) * 1e6)::bigint) from run_ids;
    end if;
end $$;
