-- A tenant's events are numbered from 1 with no hole. The number is drawn under the lock on the
-- tenant's row, which lasts until the commit, so they become visible in that order too.
ALTER TABLE tenants
    ADD last_event bigint NOT NULL DEFAULT 0,
    -- Until then somebody may be waiting for its events.
    ADD awaited_until timestamptz NOT NULL DEFAULT '-infinity';

CREATE TYPE event_kind AS ENUM ('state_changed', 'deleted', 'snapshot_taken', 'save_failed');

CREATE TABLE events (
    tenant_uid uuid NOT NULL REFERENCES tenants (uid) ON DELETE CASCADE,
    number bigint NOT NULL,
    time timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind event_kind NOT NULL,
    sandbox_uid uuid NOT NULL,
    sandbox_id text NOT NULL,
    state sandbox_state NOT NULL,
    -- A berth.scheduler.v1.Ending.
    ending bytea,
    snapshot_id text,
    message text NOT NULL,
    PRIMARY KEY (tenant_uid, number)
);

CREATE INDEX ON events (time);

CREATE FUNCTION record_event(
    sandbox sandboxes, kind event_kind, ending bytea, snapshot_id text, message text
) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    tenant tenants;
BEGIN
    UPDATE tenants SET last_event = last_event + 1 WHERE uid = sandbox.tenant_uid
        RETURNING * INTO tenant;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    INSERT INTO events (tenant_uid, number, kind, sandbox_uid, sandbox_id, state, ending,
            snapshot_id, message)
        VALUES (tenant.uid, tenant.last_event, kind, sandbox.uid, sandbox.id, sandbox.state, ending,
            snapshot_id, message);
    IF tenant.awaited_until > now() THEN
        PERFORM pg_notify(current_schema, tenant.uid::text),
            pg_notify(current_schema, sandbox.uid::text);
    END IF;
END $$;

CREATE FUNCTION record_change() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        PERFORM record_event(OLD, 'deleted', NULL, NULL, '');
    ELSE
        PERFORM record_event(NEW, 'state_changed', nullif(NEW.last_ending, OLD.last_ending), NULL,
            CASE WHEN NEW.plan @> '{"pause": {"idle": true}}' THEN 'it is idle' ELSE '' END);
    END IF;
    RETURN NULL;
END $$;

-- Deferred, so that a tenant's row is locked only while committing, and by a transaction that will
-- wait for no sandbox's row any more.
CREATE CONSTRAINT TRIGGER record_existence AFTER INSERT OR DELETE ON sandboxes
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION record_change();
CREATE CONSTRAINT TRIGGER record_state AFTER UPDATE ON sandboxes
    INITIALLY DEFERRED FOR EACH ROW
    WHEN (OLD.state <> NEW.state OR OLD.last_ending IS DISTINCT FROM NEW.last_ending)
    EXECUTE FUNCTION record_change();

-- Two statements that each change several tenants' sandboxes would deadlock if they locked those
-- tenants in the order of their rows. Such a statement must be the last of its transaction.
CREATE FUNCTION lock_tenants_in_order() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF (SELECT count(DISTINCT tenant_uid) FROM changed) > 1 THEN
        PERFORM FROM tenants WHERE uid IN (SELECT tenant_uid FROM changed)
            ORDER BY uid FOR NO KEY UPDATE;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER lock_tenants_in_order AFTER UPDATE ON sandboxes REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION lock_tenants_in_order();

CREATE INDEX sandboxes_due_for_snapshot ON sandboxes (snapshot_time)
    WHERE snapshot_time IS NOT NULL AND state IN ('running', 'paused');
