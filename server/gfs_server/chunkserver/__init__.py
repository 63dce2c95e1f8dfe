"""The chunkserver: replicas, mutation order, cloning and scrubbing."""
