CREATE TABLE mounts (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    tenant_id text NOT NULL,
    id text NOT NULL,
    labels jsonb NOT NULL,
    -- A berth.mount.v1.Mount with the settings that never change. Its secret is an id.
    settings bytea NOT NULL,
    -- A berth.mount.v1.Choice, and a berth.mount.v1.Probe.
    choice bytea NOT NULL,
    last_probe bytea,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

CREATE INDEX ON mounts (tenant_uid, uid);

-- A mount's current pin is the one that was taken last.
CREATE TABLE pins (
    mount_uid uuid NOT NULL REFERENCES mounts ON DELETE CASCADE,
    digest text NOT NULL,
    -- A berth.mount.v1.Pin, without its time.
    summary bytea NOT NULL,
    copied boolean NOT NULL,
    create_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (mount_uid, digest)
);

CREATE TABLE manifest_parts (
    mount_uid uuid NOT NULL,
    digest text NOT NULL,
    number integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (mount_uid, digest, number),
    FOREIGN KEY (mount_uid, digest) REFERENCES pins ON DELETE CASCADE
);

-- What hosts have said lately. They say it again every few seconds, so it need not outlast a crash.
CREATE UNLOGGED TABLE health (
    mount_uid uuid NOT NULL REFERENCES mounts ON DELETE CASCADE,
    host text NOT NULL,
    pin text NOT NULL,
    -- A berth.mount.v1.Health.
    report bytea NOT NULL,
    degraded boolean NOT NULL,
    expire_time timestamptz NOT NULL,
    PRIMARY KEY (mount_uid, host, pin)
);

-- Tenants that may have copies which no pin names.
CREATE TABLE sweeps (
    tenant_uid uuid PRIMARY KEY,
    asked bigint NOT NULL DEFAULT 1
);
