-- So that an upload costs the same however many of its volume's snapshots wait behind it.
CREATE INDEX ON stored (coalesce(volume_uid, uid), (failures > 0), start_time)
    WHERE state = 'pending' AND NOT retired AND kind <> 'point';
CREATE INDEX ON stored (volume_uid, start_time) WHERE state = 'durable';
