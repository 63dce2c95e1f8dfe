"""POSIX on top of the client: caches, open files, read-ahead and write-behind."""
