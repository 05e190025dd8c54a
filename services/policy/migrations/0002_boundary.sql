ALTER TABLE tenants
    -- A berth.common.v1.Quota.
    ADD quota bytea NOT NULL DEFAULT '',
    -- New after each change to its policies or secrets. It is random, so that a database which is
    -- recovered from a backup repeats none.
    ADD revision uuid NOT NULL DEFAULT gen_random_uuid();

CREATE TRIGGER revised AFTER UPDATE ON tenants FOR EACH ROW
    WHEN (OLD.revision <> NEW.revision) EXECUTE FUNCTION notify_waiters();

ALTER TABLE keys
    ADD read_only boolean NOT NULL DEFAULT false,
    ADD expire_time timestamptz,
    ADD sandbox_id text,
    ADD sandbox_uid uuid;

CREATE INDEX ON keys (expire_time) WHERE expire_time IS NOT NULL;

CREATE TABLE vaults (
    tenant_uid uuid PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    wrapped_key bytea NOT NULL,
    root_certificate bytea NOT NULL,
    sealed_root_key bytea NOT NULL
);

CREATE TABLE secrets (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES vaults ON DELETE CASCADE,
    id text NOT NULL,
    labels jsonb NOT NULL,
    version bigint NOT NULL,
    sealed_value bytea NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

CREATE TABLE policies (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id text NOT NULL,
    labels jsonb NOT NULL,
    current_version bigint NOT NULL,
    -- A delete may be asking who has it, and holds its lock meanwhile.
    closing boolean NOT NULL DEFAULT false,
    create_time timestamptz NOT NULL DEFAULT now(),
    update_time timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_uid, id)
);

CREATE TABLE policy_versions (
    policy_uid uuid NOT NULL REFERENCES policies ON DELETE CASCADE,
    version bigint NOT NULL,
    -- A berth.policy.v1.Policy that has only `egress` and `scope`.
    rules bytea NOT NULL,
    version_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (policy_uid, version)
);

CREATE VIEW current_policies AS
    SELECT * FROM policies JOIN policy_versions ON policy_uid = uid AND version = current_version;

CREATE TABLE previews (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id text NOT NULL,
    labels jsonb NOT NULL,
    sandbox_id text NOT NULL,
    sandbox_uid uuid NOT NULL,
    port integer NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    expire_time timestamptz NOT NULL,
    UNIQUE (tenant_uid, id)
);

CREATE INDEX ON previews (expire_time);

-- As with a key, each retry of the call that made a preview adds one.
CREATE TABLE preview_tokens (
    sha256 bytea PRIMARY KEY,
    preview_uid uuid NOT NULL REFERENCES previews ON DELETE CASCADE
);

CREATE INDEX ON preview_tokens (preview_uid);

CREATE TABLE audit_logs (
    -- The sandbox's uid, or the tenant's for its changes.
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    -- Empty for the tenant's changes.
    sandbox_id text NOT NULL,
    -- Its events have the numbers after `origin`, up to `last`, and those after `dropped` are kept.
    -- All begin at the time in microseconds, so that a log which is removed and made again repeats
    -- no number.
    origin bigint NOT NULL DEFAULT extract(epoch FROM now()) * 1000000,
    dropped bigint NOT NULL DEFAULT extract(epoch FROM now()) * 1000000,
    last bigint NOT NULL DEFAULT extract(epoch FROM now()) * 1000000,
    update_time timestamptz NOT NULL DEFAULT now(),
    awaited_until timestamptz NOT NULL DEFAULT '-infinity'
);

CREATE INDEX ON audit_logs (tenant_uid, sandbox_id);

CREATE TRIGGER appended AFTER UPDATE ON audit_logs FOR EACH ROW
    WHEN (OLD.last <> NEW.last AND NEW.awaited_until > now()) EXECUTE FUNCTION notify_waiters();

CREATE TABLE audit_events (
    log_uid uuid NOT NULL REFERENCES audit_logs ON DELETE CASCADE,
    number bigint NOT NULL,
    -- A berth.policy.v1.AuditEvent.
    event bytea NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (log_uid, number)
);

CREATE INDEX ON audit_events (create_time);

-- When the scheduler last said that a host may run a sandbox.
CREATE TABLE runners (
    sandbox_uid uuid NOT NULL,
    host text NOT NULL,
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    sandbox_id text NOT NULL,
    seen_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sandbox_uid, host)
);

CREATE TABLE audit_batches (
    host text NOT NULL,
    uid uuid NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (host, uid)
);

CREATE INDEX ON audit_batches (create_time);
