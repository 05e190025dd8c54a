-- The other regions that a tenant may use. Each has a row with no labels, and one for each rule that
-- replicates to it.
CREATE TABLE destinations (
    tenant_uid uuid NOT NULL,
    region text NOT NULL,
    labels jsonb
);

CREATE INDEX ON destinations (tenant_uid, region);

-- What has changed, and which region has yet to be told. A row names a thing and not its value, so
-- a long partition costs one row for each.
CREATE TABLE outbox (
    tenant_uid uuid NOT NULL,
    region text NOT NULL,
    kind text NOT NULL,
    subject text NOT NULL,
    -- The oldest change that may not have arrived, and the latest.
    since timestamptz NOT NULL DEFAULT clock_timestamp(),
    post_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- When it is next due. A try that runs keeps this in the future.
    try_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    attempt uuid,
    -- Why the latest try failed, and when that try had begun.
    error text NOT NULL DEFAULT '',
    error_time timestamptz,
    PRIMARY KEY (tenant_uid, region, kind, subject)
);

CREATE INDEX ON outbox (region, try_time);

CREATE FUNCTION post_to(tenant uuid, region text, kind text, subject text) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO outbox (tenant_uid, region, kind, subject) VALUES ($1, $2, $3, $4)
    ON CONFLICT ON CONSTRAINT outbox_pkey DO UPDATE SET post_time = clock_timestamp()
$$;

-- For the regions with a rule that `labels` match, or with no labels, for all of the tenant's.
CREATE FUNCTION post(tenant uuid, kind text, subject text, labels jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- A change of destinations excludes this, so either it sees the change or the change sees it.
    PERFORM pg_advisory_xact_lock_shared(hashtext(tenant::text), hashtext(current_schema));
    PERFORM post_to(tenant, region, kind, subject) FROM (
        SELECT DISTINCT region FROM destinations
        WHERE tenant_uid = tenant AND (post.labels IS NULL OR post.labels @> destinations.labels)
        ORDER BY region) AS regions;
END $$;
