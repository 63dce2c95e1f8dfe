"""The master: namespace, chunk table, leases, sessions and repair."""
