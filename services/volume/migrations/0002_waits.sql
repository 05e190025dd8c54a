-- Set by the first call that has to wait for the volume.
ALTER TABLE volumes ADD awaited boolean NOT NULL DEFAULT false;

CREATE TRIGGER notify_waiters AFTER UPDATE OF state OR DELETE ON volumes
    FOR EACH ROW WHEN (OLD.awaited) EXECUTE FUNCTION notify_waiters();
