-- Holders that were released lately. A hold in such a name came late, and nobody else will release it.
CREATE TABLE former_holders (
    uid uuid PRIMARY KEY,
    release_time timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON former_holders (release_time);
