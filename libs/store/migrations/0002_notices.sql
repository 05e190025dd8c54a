-- A trigger that wakes whoever waits for a row. Each service listens on its schema's name.
CREATE FUNCTION notify_waiters() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(TG_TABLE_SCHEMA, OLD.uid::text);
    RETURN NULL;
END $$;
