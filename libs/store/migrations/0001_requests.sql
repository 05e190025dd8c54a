-- Mutating calls that took effect. Every service has this table in its own schema.
CREATE TABLE requests (
    -- The tenant that called, or the nil uid for the admin.
    scope uuid NOT NULL,
    id text NOT NULL,
    fingerprint bytea NOT NULL,
    -- What the call made or changed.
    target uuid NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (scope, id)
);

CREATE INDEX ON requests (target);
CREATE INDEX ON requests (create_time);
