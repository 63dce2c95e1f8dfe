"""The `gfs` command: the only package that imports both the clients' side and the servers'."""
