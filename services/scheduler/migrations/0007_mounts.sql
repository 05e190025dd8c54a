-- The data mounts in its machine.
ALTER TABLE sandboxes ADD mount_uids text[] NOT NULL DEFAULT '{}';

-- When a caller was last told which writes to those are not stored.
ALTER TABLE sandboxes ADD told_time timestamptz;

-- Numbers of berth.common.v1.MountDriver.
ALTER TABLE hosts ADD mount_drivers integer[] NOT NULL DEFAULT '{}';
