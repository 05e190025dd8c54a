ALTER TABLE snapshots
    -- It has had a row in `stored`.
    ADD enrolled boolean NOT NULL DEFAULT false,
    -- When its host answered. NULL if the mesh had no object store then: it never becomes a head.
    ADD end_time timestamptz,
    -- That answer was to a second try, so the instant may be as early as `create_time`.
    ADD retried boolean NOT NULL DEFAULT false;

ALTER TABLE images ADD enrolled boolean NOT NULL DEFAULT false;

CREATE INDEX ON snapshots (uid) WHERE state = 'ready' AND NOT enrolled;
CREATE INDEX ON images (uid) WHERE state = 'ready' AND NOT enrolled;

-- Imports are rare, so every end of one comes with a notice.
CREATE TRIGGER notify_waiters AFTER UPDATE OF state ON images
    FOR EACH ROW WHEN (OLD.state = 'making') EXECUTE FUNCTION notify_waiters();

-- A tenant's part of the bucket. Whatever starts or stops needing stored bytes locks this row first.
CREATE TABLE tenants (
    uid uuid PRIMARY KEY,
    -- Raised whenever packs may begin or cease to be deleted.
    epoch bigint NOT NULL DEFAULT 1,
    -- The collection that may delete packs, or whose deletions may still land.
    collector uuid,
    lease_time timestamptz,
    destroyed boolean NOT NULL DEFAULT false
);

CREATE INDEX ON tenants (lease_time) WHERE collector IS NOT NULL;

CREATE TYPE stored_kind AS ENUM ('image', 'snapshot', 'point');
-- 'dropped' is to get a deletion marker, and 'marked' has it.
CREATE TYPE stored_state AS ENUM ('pending', 'durable', 'dropped', 'marked');

-- What is in the bucket or on its way there. A row outlives its image or snapshot for as long as
-- its bytes are needed, so the lineage is pruned without regard to it. A point has no other row.
CREATE TABLE stored (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    kind stored_kind NOT NULL,
    -- NULL for a point or an automatic snapshot.
    id text,
    state stored_state NOT NULL DEFAULT 'pending',
    -- Its host's files are being removed, or are gone. Nothing more is uploaded.
    retired boolean NOT NULL DEFAULT false,
    host text NOT NULL,
    volume_uid uuid,
    -- A berth.mesh.v1.Source. Empty for an image.
    source bytea NOT NULL,
    -- Its instant is between these two.
    start_time timestamptz NOT NULL,
    end_time timestamptz,
    retried boolean NOT NULL DEFAULT false,
    -- A berth.mesh.v1.Stored, once all its packs are in the bucket. It may have a record from then on.
    trees bytea,
    -- The latest scrub could not read all of it.
    damaged boolean NOT NULL DEFAULT false,
    read_bytes bigint NOT NULL DEFAULT 0,
    sent_bytes bigint NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    error_reason text NOT NULL DEFAULT '',
    error text NOT NULL DEFAULT '',
    try_time timestamptz NOT NULL DEFAULT now(),
    durable_time timestamptz,
    mark_time timestamptz,
    -- Set by the first call that has to wait for it.
    awaited boolean NOT NULL DEFAULT false
);

CREATE INDEX ON stored (tenant_uid, uid);
CREATE INDEX ON stored (volume_uid, start_time) WHERE state <= 'durable';
CREATE INDEX ON stored (tenant_uid) WHERE damaged;
CREATE INDEX ON stored (try_time) WHERE state = 'pending';
CREATE INDEX ON stored (state) WHERE retired AND state <= 'dropped';
CREATE INDEX ON stored (mark_time) WHERE state = 'marked';

CREATE TRIGGER notify_waiters AFTER UPDATE OF state, retired, failures ON stored
    FOR EACH ROW WHEN (OLD.awaited) EXECUTE FUNCTION notify_waiters();

-- Uploads that run. One counts only while its row is here, and a row goes when its lease lapses.
CREATE TABLE uploads (
    uid uuid PRIMARY KEY,
    attempt uuid NOT NULL UNIQUE,
    tenant_uid uuid NOT NULL,
    bases uuid[] NOT NULL,
    read_bytes bigint NOT NULL DEFAULT 0,
    sent_bytes bigint NOT NULL DEFAULT 0,
    lease_time timestamptz NOT NULL
);

CREATE INDEX ON uploads (tenant_uid);

-- Each volume's last durable point.
CREATE TABLE heads (
    volume_uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    -- The lowest generation that may move it.
    fence bigint NOT NULL DEFAULT 0,
    snapshot_uid uuid,
    -- It has all that was written before this.
    point_time timestamptz,
    -- Set when the volume is deleted. The row stays, so that a late upload gives it no head.
    forget_time timestamptz
);

CREATE INDEX ON heads (snapshot_uid);
CREATE INDEX ON heads (tenant_uid);
CREATE INDEX ON heads (forget_time) WHERE forget_time IS NOT NULL;

-- Hosts that are to be told when files can go: those that fetched them, and a point's own.
CREATE TABLE copies (
    uid uuid NOT NULL,
    host text NOT NULL,
    tenant_uid uuid NOT NULL,
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (uid, host)
);
