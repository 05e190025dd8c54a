-- The data mounts in its machine.
ALTER TABLE sandboxes ADD mount_uids text[] NOT NULL DEFAULT '{}';

-- Numbers of berth.common.v1.MountDriver.
ALTER TABLE hosts ADD mount_drivers integer[] NOT NULL DEFAULT '{}';
