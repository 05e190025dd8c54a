CREATE TYPE effect_state AS ENUM
    ('pending', 'granted', 'denied', 'sending', 'answered', 'unknown', 'done', 'not_done');

-- The ledger. A row goes only with its tenant.
CREATE TABLE effects (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id text NOT NULL,
    -- A volume that has any of these lineages finds it.
    lineage_uids uuid[] NOT NULL,
    identity bytea NOT NULL,
    fingerprint bytea NOT NULL,
    state effect_state NOT NULL,
    approval boolean NOT NULL,
    workflow_uid uuid,
    -- Its name in that workflow, by which it is found as well.
    action text NOT NULL,
    -- Who last sent it, or else asked for it.
    volume_uid uuid NOT NULL,
    sandbox_id text NOT NULL,
    host text NOT NULL,
    attempt_uid uuid NOT NULL,
    -- Its method, host and path.
    summary text NOT NULL,
    -- Sealed with the tenant's key: a berth.policy.v1.Effect with the request, and a berth.mesh.v1.Answer.
    request bytea NOT NULL,
    answer bytea,
    status integer NOT NULL,
    decided_by text NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Set by the first claim that has to wait for it.
    awaited boolean NOT NULL DEFAULT false,
    UNIQUE (tenant_uid, id)
);

CREATE INDEX ON effects (tenant_uid, identity);
CREATE INDEX ON effects (tenant_uid, uid);
CREATE INDEX ON effects USING gin (lineage_uids);
CREATE INDEX ON effects (attempt_uid);
CREATE INDEX ON effects (workflow_uid, action) WHERE workflow_uid IS NOT NULL;
CREATE INDEX ON effects (update_time) WHERE state = 'sending';
CREATE TRIGGER notify_waiters AFTER UPDATE OF state ON effects
    FOR EACH ROW WHEN (OLD.awaited) EXECUTE FUNCTION notify_waiters();

-- Each of its calls and edits holds its row.
CREATE TABLE workflows (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    lineage_uid uuid NOT NULL UNIQUE,
    sandbox_id text NOT NULL,
    document bytea NOT NULL,
    -- JSON, with a version.
    course text NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON workflows (tenant_uid);

-- What each volume had left to do, from a time on.
CREATE TABLE checkpoints (
    workflow_uid uuid NOT NULL REFERENCES workflows ON DELETE CASCADE,
    volume_id text NOT NULL,
    time timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- JSON, in the version of its workflow's course.
    checkpoint text NOT NULL
);

CREATE INDEX ON checkpoints (workflow_uid, volume_id, time);

CREATE TABLE edits (
    uid uuid PRIMARY KEY,
    workflow_uid uuid NOT NULL REFERENCES workflows ON DELETE CASCADE,
    summary text NOT NULL,
    -- The workflow's course if the edit is made. NULL once it has been.
    course text,
    -- A berth.policy.v1.EditReview, with only its ways.
    review bytea NOT NULL
);

CREATE INDEX ON edits (workflow_uid);
