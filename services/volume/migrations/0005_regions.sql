ALTER TABLE volumes
    -- What other regions know it by. It is new whenever its origin or its term is.
    ADD copy_uid uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The same through all its promotions. NULL stands for its own uid.
    ADD origin_uid uuid,
    -- Rises with each promotion.
    ADD term bigint NOT NULL DEFAULT 0,
    -- The copy that it was made from, if that was handed over whole.
    ADD handed_uid uuid,
    -- A berth.volume.v1.Promotion.
    ADD promotion bytea,
    -- The region that it is being handed over to. Nothing may write to it.
    ADD leaving text;

CREATE UNIQUE INDEX ON volumes (copy_uid);
CREATE INDEX ON volumes (origin_uid) WHERE origin_uid IS NOT NULL;

-- Volumes whose home is another region. A row's uid also names the copy of its log, and that of its
-- head in the snapshot service.
CREATE TABLE copies (
    uid uuid PRIMARY KEY,
    tenant_uid uuid NOT NULL,
    origin_uid uuid NOT NULL,
    term bigint NOT NULL,
    home text NOT NULL,
    id text NOT NULL,
    labels jsonb NOT NULL,
    size_bytes bigint NOT NULL,
    lineage_uids uuid[] NOT NULL,
    -- It counts no more, and its head is yet to be let go of.
    dropped boolean NOT NULL DEFAULT false
);

CREATE INDEX ON copies (tenant_uid, id);
CREATE INDEX ON copies (origin_uid);
CREATE INDEX ON copies (uid) WHERE dropped;
CREATE TRIGGER keep_log AFTER INSERT OR DELETE ON copies FOR EACH ROW EXECUTE FUNCTION keep_log();

-- Every region of its tenant's hears of a volume, so that each can say where its home is.
CREATE FUNCTION post_volume() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(coalesce(NEW.tenant_uid, OLD.tenant_uid), 'volume', copy::text, NULL)
    FROM (SELECT OLD.copy_uid UNION SELECT NEW.copy_uid) AS both_names (copy) WHERE copy IS NOT NULL;
    RETURN NULL;
END $$;

CREATE TRIGGER post_volume
    AFTER UPDATE OF state, labels, size_bytes, lineage_uids, copy_uid OR DELETE ON volumes
    FOR EACH ROW EXECUTE FUNCTION post_volume();

CREATE FUNCTION post_log() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant_uid, 'log', copy_uid::text, labels) FROM volumes WHERE uid = NEW.uid;
    RETURN NULL;
END $$;

CREATE TRIGGER post_log AFTER UPDATE OF length, handoff ON logs
    FOR EACH ROW EXECUTE FUNCTION post_log();

CREATE FUNCTION post_all(tenant uuid) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant, 'volume', copy_uid::text, NULL) FROM volumes WHERE tenant_uid = tenant;
END $$;
