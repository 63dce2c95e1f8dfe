"""Every size, bound and period, with its reason."""

from typing import Final

KIB: Final = 1 << 10
MIB: Final = 1 << 20
GIB: Final = 1 << 30

MASTER_PORT: Final = 7100
CHUNKSERVER_PORT: Final = 7200

# Files and chunks
CHUNK_BYTES: Final = 64 * MIB  # §2.5
BLOCK_BYTES: Final = 64 * KIB  # the most that one stored checksum covers (§5.2)
RECORD_BYTES_MAX: Final = CHUNK_BYTES // 4  # so a chunk sealed short is still three quarters full (§3.3)
FILE_BYTES_MAX: Final = 1 << 62  # an offset plus a chunk still fits a signed 64-bit integer
NAME_BYTES_MAX: Final = 255  # as on Linux's own file systems
PATH_BYTES_MAX: Final = 4095
LINKS_MAX: Final = 65_000
SYMLINK_HOPS_MAX: Final = 40
XATTR_BYTES_MAX: Final = 64 * KIB  # one value; the kernel's limit
XATTRS_BYTES_MAX: Final = 256 * KIB  # all of a file's, which travel with its attributes
XATTRS_MAX: Final = 250  # names of any length then fit the kernel's 64 KiB listing
REPLICAS_MAX: Final = 9

# Storage
MEMTABLE_BYTES_MAX: Final = 16 * MIB  # also bounds the log that a start replays
MEMTABLE_BYTES_MIN: Final = 1 * MIB  # between the two, a 64th of the file system
MEMTABLES_MAX: Final = 6  # for each column family; syncs slow down at half as many
DISK_CACHE_BYTES: Final = 96 * MIB  # RocksDB's blocks, indexes and filters together
DISK_OPEN_FILES_MAX: Final = 4096  # for each database; an open file keeps its index in memory
DISK_RESERVE_BYTES_MAX: Final = 512 * MIB  # twice the largest compaction; an eighth of a smaller disk
DISK_RETRY_SECONDS: Final = 1.0  # between tries to write to a full disk, each of which replays the log
DISK_BACKLOG_WAIT_SECONDS: Final = 1.0  # the most that one sync waits for flushes and compactions
INLINE_SYNC_SECONDS_MAX: Final = 0.002  # slower syncs are worth the hop to a thread
HEAP_SLACK_BYTES: Final = 64 * MIB  # freed memory that a chunkserver keeps for its next large buffers
FRAGMENTS_MAX: Final = 32  # of one block; a read fetches each of them
RUN_BYTES_MIN: Final = 512 * KIB  # below this, the syncs of a new file cost more than the log does
RUN_PIECE_BYTES_MIN: Final = 16 * KIB  # smaller pieces tend to be overwritten or merged soon
REPLICA_STATES_CACHED_MAX: Final = 16_384  # about 10 MiB
TOMBSTONE_SECONDS: Final = 600.0  # outlasts any request that was in flight when a replica was deleted
SWEEP_PAUSE_SECONDS: Final = 1.0  # lets deletions gather, so that one compaction serves many
SWEEP_RUNS_MAX: Final = 64  # in one compaction
SWEEP_COPY_BYTES_MAX: Final = 8 * MIB  # live bytes that one compaction copies; fits a small disk's reserve
SCAN_KEYS_MAX: Final = 1024  # read at once, so that other tasks get their turn

