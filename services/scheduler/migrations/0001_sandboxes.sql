CREATE TABLE hosts (
    uid uuid PRIMARY KEY,
    id text NOT NULL UNIQUE,
    labels jsonb NOT NULL,
    address text NOT NULL,
    cpus integer NOT NULL,
    memory_bytes bigint NOT NULL,
    runtime_version text NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tenants (
    uid uuid PRIMARY KEY,
    storage_limit_bytes bigint NOT NULL,
    -- The host that keeps its data, once it has any.
    host text REFERENCES hosts (id)
);

CREATE INDEX ON tenants (host);

CREATE TYPE sandbox_state AS ENUM
    ('creating', 'starting', 'running', 'stopping', 'stopped', 'restoring', 'deleting');

CREATE TABLE sandboxes (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    tenant_id text NOT NULL,
    id text NOT NULL,
    labels jsonb NOT NULL,
    host text NOT NULL REFERENCES hosts (id),
    -- A berth.common.v1.Machine.
    machine bytea NOT NULL,
    volume_uid uuid NOT NULL,
    volume_id text NOT NULL,
    state sandbox_state NOT NULL,
    -- Rises with each intent. Hosts refuse calls that carry an older one.
    revision bigint NOT NULL DEFAULT 1,
    -- The operation that made it, and the latest one to change it.
    creation uuid NOT NULL,
    operation uuid NOT NULL,
    -- What is left to do, in a transitional state.
    plan jsonb,
    -- While forking or restoring: the berth.mesh.v1.Source of the plan's snapshot.
    source bytea,
    -- A berth.scheduler.v1.Ending.
    last_ending bytea,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

CREATE INDEX ON sandboxes (tenant_uid, uid);
CREATE INDEX ON sandboxes (host, state);
CREATE INDEX ON sandboxes (creation);
CREATE INDEX ON sandboxes (operation) WHERE state NOT IN ('running', 'stopped');

-- Operations that may hold a snapshot or image, until the reconciler has released it.
CREATE TABLE holders (
    operation uuid PRIMARY KEY
);
