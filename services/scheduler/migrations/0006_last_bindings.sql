-- Its policy has been changed, so its snapshots may name an older one.
ALTER TABLE sandboxes ADD rebound boolean NOT NULL DEFAULT false;

-- The policy that such a sandbox had when it was deleted. Both are empty for none.
CREATE TABLE last_bindings (
    tenant_uid uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    sandbox_uid uuid NOT NULL,
    policy_id text NOT NULL,
    policy_uid text NOT NULL,
    PRIMARY KEY (tenant_uid, sandbox_uid)
);
