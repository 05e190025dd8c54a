-- A berth.common.v1.Runtime: the only one that the tenant may use, or zero for any.
ALTER TABLE tenants ADD runtime integer NOT NULL DEFAULT 0;
