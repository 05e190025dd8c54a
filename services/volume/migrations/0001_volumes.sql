CREATE TYPE volume_state AS ENUM ('creating', 'ready', 'resizing', 'deleting');

CREATE TABLE volumes (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    id text NOT NULL,
    labels jsonb NOT NULL,
    state volume_state NOT NULL DEFAULT 'creating',
    size_bytes bigint NOT NULL,
    host text NOT NULL,
    writer_uid uuid,
    writer_id text,
    -- The epoch in the high 32 bits, and a count of attachments in the low.
    generation bigint NOT NULL DEFAULT 0,
    source_snapshot_uid uuid,
    -- While creating: the berth.mesh.v1.Source that the source snapshot is to be taken of.
    capture bytea,
    -- Whether this volume may still hold its source snapshot's bytes.
    holding boolean NOT NULL,
    restored_snapshot_uid uuid,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

CREATE INDEX ON volumes (tenant_uid, uid);
CREATE INDEX ON volumes (update_time) WHERE state <> 'ready';
CREATE INDEX ON volumes (uid) WHERE holding;

-- Raise it after recovering this database from a backup, so that every new generation is above
-- any that a host saw before.
CREATE TABLE epoch (
    epoch integer NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);

INSERT INTO epoch VALUES (0);
