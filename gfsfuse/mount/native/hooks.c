/* Stands between pyfuse3 and libfuse. Loaded first and globally, its fuse_session_* functions are the ones
 * that pyfuse3 calls. One thread serves requests and pyfuse3 copies what it needs before a handler can
 * wait, so one buffer and one set of gfs_* variables describe "the current request". */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#define GFS_REQUEST_BYTES (1 << 20)
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static struct fuse_session *gfs_session;
static struct fuse_lowlevel_ops gfs_added, original; /* handlers written in Python; pyfuse3's own */
static struct { struct fuse_in_header header; char body[GFS_REQUEST_BYTES + 4096]; } request;
static struct fuse_in_header *const gfs_header = &request.header;
static uint64_t gfs_lock_owner;
static int gfs_write_flags, gfs_xattr_flags;

static void on_init(void *data, struct fuse_conn_info *conn) {
    original.init(data, conn);
    gfs_added.init(data, conn);
}

static void on_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi) {
    gfs_lock_owner = fi->lock_owner;
    original.flush(req, ino, fi);
}

static void on_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi) {
    gfs_lock_owner = fi->flock_release ? fi->lock_owner : 0;
    original.release(req, ino, fi);
}

static void on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *fi) {
    gfs_write_flags = fi->writepage ? 0 : fi->flags;
    original.write(req, ino, data, size, offset, fi);
}

static void on_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value, size_t size,
                        int flags) {
    gfs_xattr_flags = flags;
    original.setxattr(req, ino, name, value, size, 0);
}

static const struct fuse_lowlevel_ops *extend(const struct fuse_lowlevel_ops *given) {
    static struct fuse_lowlevel_ops ops;
    ops = original = *given;
    ops.init = on_init;
    ops.flush = on_flush;
    ops.release = on_release;
    ops.write = on_write;
    ops.write_buf = NULL; /* of use only with splice, which costs every small request a second call */
    ops.setxattr = on_setxattr;
    ops.getlk = gfs_added.getlk;
    ops.setlk = gfs_added.setlk;
    ops.flock = gfs_added.flock;
    ops.ioctl = gfs_added.ioctl;
    ops.fallocate = gfs_added.fallocate;
    ops.lseek = gfs_added.lseek;
    ops.copy_file_range = gfs_added.copy_file_range;
    return &ops;
}

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
struct fuse_session *fuse_session_new_versioned(struct fuse_args *args, const struct fuse_lowlevel_ops *ops,
                                                size_t size, struct libfuse_version *version, void *data) {
    return gfs_session = REAL(fuse_session_new_versioned)(args, extend(ops), size, version, data);
}
#else
struct fuse_session *fuse_session_new(struct fuse_args *args, const struct fuse_lowlevel_ops *ops,
                                      size_t size, void *data) {
    return gfs_session = REAL(fuse_session_new)(args, extend(ops), size, data);
}
#endif

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Reads the next request, and returns its opcode or minus an errno. It keeps trying for `linger_ns` without
 * sleeping, because to sleep and be woken costs more than to serve a request. */
static int gfs_receive(int fd, long linger_ns) {
    int64_t deadline = now_ns() + linger_ns;
    while (read(fd, &request, sizeof request) < 0) {
        if (errno != EAGAIN || now_ns() >= deadline)
            return -errno;
        sched_yield();
    }
    return request.header.opcode;
}

static uint64_t gfs_interrupted(void) {
    return ((struct fuse_interrupt_in *)request.body)->unique;
}

/* pyfuse3 gets here only after gfs_receive, so these two hand libfuse the request that is already read. */
int fuse_session_receive_buf(struct fuse_session *session, struct fuse_buf *unused) {
    return request.header.len;
}

void fuse_session_process_buf(struct fuse_session *session, const struct fuse_buf *unused) {
    static __typeof__(&fuse_session_process_buf) process;
    struct fuse_buf buffer = {.size = request.header.len, .mem = &request};
    if (!process)
        process = REAL(fuse_session_process_buf);
    process(session, &buffer);
}
