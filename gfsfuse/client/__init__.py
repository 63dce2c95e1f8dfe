"""The GFS client: a session with the master, reads and mutations."""
