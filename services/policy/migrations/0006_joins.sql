CREATE TABLE join_tokens (
    host text PRIMARY KEY,
    sha256 bytea NOT NULL UNIQUE,
    expire_time timestamptz NOT NULL,
    -- The key that it has been used for.
    public_key bytea
);
