-- With no pending list, which every search would have to read.
CREATE INDEX ON sandboxes USING gin (labels jsonb_path_ops) WITH (fastupdate = off);
