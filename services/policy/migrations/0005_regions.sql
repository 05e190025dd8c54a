-- A berth.common.v1.Residency.
ALTER TABLE tenants ADD residency bytea NOT NULL DEFAULT '';

-- When each thing of a tenant that has ever had several regions last changed, in any of them. It
-- outlives the thing, so that an older copy cannot bring that back.
CREATE TABLE stamps (
    tenant_uid uuid NOT NULL,
    kind text NOT NULL,
    subject text NOT NULL,
    -- Microseconds since 1970, and three random digits that break ties.
    stamp bigint NOT NULL,
    PRIMARY KEY (tenant_uid, kind, subject)
);

CREATE INDEX ON stamps (stamp) WHERE kind = 'key';

-- Notes a change. A `slight` one is later than what was there, and than nothing else.
CREATE FUNCTION stamp(tenant uuid, what text, id text, slight boolean) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant, what, id, NULL);
    INSERT INTO stamps AS old
        SELECT tenant, what, id, CASE WHEN slight THEN 1 ELSE
            (extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000 + (random() * 999)::int END
        WHERE EXISTS (SELECT FROM destinations WHERE tenant_uid = tenant)
            OR EXISTS (SELECT FROM stamps WHERE tenant_uid = tenant AND kind = 'tenant')
    ON CONFLICT (tenant_uid, kind, subject) DO UPDATE SET stamp = greatest(old.stamp + 1, excluded.stamp);
END $$;

CREATE FUNCTION stamp_row() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM stamp(coalesce(NEW.tenant_uid, OLD.tenant_uid), TG_ARGV[0], coalesce(NEW.id, OLD.id), false);
    RETURN NULL;
END $$;

CREATE TRIGGER stamp AFTER INSERT OR DELETE ON keys FOR EACH ROW EXECUTE FUNCTION stamp_row('key');
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OR DELETE ON secrets
    FOR EACH ROW EXECUTE FUNCTION stamp_row('secret');
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OF current_version OR DELETE ON policies
    FOR EACH ROW EXECUTE FUNCTION stamp_row('policy');
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OF state ON effects
    FOR EACH ROW EXECUTE FUNCTION stamp_row('effect');

-- Slight, so that a retried create cannot undo a revocation in another region.
CREATE FUNCTION stamp_token() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM stamp(tenant_uid, 'key', id, true) FROM keys WHERE uid = NEW.key_uid;
    RETURN NULL;
END $$;

CREATE TRIGGER stamp AFTER INSERT ON tokens FOR EACH ROW EXECUTE FUNCTION stamp_token();

CREATE FUNCTION post_all(tenant uuid) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant, kind, subject, NULL) FROM (
        SELECT kind, subject FROM stamps WHERE tenant_uid = tenant
        UNION SELECT 'key', id FROM keys WHERE tenant_uid = tenant
        UNION SELECT 'secret', id FROM secrets WHERE tenant_uid = tenant
        UNION SELECT 'policy', id FROM policies WHERE tenant_uid = tenant
        UNION SELECT 'effect', id FROM effects WHERE tenant_uid = tenant) AS everything;
END $$;

-- What each other region last said.
CREATE TABLE regions (
    id text PRIMARY KEY,
    heard_time timestamptz NOT NULL,
    complete_time timestamptz NOT NULL
);
