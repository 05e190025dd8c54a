ALTER TABLE volumes
    -- The pool that its files are in, if its host now has another.
    ADD lost_pool text,
    ADD stranded boolean NOT NULL GENERATED ALWAYS AS (lost_pool IS NOT NULL) STORED,
    -- The move that is in progress.
    ADD move jsonb,
    -- The latest move that was not undone: its berth.mesh.v1.RelocateVolumeRequest and its answer.
    ADD move_request bytea,
    ADD move_answer bytea,
    -- A berth.common.v1.Recovery.
    ADD last_recovery bytea;

CREATE INDEX ON volumes (host);
CREATE INDEX ON volumes (uid) WHERE move IS NOT NULL;
