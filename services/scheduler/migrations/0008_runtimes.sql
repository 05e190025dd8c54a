-- A berth.mesh.v1.Engines. Null for an agent that has gVisor alone, and says so in the older columns.
ALTER TABLE hosts ADD engines bytea;

-- A berth.common.v1.Runtime: the only one that the tenant may use, or zero for any.
ALTER TABLE tenants ADD runtime integer NOT NULL DEFAULT 0;
