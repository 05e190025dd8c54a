-- A merge that is under way, or else an edge of the lineage. It holds what it was made from.
CREATE TABLE merges (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    volume_uid uuid NOT NULL,
    -- The berth.mesh.v1.Source of the target.
    target bytea NOT NULL,
    -- The snapshot or point that is merged.
    from_uid uuid NOT NULL,
    -- Both are set before the host is asked: a berth.snapshot.v1.MergeResponse, and the
    -- berth.mesh.v1.RecordEventRequest for the target's log.
    response bytea,
    record bytea,
    done_time timestamptz
);

CREATE INDEX ON merges (volume_uid);
CREATE INDEX ON merges (uid) WHERE done_time IS NULL;

-- The first durable point at which a volume's handoff was seen as it is. Its uid is the holder of that.
CREATE TABLE baselines (
    uid uuid PRIMARY KEY,
    volume_uid uuid NOT NULL UNIQUE,
    restores bigint NOT NULL,
    point_uid uuid NOT NULL,
    handoff text NOT NULL,
    digest text NOT NULL,
    -- A berth.volume.v1.Drift: what was already newer than the handoff then.
    drift bytea NOT NULL
);

-- Its uid is the holder of its snapshot.
CREATE TABLE manifests (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    id text NOT NULL,
    labels jsonb NOT NULL,
    snapshot_uid uuid NOT NULL,
    -- The berth.mesh.v1.Source that an automatic snapshot is to be taken of, if it needs one.
    capture bytea,
    -- A berth.snapshot.v1.Manifest. It has its digests once it is ready.
    manifest bytea NOT NULL,
    ready boolean NOT NULL DEFAULT false,
    create_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

CREATE INDEX ON manifests (tenant_uid, uid);
CREATE INDEX ON manifests (uid) WHERE NOT ready;
