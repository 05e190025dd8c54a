-- Older agents do not enforce policies, and leave this as it is here.
ALTER TABLE hosts ADD policies boolean NOT NULL DEFAULT false;

-- A berth.common.v1.Quota, if it limits sandboxes, CPU or memory.
ALTER TABLE tenants ADD quota bytea;

ALTER TABLE sandboxes
    -- The same as in `machine`.
    ADD policy_uid uuid,
    -- What it takes of its tenant's quota, unless it is stopped or paused. Null, or 0 while it
    -- runs, if an older scheduler started it: `machine` then says.
    ADD micro_cpus bigint,
    ADD memory_bytes bigint;

CREATE INDEX ON sandboxes (policy_uid) WHERE policy_uid IS NOT NULL;
CREATE INDEX sandboxes_charged ON sandboxes (tenant_uid) WHERE state NOT IN ('stopped', 'paused');
