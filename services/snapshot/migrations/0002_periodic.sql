ALTER TABLE snapshots
    -- The sandbox whose schedule took it.
    ADD periodic_of uuid,
    -- What the host said of that sandbox just before.
    ADD mark text,
    -- When it is deleted for its age, unless it is then the sandbox's newest.
    ADD expire_time timestamptz,
    -- Set by the first call that has to wait for it.
    ADD awaited boolean NOT NULL DEFAULT false;

CREATE INDEX ON snapshots (periodic_of, create_time)
    WHERE periodic_of IS NOT NULL AND state <= 'ready';
CREATE INDEX ON snapshots (expire_time) WHERE expire_time IS NOT NULL AND state = 'ready';

CREATE TRIGGER notify_waiters AFTER UPDATE OF state ON snapshots
    FOR EACH ROW WHEN (OLD.awaited) EXECUTE FUNCTION notify_waiters();
