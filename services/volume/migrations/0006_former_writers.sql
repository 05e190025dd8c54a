-- Sandboxes that were detached lately. An attach in such a name came late, and nobody would undo it.
CREATE TABLE former_writers (
    uid uuid PRIMARY KEY,
    detach_time timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON former_writers (detach_time);

-- Orders a sandbox's attaches and its detach. A volume's lock cannot: a restart of Postgres frees
-- that without telling its holder. A pair of keys never clashes with such a lock's single one.
CREATE FUNCTION lock_writer(writer uuid) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('former_writers'), hashtext(writer::text))
$$;

-- A trigger, since it reads afresh once it has the lock, and binds replicas of an earlier release.
CREATE FUNCTION refuse_former_writer() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM lock_writer(NEW.writer_uid);
    IF EXISTS (SELECT FROM former_writers WHERE uid = NEW.writer_uid) THEN
        -- This class becomes UNAVAILABLE, so the caller that was overtaken undoes nothing.
        RAISE 'sandbox "%" has been deleted', NEW.writer_id USING ERRCODE = 'serialization_failure';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER refuse_former_writer BEFORE INSERT OR UPDATE OF writer_uid ON volumes
    FOR EACH ROW WHEN (NEW.writer_uid IS NOT NULL) EXECUTE FUNCTION refuse_former_writer();
