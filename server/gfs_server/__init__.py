"""The master and the chunkserver."""
