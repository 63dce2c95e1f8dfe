"""What the servers show on `--http`: metrics, and on a master the status page."""
