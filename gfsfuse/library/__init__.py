"""The public library: the vfs by path, in a trio form and a blocking one."""

import logging

for _package in "gfsfuse", "gfs_proto":  # every failure is raised, so nothing is logged unless asked for
    logging.getLogger(_package).addHandler(logging.NullHandler())
