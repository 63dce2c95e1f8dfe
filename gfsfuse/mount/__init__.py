"""mount.gfs, and FUSE requests translated to vfs calls. Importing the package loads nothing heavy."""