# Calls between processes
CALL_SECONDS: Final = 30.0  # a call that names no deadline ends after this
CONNECT_SECONDS: Final = 2.0  # long enough for one lost SYN
SLOW_CALL_SECONDS: Final = 1.0  # a slower call is logged at both ends
DEADLINE_SLACK_SECONDS: Final = 0.05  # deadlines this close together share one sweep
KEEPALIVE_IDLE_SECONDS: Final = 1.0  # a silent connection is pinged after this
KEEPALIVE_ANSWER_SECONDS: Final = 2.0  # and dropped if the ping goes unanswered for this long
LINGER_SECONDS: Final = 0.5  # how long a closed connection may take to deliver its last frame
MESSAGE_BYTES_MAX: Final = 20 * MIB  # one call or reply with its payload: the largest record, and room over
MESSAGE_OVERHEAD_BYTES: Final = 256  # charged for each queued message, so that empty ones are bounded too
FRAME_BATCH_BYTES: Final = 1 * MIB  # messages share a frame up to here; larger frames fall out of the cache
FRAME_MESSAGES_MAX: Final = 1024  # so that one frame holds the event loop for milliseconds only
FRAME_INDEX_BYTES_MAX: Final = 64 * KIB  # fits that many envelopes, and is checked before they are parsed
UNANSWERED_CALLS_MAX: Final = 16_384  # from one peer; above what a mount keeps in flight, lock waits included
UNANSWERED_BYTES_MAX: Final = 256 * MIB  # what those calls may hold in memory
SEND_PAUSE_BYTES: Final = 32 * MIB  # a server reads no more from a peer that leaves this much unread
SEND_QUEUE_BYTES_MAX: Final = 384 * MIB  # a peer this far behind is dropped
CREDENTIALS_BYTES_MAX: Final = 64 * KIB  # four PEM blocks and a longest path, several times over
CREDENTIALS_DAYS: Final = 3650  # an expiry stops a cluster, and revocation covers a lost file
AUTHORITY_DAYS: Final = 36_500  # outlives all that it signs
CLOCK_SKEW_SECONDS: Final = 86_400  # a new certificate is backdated, for machines whose clocks lag

# The mount's side of the kernel
FUSE_BACKGROUND_MAX: Final = 256  # read-ahead and releases in flight; other requests are one per caller
FUSE_READ_AHEAD_BYTES: Final = 4 * MIB  # keeps a few whole requests in flight for a sequential reader
FUSE_TURN_SECONDS: Final = 0.0005  # how long a run of requests may keep other tasks waiting
FUSE_LINGER_NANOSECONDS: Final = 50_000  # a busy caller's next request comes sooner than this
FUSE_IDLE_WORKERS_MAX: Final = 64  # spares a burst of waiting requests the cost of new tasks
FUSE_LOCK_WAITERS_MAX: Final = 10_000  # each holds a task; past this a wait gives ENOLCK
FUSE_SIGNAL_POLL_SECONDS: Final = 0.2  # Ctrl-C feels prompt
FUSE_STOP_SECONDS: Final = 5.0  # for dirty pages, and again for calls in flight, when a mount stops
DEPTH_MAX: Final = 4096  # directories; every change updates the totals of each one above it
LOCKS_PER_FILE_MAX: Final = 4096  # a file's locks are stored, and searched, as one record
TRASH_KEEP_SECONDS: Final = 3 * 24 * 3600  # §4.4

# Sessions. A client that is cut off stops trusting its caches, and then its kernel does, before it expires.
SESSION_SECONDS: Final = 9.0
TRUST_SECONDS: Final = 7.0
KERNEL_CACHE_SECONDS: Final = 1.0
KEEPALIVE_SECONDS: Final = 0.5  # so that most of a session's time is left when its connection breaks
SESSIONS_MAX: Final = 10_000
SESSION_CLAIMS_MAX: Final = 1_000_000  # inodes that the master tracks for one session
SESSION_RESULTS_MAX: Final = 65_536  # results kept for one session's retries
ORPHAN_SECONDS: Final = 2.0  # lets an `open` that has just looked up a removed file still find it
SPARES_MAX: Final = 64  # handed out at once, for deferred creations
RIGHT_IDLE_SECONDS: Final = 0.3  # an unused right to defer is handed back after one or two of these
FILE_NAME_SECONDS: Final = 0.25  # how long the kernel keeps a quiet file's name; a change may wait that long
LAPSED_NAME_SECONDS: Final = 0.05  # the wait to take back an older one, whose directory a caller may hold
DEFER_SECONDS: Final = 0.02  # how long a deferred call waits for company
DEFER_BATCH: Final = 16  # or until so many wait, so that the master works while the client does
DEFERRED_MAX: Final = 256  # unanswered at once
MASTER_RESERVE_BYTES: Final = (
    32 * MIB
)  # below this the master makes nothing new, so that removing still works
INVENTORY_SECONDS: Final = 6 * 3600.0  # between full comparisons of a chunkserver with the chunk table
LOCK_WAIT_SECONDS: Final = 10.0  # one call's wait for a lock; the client then asks again
CUSTODY_CALLS_MIN: Final = 8  # lock calls on a file within RIGHT_IDLE_SECONDS; custody costs two more
CUSTODY_PAUSE_SECONDS: Final = 5.0  # after a recall, so that a slow client gets its turn too

