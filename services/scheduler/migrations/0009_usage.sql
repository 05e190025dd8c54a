-- The latest reading that has been counted: of a run, or of what a tenant stores on a host.
CREATE TABLE meters (
    host text NOT NULL,
    uid uuid NOT NULL,
    time timestamptz NOT NULL,
    cpu_seconds float8 NOT NULL DEFAULT 0,
    egress_bytes bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (host, uid)
);

-- It outlives its tenant, who may yet be billed.
CREATE TABLE usage (
    hour timestamptz NOT NULL,
    tenant_uid uuid NOT NULL,
    labels jsonb NOT NULL,
    -- The labels may be too long for an index.
    labels_key uuid NOT NULL GENERATED ALWAYS AS (md5(labels::text)::uuid) STORED,
    cpu_seconds float8 NOT NULL,
    memory_byte_seconds float8 NOT NULL,
    stored_byte_seconds float8 NOT NULL,
    egress_bytes bigint NOT NULL,
    PRIMARY KEY (tenant_uid, hour, labels_key)
);

CREATE INDEX ON usage (hour);

-- A run's last reading comes after its sandbox may be gone.
CREATE TABLE departed (
    uid uuid PRIMARY KEY,
    labels jsonb NOT NULL,
    time timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION remember_labels() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO departed VALUES (OLD.uid, OLD.labels) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

CREATE TRIGGER remember_labels AFTER DELETE ON sandboxes FOR EACH ROW
    WHEN (OLD.labels <> '{}') EXECUTE FUNCTION remember_labels();
