"""Every call in the system: its number, its messages, and the roles that may make it."""

from gfs_proto import admin_pb2 as admin
from gfs_proto import chunkserver_pb2 as chunk
from gfs_proto import master_pb2 as master
from gfs_proto import standby_pb2 as standby
from gfs_proto.identity import Role
from gfs_proto.master_pb2 import Nothing, Result
from gfs_proto.rpc import Method

# Client to master
HELLO = Method(1, master.Hello, master.Welcome, Role.CLIENT)
RESUME = Method(2, master.Resume, Nothing, Role.CLIENT)
KEEP_ALIVE = Method(3, master.KeepAlive, Nothing, Role.CLIENT)
GOODBYE = Method(4, master.Goodbye, Nothing, Role.CLIENT)
FORGET = Method(5, master.Forget, Nothing, Role.CLIENT)
LOOKUP = Method(10, master.Lookup, Result, Role.CLIENT)
GET_ATTR = Method(11, master.GetAttr, Result, Role.CLIENT)
LIST = Method(12, master.List, Result, Role.CLIENT)
OPEN = Method(13, master.Open, Result, Role.CLIENT)
SET_ATTR = Method(14, master.SetAttr, Result, Role.CLIENT)
MAKE = Method(15, master.Make, Result, Role.CLIENT)
LINK = Method(16, master.Link, Result, Role.CLIENT)
REMOVE = Method(17, master.Remove, Result, Role.CLIENT)
RENAME = Method(18, master.Rename, Result, Role.CLIENT)
SET_XATTR = Method(19, master.SetXattr, Result, Role.CLIENT)
MEASURE = Method(20, master.Measure, Result, Role.CLIENT)
SET_LOCK = Method(21, master.SetLock, Result, Role.CLIENT)
TEST_LOCK = Method(22, master.TestLock, Result, Role.CLIENT, slow=True)
LOCATE = Method(23, master.Locate, Result, Role.CLIENT)
GET_LEASE = Method(24, master.GetLease, Result, Role.CLIENT)
RECOVER = Method(25, master.Recover, Result, Role.CLIENT)
REPORT = Method(26, master.Report, Result, Role.CLIENT)
LOCATE_WHOLE = Method(27, master.LocateWhole, Result, Role.CLIENT)
CLAIM_LOCKS = Method(28, master.ClaimLocks, Result, Role.CLIENT)
RETURN_LOCKS = Method(29, master.ReturnLocks, Result, Role.CLIENT)
CONFIGURE = Method(30, admin.Configure, Result, Role.CLIENT, slow=True)
SNAPSHOT = Method(31, admin.Snapshot, Result, Role.CLIENT, slow=True)
DELETE_SNAPSHOT = Method(32, admin.DeleteSnapshot, Result, Role.CLIENT)
LIST_SNAPSHOTS = Method(33, admin.ListSnapshots, admin.SnapshotList, Role.CLIENT)
LIST_TRASH = Method(34, admin.ListTrash, admin.TrashList, Role.CLIENT)
RESTORE = Method(35, admin.Restore, Result, Role.CLIENT)
PURGE = Method(36, admin.Purge, Result, Role.CLIENT)
GET_STATUS = Method(37, admin.GetStatus, admin.Status, Role.CLIENT)

# Administrator to master
LIST_CLIENTS = Method(40, admin.ListClients, admin.Clients, Role.ADMIN)
EVICT = Method(41, admin.Evict, Nothing, Role.ADMIN, slow=True)
DRAIN = Method(42, admin.Drain, admin.Status.Chunkserver, Role.ADMIN)
ISSUE = Method(43, admin.Issue, admin.Issued, Role.ADMIN)
LIST_CREDENTIALS = Method(44, admin.ListCredentials, admin.CredentialList, Role.ADMIN)
REVOKE = Method(45, admin.Revoke, Nothing, Role.ADMIN)
CONFIRM = Method(46, admin.Confirm, Nothing, Role.ADMIN)
AUDIT = Method(47, admin.Audit, admin.Audited, Role.ADMIN, slow=True)
AUDIT_TABLES = Method(48, admin.AuditTables, admin.Audited, Role.ADMIN, slow=True)
BACKUP = Method(55, standby.Backup, standby.Page, Role.ADMIN)

# Chunkserver to master
REGISTER = Method(70, chunk.Register, chunk.Registered, Role.CHUNKSERVER)
HEARTBEAT = Method(71, chunk.Heartbeat, chunk.Orders, Role.CHUNKSERVER)

TO_MASTER = [method for method in list(globals().values()) if isinstance(method, Method)]

# Master to master
COPY = Method(56, standby.Copy, standby.Page, Role.MASTER)

# Master to client
INVALIDATE = Method(60, master.Invalidate, master.Invalidated, Role.MASTER)
RECALL_LOCKS = Method(61, master.RecallLocks, Nothing, Role.MASTER)

# Master to chunkserver
FENCE = Method(80, chunk.Fence, chunk.Replica, Role.MASTER)
CLONE = Method(81, chunk.Clone, chunk.Replica, Role.MASTER, slow=True)
FORK = Method(82, chunk.Fork, chunk.Replica, Role.MASTER)
DELETE = Method(83, chunk.Delete, Nothing, Role.MASTER, slow=True)
INVENTORY = Method(84, chunk.Inventory, chunk.Holdings, Role.MASTER)
VERIFY = Method(85, chunk.Verify, chunk.Verified, Role.MASTER, slow=True)

# To chunkservers, from clients and from each other
READ = Method(90, chunk.Read, chunk.Data, Role.CLIENT | Role.CHUNKSERVER)
PUSH = Method(91, chunk.Push, chunk.Pushed, Role.CLIENT | Role.CHUNKSERVER)
MUTATE = Method(92, chunk.Mutate, chunk.Mutated, Role.CLIENT)
APPLY = Method(93, chunk.Apply, Nothing, Role.CHUNKSERVER)
DESCRIBE = Method(94, chunk.Describe, chunk.Description, Role.CHUNKSERVER)