# Chunkservers, as the master sees them
LEASE_SECONDS: Final = 60  # §3.1
TICKET_SECONDS: Final = 600
HEARTBEAT_SECONDS: Final = 1.0
SILENCE_SECONDS: Final = 30.0  # connected but mute; long, since a slow disk is not a dead server
GATHER_SECONDS: Final = 3.0  # how long a starting master waits for the chunkservers that it knows
FENCE_SECONDS: Final = 20.0
CLONE_SECONDS: Final = 120.0
REPAIR_GRACE_SECONDS: Final = 20.0  # a restart shorter than this copies only what changed meanwhile
LONE_REPLICA_SECONDS: Final = 20.0  # a mutation on one replica alone waits so long for the other members
CLONES_PER_SERVER_MAX: Final = 3  # each holds up to a chunk in memory (§4.3)
REPAIRS_MAX: Final = 32  # in the whole cluster
ROOM_BYTES_MIN: Final = RECORD_BYTES_MAX  # a server with less is full, as it might refuse a mutation
REBALANCE_SPREAD: Final = 0.1  # how far a server's fill may lie from the mean, as a part of it

# Pages and slices of work, each a few milliseconds of one process
LIST_PAGE_ENTRIES: Final = 512
LIST_PAGE_BYTES: Final = MIB
PLACES_PAGE: Final = 256
INVENTORY_PAGE: Final = 2048
SLICE_ITEMS: Final = 128

# The data path
DATA_WAIT_SECONDS: Final = 60.0  # for enough chunkservers, before EIO
MESSAGE_BYTES: Final = MIB  # one push or read: small enough to stay in the processor's cache
READ_BYTES_MAX: Final = 4 * MIB
INLINE_BYTES_MAX: Final = 512 * KIB  # less data than this rides in the mutation itself
MUTATION_BYTES: Final = 8 * MIB  # what a streaming writer commits at once
MUTATION_SPANS_MAX: Final = 16_384  # spans or records
PUSH_BUFFER_BYTES: Final = 256 * MIB  # per chunkserver (§3.1)
STAGED_MUTATIONS_MAX: Final = 4  # per chunkserver, waiting in memory for its disk
PUSH_SECONDS: Final = 60.0  # pushed data that no mutation has used is then dropped
SCRUB_BYTES_PER_SECOND: Final = 8 * MIB  # while idle: 4 TB in six days, for under 1% of a core
SCRUB_PAUSE_SECONDS: Final = 600.0  # between passes

# Clients
NODES_MAX: Final = 100_000  # cached inodes
NAMES_MAX: Final = 200_000  # cached directory entries
WRITE_BEHIND_SECONDS: Final = 0.1  # how long written data may wait for more
# One committing, one being pushed, one filling. Without room for overheads, that one would stop just short.
WRITE_BEHIND_FILE_BYTES: Final = 3 * MUTATION_BYTES + MIB
WRITE_BEHIND_BYTES: Final = 192 * MIB
READ_AHEAD_FILE_BYTES: Final = 32 * MIB  # several stripes, so that every replica is at work
SCAN_BYTES: Final = 64 * MIB  # past this, a first pass over a file is not kept in the page cache
SCAN_STEP_BYTES: Final = 16 * MIB  # dropped at once, and so far behind the reader
READ_AHEAD_BYTES: Final = 128 * MIB
FAREWELL_SECONDS: Final = 2.0  # for flushing and saying goodbye, when a client is cancelled
PREFETCH_FILE_BYTES_MAX: Final = (
    256 * KIB
)  # smaller files are fetched ahead while a directory is read in order
PREFETCH_DIRECTORIES_MAX: Final = 12  # listed ahead while a tree is walked
STRIPE_BYTES: Final = 8 * MIB  # a long read changes replica this often, so that it uses all their disks
PREFETCH_FILES_MAX: Final = 128  # half are asked for at once, in a few milliseconds of the master
LEASES_HELD_MAX: Final = 1024  # for one file
LEASE_LINGER_SECONDS: Final = 2.0  # an unused lease is kept so long, in case of another append
APPEND_OFFSETS_MAX: Final = 16_384  # remembered for getxattr

