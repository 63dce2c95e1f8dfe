/* Record append on a gfsfuse mount. */
#ifndef GFS_H
#define GFS_H

#include <stdint.h>
#include <sys/ioctl.h>

/* An ioctl's argument must stay below 16 KiB. */
#define GFS_APPEND_BYTES_MAX 16360

struct gfs_append {
    uint64_t offset;   /* out: where in the file the record begins */
    uint32_t length;   /* in: how many bytes of `record` to append */
    uint32_t reserved; /* in: 0 */
    char record[GFS_APPEND_BYTES_MAX];
};

/* On a descriptor open for writing: appends the record whole and once, and returns 0 when it is on disk. */
#define GFS_IOC_APPEND _IOWR('G', 1, struct gfs_append)

#endif
