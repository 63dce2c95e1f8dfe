/* Appends one record to a file on a mount, and prints its offset.
 *
 *     cc -I gfsfuse/mount/include -o append examples/append.c
 *     ./append /mnt/gfs/events 'one record'
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <gfs.h>

int main(int argc, char **argv) {
    static struct gfs_append append;

    if (argc != 3)
        errx(2, "usage: append FILE RECORD");
    size_t length = strlen(argv[2]);
    if (length > GFS_APPEND_BYTES_MAX)
        errx(2, "the record is over %d bytes; use `gfs append`", GFS_APPEND_BYTES_MAX);
    append.length = length;
    memcpy(append.record, argv[2], length);

    int file = open(argv[1], O_WRONLY | O_CREAT, 0666);
    if (file < 0 || ioctl(file, GFS_IOC_APPEND, &append) < 0)
        err(1, "%s", argv[1]);
    printf("%" PRIu64 "\n", append.offset);
    return 0;
}
