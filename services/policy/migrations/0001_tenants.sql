CREATE TYPE tenant_state AS ENUM ('pending', 'active', 'deleting');

CREATE TABLE tenants (
    uid uuid PRIMARY KEY,
    id text NOT NULL,
    labels jsonb NOT NULL,
    storage_limit_bytes bigint NOT NULL,
    -- 'pending' until the scheduler has the current storage limit.
    state tenant_state NOT NULL DEFAULT 'pending',
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now()
);

CREATE UNIQUE INDEX ON tenants (id) WHERE state <> 'deleting';
CREATE INDEX ON tenants (update_time) WHERE state <> 'active';

CREATE TABLE keys (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id text NOT NULL,
    labels jsonb NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

-- A key has one token, and one more for each retry of the call that made it.
CREATE TABLE tokens (
    sha256 bytea PRIMARY KEY,
    key_uid uuid NOT NULL REFERENCES keys ON DELETE CASCADE
);

CREATE INDEX ON tokens (key_uid);
