ALTER TYPE sandbox_state ADD VALUE 'pausing';
ALTER TYPE sandbox_state ADD VALUE 'paused';
ALTER TYPE sandbox_state ADD VALUE 'resuming';

ALTER TABLE sandboxes
    -- The berth.scheduler.v1.Carried of its latest fork or restore, for a repeat of that call.
    ADD carried bytea,
    -- When its time limit stops it, and when its next periodic snapshot is due.
    ADD expire_time timestamptz,
    ADD snapshot_time timestamptz;

CREATE INDEX ON sandboxes (expire_time) WHERE expire_time IS NOT NULL;

-- Paused sandboxes may be most of the table, and are settled too.
DROP INDEX sandboxes_operation_idx;
CREATE INDEX ON sandboxes (operation) WHERE plan IS NOT NULL;
