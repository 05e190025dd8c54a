-- The stamp of the change that last set the residency, so that no change of another setting undoes it.
ALTER TABLE tenants ADD residency_stamp bigint NOT NULL DEFAULT 0;
