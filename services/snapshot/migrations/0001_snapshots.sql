-- A snapshot or image is made, is ready, loses its name when deleted, and loses its files once
-- nothing holds them. A collected snapshot's row stays for as long as something descends from it.
CREATE TYPE state AS ENUM ('making', 'ready', 'deleted', 'collecting', 'collected');

CREATE TABLE snapshots (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    -- NULL for an automatic snapshot.
    id text,
    labels jsonb NOT NULL,
    state state NOT NULL DEFAULT 'making',
    -- A berth.mesh.v1.Source.
    source bytea NOT NULL,
    parent_uid uuid,
    create_time timestamptz NOT NULL DEFAULT now()
);

CREATE UNIQUE INDEX ON snapshots (tenant_uid, id) WHERE state <= 'ready';
CREATE INDEX ON snapshots (tenant_uid, uid);
CREATE INDEX ON snapshots (parent_uid);
CREATE INDEX ON snapshots (state) WHERE state <> 'ready';

CREATE TABLE images (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    id text NOT NULL,
    labels jsonb NOT NULL,
    state state NOT NULL DEFAULT 'making',
    host text NOT NULL,
    digest text NOT NULL DEFAULT '',
    -- A berth.common.v1.ImageConfig.
    config bytea NOT NULL DEFAULT '',
    size_bytes bigint NOT NULL DEFAULT 0,
    create_time timestamptz NOT NULL DEFAULT now()
);

CREATE UNIQUE INDEX ON images (tenant_uid, id) WHERE state <= 'ready';
CREATE INDEX ON images (tenant_uid, uid);
CREATE INDEX ON images (state) WHERE state <> 'ready';

CREATE TABLE holds (
    holder_uid uuid NOT NULL,
    -- A snapshot or an image.
    target_uid uuid NOT NULL,
    -- False once the hold keeps only the target's row, for the lineage.
    keeps_files boolean NOT NULL DEFAULT true,
    PRIMARY KEY (holder_uid, target_uid)
);

CREATE INDEX ON holds (target_uid, keeps_files);
