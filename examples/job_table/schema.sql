create table job(
    id serial primary key,
    schedule_time bigint not null,
    start_time bigint,
    end_time bigint,
    name text not null,
    user_id int,
    status text not null default 'queued',
    error_message text
);
