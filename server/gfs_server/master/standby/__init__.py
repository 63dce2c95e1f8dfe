"""Standby masters (§5.1.3): several that share one log through etcd, which decides who leads."""
