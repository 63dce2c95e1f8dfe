"""What both servers keep on disk: the folder, the key-value store and group commit."""
