-- A replica has no host. It is never sent on, and neither is its deletion.

CREATE FUNCTION post_durable() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(NEW.tenant_uid, 'files', NEW.uid::text, labels) FROM (
        SELECT labels FROM snapshots WHERE uid = NEW.uid
        UNION ALL SELECT labels FROM images WHERE uid = NEW.uid) AS named;
    RETURN NULL;
END $$;

CREATE TRIGGER post_durable AFTER UPDATE OF state ON stored FOR EACH ROW
    WHEN (NEW.state = 'durable' AND NEW.id IS NOT NULL) EXECUTE FUNCTION post_durable();

-- To every region, since the rule that sent it may be gone.
CREATE FUNCTION post_deletion() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant_uid, 'files', uid::text, NULL) FROM stored WHERE uid = OLD.uid AND host <> '';
    RETURN NULL;
END $$;

CREATE TRIGGER post_deletion AFTER UPDATE OF state ON snapshots FOR EACH ROW
    WHEN (OLD.state = 'ready' AND NEW.state <> 'ready') EXECUTE FUNCTION post_deletion();
CREATE TRIGGER post_deletion AFTER UPDATE OF state ON images FOR EACH ROW
    WHEN (OLD.state = 'ready' AND NEW.state <> 'ready') EXECUTE FUNCTION post_deletion();

-- Only the volume service knows whether a rule matches the volume.
CREATE FUNCTION post_head() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant_uid, 'head', NEW.volume_uid::text, NULL) FROM stored
    WHERE uid = NEW.snapshot_uid AND host <> '';
    RETURN NULL;
END $$;

CREATE TRIGGER post_head AFTER INSERT OR UPDATE OF snapshot_uid ON heads
    FOR EACH ROW EXECUTE FUNCTION post_head();

-- The volume service asks for the heads.
CREATE FUNCTION post_all(tenant uuid) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM post(tenant, 'files', uid::text, labels) FROM stored JOIN (
        SELECT uid, labels FROM snapshots WHERE tenant_uid = tenant AND state = 'ready'
        UNION ALL SELECT uid, labels FROM images WHERE tenant_uid = tenant AND state = 'ready'
    ) AS named USING (uid) WHERE state = 'durable' AND host <> '';
END $$;
