ALTER TYPE sandbox_state ADD VALUE 'moving';

ALTER TABLE hosts
    -- What its agent said. Older agents leave these four as they are here.
    ADD pool_uid text NOT NULL DEFAULT '',
    ADD max_sandboxes integer NOT NULL DEFAULT 0,
    ADD cpu_features text[] NOT NULL DEFAULT '{}',
    ADD durable boolean NOT NULL DEFAULT false,
    ADD free_bytes bigint,
    -- No lease that it was given lasts past this.
    ADD leased_until timestamptz NOT NULL DEFAULT now(),
    ADD lost boolean NOT NULL DEFAULT false,
    -- A lease after it last came back. Hosts that were cut off with it may be about to follow.
    ADD settle_time timestamptz NOT NULL DEFAULT '-infinity',
    -- It has a new pool, and the volume service may not know yet.
    ADD stranding boolean NOT NULL DEFAULT false,
    -- Meanwhile, the pool that it had.
    ADD lost_pool text NOT NULL DEFAULT '',
    ADD cordoned boolean NOT NULL DEFAULT false,
    ADD draining boolean NOT NULL DEFAULT false,
    -- How its latest drain ended: with everything moved, or with a reason and a message.
    ADD drained boolean NOT NULL DEFAULT false,
    ADD drain_failure jsonb,
    -- The fleet's revision at its latest change.
    ADD revision bigint NOT NULL DEFAULT 1;

-- One row, which counts the changes that matter to placement. Its lock lasts until the commit, so
-- they become visible in order. A transaction must lock one host, before this, and no other after.
CREATE TABLE fleet (revision bigint NOT NULL);
INSERT INTO fleet VALUES (1);

CREATE FUNCTION revise_fleet() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    next bigint;
BEGIN
    UPDATE fleet SET revision = revision + 1 RETURNING revision INTO next;
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    NEW.revision = next;
    RETURN NEW;
END $$;

CREATE TRIGGER revise_fleet
    BEFORE INSERT OR DELETE OR UPDATE OF address, lost, stranding, cordoned ON hosts
    FOR EACH ROW EXECUTE FUNCTION revise_fleet();

-- The hosts that have a part of their pool for a tenant.
CREATE TABLE tenant_hosts (
    tenant_uid uuid NOT NULL REFERENCES tenants (uid) ON DELETE CASCADE,
    host text NOT NULL REFERENCES hosts (id) ON DELETE CASCADE,
    -- The host may have another limit than the tenant's row.
    outdated boolean NOT NULL DEFAULT true,
    join_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_uid, host)
);

CREATE INDEX ON tenant_hosts (host);
CREATE INDEX tenant_hosts_outdated ON tenant_hosts (host) WHERE outdated;

INSERT INTO tenant_hosts (tenant_uid, host)
    SELECT uid, host FROM tenants WHERE host IS NOT NULL
    UNION SELECT tenant_uid, host FROM sandboxes WHERE tenant_uid IN (SELECT uid FROM tenants);

ALTER TABLE tenants DROP host;

-- What is to be removed from a host when it answers.
CREATE TABLE discards (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host text NOT NULL REFERENCES hosts (id) ON DELETE CASCADE,
    -- A berth.mesh.v1.DiscardFilesRequest.
    request bytea NOT NULL,
    due_time timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON discards (host, number);

ALTER TABLE sandboxes
    -- The pool that its files are in, if its host now has another.
    ADD lost_pool text,
    ADD stranded boolean NOT NULL GENERATED ALWAYS AS (lost_pool IS NOT NULL) STORED,
    -- Its revision rose while its host was lost, and the host's run has yet to be told.
    ADD outdated boolean NOT NULL DEFAULT false,
    -- It could not be moved off its lost host, and is not tried again unasked before this.
    ADD rescue_time timestamptz NOT NULL DEFAULT '-infinity',
    -- A berth.common.v1.Recovery.
    ADD last_recovery bytea;

CREATE INDEX sandboxes_stranded ON sandboxes (host) WHERE stranded;
CREATE INDEX sandboxes_awake ON sandboxes (host) WHERE state NOT IN ('stopped', 'paused');
