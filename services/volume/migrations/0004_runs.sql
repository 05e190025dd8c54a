ALTER TABLE volumes
    -- The volume that its source snapshot is of.
    ADD source_volume_uid uuid,
    -- The ledgers of effects that it shares. With none it has one of its own uid.
    ADD lineage_uids uuid[] NOT NULL DEFAULT '{}',
    -- How often it has gone back: to a snapshot, or to a point when its host was lost.
    ADD restores bigint NOT NULL DEFAULT 0;

-- One for each volume. It outlives the volume while a fork's log or a snapshot needs it.
CREATE TABLE logs (
    uid uuid PRIMARY KEY,
    live boolean NOT NULL DEFAULT true,
    -- Its first `base` events are those of this log.
    parent_uid uuid REFERENCES logs,
    base bigint NOT NULL DEFAULT 0,
    -- The sequence number and the hash of its last event.
    length bigint NOT NULL DEFAULT 0,
    hash bytea NOT NULL DEFAULT '',
    -- About what its own events take to store.
    bytes bigint NOT NULL DEFAULT 0,
    -- What its sessions go by, and a fork inherits.
    handoff text,
    test_command text,
    -- Set by the first call that follows it.
    awaited boolean NOT NULL DEFAULT false
);

CREATE INDEX ON logs (parent_uid);
CREATE INDEX ON logs (uid) WHERE NOT live;
CREATE TRIGGER notify_waiters AFTER UPDATE OF length, live ON logs
    FOR EACH ROW WHEN (OLD.awaited) EXECUTE FUNCTION notify_waiters();

CREATE FUNCTION keep_log() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO logs (uid) VALUES (NEW.uid) ON CONFLICT (uid) DO UPDATE SET live = true;
    ELSE
        UPDATE logs SET live = false WHERE uid = OLD.uid;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER keep_log AFTER INSERT OR DELETE ON volumes FOR EACH ROW EXECUTE FUNCTION keep_log();
INSERT INTO logs (uid) SELECT uid FROM volumes;

CREATE TABLE events (
    log_uid uuid NOT NULL REFERENCES logs ON DELETE CASCADE,
    sequence bigint NOT NULL,
    uid uuid NOT NULL,
    -- A berth.volume.v1.Event, with no sequence number or hash.
    body bytea NOT NULL,
    -- The SHA-256 of the hash before, the sequence number as eight bytes, and the body.
    hash bytea NOT NULL,
    PRIMARY KEY (log_uid, sequence),
    UNIQUE (uid, log_uid)
);

-- The snapshots that may yet be forked. Each has an event with its own uid.
CREATE TABLE marks (
    snapshot_uid uuid PRIMARY KEY,
    log_uid uuid NOT NULL REFERENCES logs
);

CREATE INDEX ON marks (log_uid);

-- Appends those of the events that the log lacks.
CREATE FUNCTION append_events(log uuid, uids uuid[], bodies bytea[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    head logs;
    next_hash bytea;
BEGIN
    SELECT * INTO head FROM logs WHERE uid = log FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR n IN 1..cardinality(uids) LOOP
        next_hash := sha256(head.hash || int8send(head.length + 1) || bodies[n]);
        INSERT INTO events VALUES (log, head.length + 1, uids[n], bodies[n], next_hash)
            ON CONFLICT (uid, log_uid) DO NOTHING;
        IF FOUND THEN
            head.length := head.length + 1;
            head.hash := next_hash;
            head.bytes := head.bytes + length(bodies[n]) + 200;
        END IF;
    END LOOP;
    UPDATE logs SET length = head.length, hash = head.hash, bytes = head.bytes WHERE uid = log;
END $$;

-- Has a new log begin with its parent's, up to the snapshot's event or else to the end. Both then
-- get `body`.
CREATE FUNCTION branch_log(child uuid, parent uuid, snapshot uuid, body bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source logs;
    mark events;
BEGIN
    SELECT * INTO source FROM logs WHERE uid = parent FOR NO KEY UPDATE;
    IF FOUND THEN
        -- The offset keeps the planner from walking the whole log.
        SELECT * INTO mark FROM (SELECT * FROM events WHERE uid = snapshot OFFSET 0) AS event
        WHERE log_uid = parent;
        UPDATE logs SET parent_uid = parent, base = coalesce(mark.sequence, source.length),
            length = coalesce(mark.sequence, source.length), hash = coalesce(mark.hash, source.hash),
            handoff = source.handoff, test_command = source.test_command
        WHERE uid = child AND length = 0;
        PERFORM append_events(parent, ARRAY[child], ARRAY[body]);
    END IF;
    PERFORM append_events(child, ARRAY[child], ARRAY[body]);
END $$;

CREATE TYPE session_state AS ENUM ('briefing', 'open', 'ended');

-- Each volume's latest session.
CREATE TABLE sessions (
    volume_uid uuid PRIMARY KEY REFERENCES volumes ON DELETE CASCADE,
    uid uuid NOT NULL,
    state session_state NOT NULL,
    sandbox_id text NOT NULL,
    handoff text NOT NULL,
    begin_time timestamptz NOT NULL,
    steps integer NOT NULL,
    -- Each a berth.policy.v1.Scope: what a caller asked for, and what the sandbox itself did.
    scope bytea,
    own_scope bytea,
    -- The handoff's template is being written.
    seeding boolean NOT NULL,
    -- The gate's revision, and the latest that its host is known to have.
    revision bigint NOT NULL,
    told bigint NOT NULL DEFAULT 0
);

CREATE INDEX ON sessions (volume_uid) WHERE told < revision OR seeding;

CREATE TABLE steps (
    uid uuid PRIMARY KEY,
    volume_uid uuid NOT NULL REFERENCES volumes ON DELETE CASCADE,
    tenant_id text NOT NULL,
    sandbox_uid uuid NOT NULL,
    sandbox_id text NOT NULL,
    actor text NOT NULL,
    title text NOT NULL,
    -- The paths that the sandbox cannot see, which git must not take for deleted.
    hidden text[] NOT NULL,
    -- The volume's, when the step began.
    restores bigint NOT NULL,
    -- NULL until git has been run, and empty if there is no git.
    commit text,
    done boolean NOT NULL,
    failed boolean NOT NULL
);

CREATE INDEX ON steps (volume_uid);
CREATE INDEX ON steps (volume_uid) WHERE NOT done;