# Standby masters. A leader stops serving before anyone may take its place; the gap covers clocks' drift.
LEAD_SECONDS: Final = 4.0  # from the sending of its last write to etcd; outlasts an election among etcd
TAKEOVER_SECONDS: Final = 4.25
LEADER_BEAT_SECONDS: Final = 0.25  # an idle leader writes this often
FOLLOW_SECONDS: Final = 0.2  # between a standby's looks at the log
APPLY_SECONDS_MAX: Final = 10.0  # a leader whose own disk takes longer over an entry gives way
PRESENCE_SECONDS: Final = 1.0  # between a master's reports of how far it has come
ABSENT_SECONDS: Final = 5.0  # a master that is silent for longer is shown as unreachable
LOG_HOLD_SECONDS: Final = 30.0  # the log is kept this long for a silent master, so a restart needs no copy
FORGET_MASTER_SECONDS: Final = 24 * 3600.0
MASTERS_MAX: Final = 64
TRIM_SECONDS: Final = 5.0
TRIM_ENTRIES_MAX: Final = 1024  # in one transaction, which holds up the log for milliseconds
LOG_BYTES_MAX: Final = 256 * MIB  # kept for masters that lag; an eighth of etcd's default quota
LOG_PART_BYTES: Final = 512 * KIB  # etcd takes 1.5 MiB in a request
LOG_PART_OVERHEAD_BYTES: Final = 256  # about what etcd adds to each
LOG_PAGE_PARTS: Final = 128  # read at once
ETCD_TRY_SECONDS: Final = 0.75  # before another member is tried; doubled after each round of failures
ETCD_TRY_SECONDS_MAX: Final = 3.0
RESIGN_SECONDS: Final = 1.0  # a stopping leader tries for so long to spare the others their wait
CHECKPOINTS_MAX: Final = 4  # being copied at once; each pins files on the master's disk

# Monitoring
HTTP_PORT: Final = 7180
HTTP_CONNECTIONS_MAX: Final = 64  # more are closed at once, so that readers cannot use up a server's files
HTTP_SECONDS: Final = 10.0  # for one request and its answer
HTTP_REQUEST_BYTES_MAX: Final = 64 * KIB  # browsers send every cookie of the host
SAMPLE_SECONDS: Final = 2.0  # twice the heartbeat, so that each sample holds a new one
SAMPLES_MAX: Final = 300  # ten minutes of the status page's plots

# The library and the commands that take a path
FIRST_CONTACT_SECONDS: Final = 7.0  # outlasts a change of leader, yet a wrong address is soon told
PIPELINED_CALLS_MAX: Final = 64  # of one bulk operation; enough to share each of the master's syncs
STREAM_BUFFER_BYTES: Final = 128 * KIB  # takes about as long to fetch as the hop to the connection's thread
REPEAT_WINDOW_RECORDS: Final = 100_000  # ids that a record reader remembers: about 20 MiB
REPEAT_WINDOW_BYTES: Final = 64 * MIB  # and how far back, which is what it reads again when it resumes
FOLLOW_POLL_SECONDS: Final = 0.05  # a look at a file that has not grown is answered from the cache
COPY_BLOCK_BYTES: Final = 4 * MIB  # what each copier holds at once
COPY_BATCH_FILES: Final = 32  # small ones, read in one go
COPY_JOBS: Final = 16  # files at once, by default
COPY_JOBS_MAX: Final = 128
