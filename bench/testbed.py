"""Each file system with three replicas and two mounts, on machines that are network namespaces."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

MACHINES = "meta", "disk1", "disk2", "disk3", "writer", "reader"
DISKS, CLIENTS = MACHINES[1:4], MACHINES[4:]


class Testbed:
    """The namespaces share a bridge, and have no way out."""

    def __init__(self, folder, link=""):
        self.folder = Path(folder)
        self._link = link
        self._prefix = f"gfsbench{os.getpid()}"

    def address(self, machine):
        return f"10.88.0.{MACHINES.index(machine) + 1}"

    def path(self, machine, *names):
        return self.folder.joinpath(machine, *names)

    def __enter__(self):
        hub = f"{self._prefix}-hub"
        steps = [f"ip netns add {hub}", f"ip -n {hub} link add name bridge0 up type bridge"]
        for machine in MACHINES:
            space = f"{self._prefix}-{machine}"
            self.path(machine).mkdir()
            steps += [
                f"ip netns add {space}",
                f"ip -n {hub} link add {machine} up master bridge0 type veth peer name wire netns {space}",
                f"ip -n {space} address add {self.address(machine)}/24 dev wire",
                *(f"ip -n {space} link set {device} up" for device in ("wire", "lo")),
            ]
            for where, device in ((hub, machine), (space, "wire")) if self._link else ():
                steps.append(
                    f"tc -n {where} qdisc add dev {device} root tbf rate {self._link} burst 1mb latency 25ms"
                )
        with contextlib.ExitStack() as undo:
            undo.push(self)
            for step in steps:
                subprocess.run(step.split(), check=True)
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for client in CLIENTS:
            subprocess.run(["umount", "--lazy", self.path(client)], stderr=subprocess.DEVNULL, check=False)
        for space in (f"{self._prefix}-{name}" for name in (*MACHINES, "hub")):
            listed = subprocess.run(["ip", "netns", "pids", space], capture_output=True, check=False)
            for pid in listed.stdout.split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", space], check=False)
        time.sleep(1)  # so that nothing still writes to the folder when it is removed

    def start(self, machine, *command):
        enter = ["nsenter", f"--net=/run/netns/{self._prefix}-{machine}"]
        env = os.environ | {"GFS_CREDENTIALS": str(self.folder / "credentials.pem")}
        with open(self.folder / f"{machine}.log", "ab") as log:
            return subprocess.Popen(
                [*enter, *command], cwd=self.folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def insist(self, machine, *command):
        """Repeat a command until what it needs has started."""
        for _ in range(90):
            if self.start(machine, *command).wait() == 0:
                return
            time.sleep(0.5)
        raise SystemExit(f"{command} keeps failing:\n{(self.folder / f'{machine}.log').read_text()[-2000:]}")

    def await_port(self, machine, port):
        self.insist("writer", "bash", "-c", f"exec 3<>/dev/tcp/{self.address(machine)}/{port}")


def gfs(bed, insecure=False):
    master, flags = f"{bed.address('meta')}:7100", ["--insecure"] * insecure
    bed.start("meta", "gfs", "master", "--dir", bed.path("meta"), "--listen", master, *flags)
    bed.await_port("meta", 7100)
    for disk in DISKS:
        place = "--dir", bed.path(disk), "--listen", bed.address(disk)
        bed.start(disk, "gfs", "chunkserver", "--master", master, *place, *flags)
    bed.insist("writer", "gfs", "status", "--master", master, *flags)
    for disk in DISKS:
        bed.await_port(disk, 7200)
    for client in CLIENTS:
        bed.insist(
            client, "mount.gfs", master, bed.path(client), "-o", "insecure" if insecure else "defaults"
        )


def moosefs(bed):
    def configure(machine, **settings):
        settings |= {
            "DATA_PATH": bed.path(machine),
            "WORKING_USER": "root",
            "WORKING_GROUP": "root",
            "NICE_LEVEL": 0,
        }
        bed.path(machine, "settings").write_text(
            "".join(f"{key} = {value}\n" for key, value in settings.items())
        )
        return "-f", "-c", bed.path(machine, "settings")

    bed.path("meta", "metadata.mfs").write_text("MFSM NEW")
    bed.path("meta", "exports").write_text("* / rw,alldirs,admin,maproot=0\n")
    bed.start("meta", "mfsmaster", *configure("meta", EXPORTS_FILENAME=bed.path("meta", "exports")))
    bed.await_port("meta", 9420)
    for disk in DISKS:
        bed.path(disk, "chunks").mkdir()
        bed.path(disk, "disks").write_text(f"{bed.path(disk, 'chunks')}\n")
        options = configure(disk, MASTER_HOST=bed.address("meta"), HDD_CONF_FILENAME=bed.path(disk, "disks"))
        bed.start(disk, "mfschunkserver", *options)
    time.sleep(5)  # a chunk made before all three have joined would get fewer copies
    for client in CLIENTS:
        bed.insist(client, "mfsmount", bed.path(client), "-H", bed.address("meta"), "-o", "mfsnice=0")
    bed.insist("writer", "mfssetgoal", "3", bed.path("writer"))


def glusterfs(bed):
    for disk in DISKS:
        places = {"working-directory": "state", "run-directory": "run", "glusterd-sockfile": "control"}
        options = [f"--xlator-option=management.{key}={bed.path(disk, name)}" for key, name in places.items()]
        files = f"--pid-file={bed.path(disk, 'pid')}", f"--log-file={bed.path(disk, 'log')}"
        bed.start(disk, "glusterd", "--no-daemon", *files, *options)
    gluster = DISKS[0], "gluster", "--mode=script", f"--glusterd-sock={bed.path(DISKS[0], 'control')}"
    for disk in DISKS[1:]:
        bed.insist(*gluster, "peer", "probe", bed.address(disk))
    bricks = [f"{bed.address(disk)}:{bed.path(disk, 'brick')}" for disk in DISKS]
    bed.insist(*gluster, "volume", "create", "bench", "replica", "3", *bricks, "force")
    bed.insist(*gluster, "volume", "start", "bench")
    time.sleep(3)
    for client in CLIENTS:
        source, log = f"{bed.address(DISKS[0])}:/bench", f"log-file={bed.folder / client}.log"
        bed.insist(client, "mount", "-t", "glusterfs", "-o", log, source, bed.path(client))


def seaweedfs(bed):
    meta, home = bed.address("meta"), bed.path("meta")
    sizing = "-defaultReplication=002", "-volumeSizeLimitMB=1024"
    bed.start("meta", "weed", "master", f"-ip={meta}", f"-mdir={home}", "-telemetry=false", *sizing)
    for disk in DISKS:
        place = f"-ip={bed.address(disk)}", f"-dir={bed.path(disk)}"
        bed.start(disk, "weed", "volume", f"-master={meta}:9333", "-max=40", *place)
    store = f"-defaultStoreDir={home}", f"-localSocket={home}/socket"
    bed.start("meta", "weed", "filer", f"-ip={meta}", f"-master={meta}:9333", *store)
    bed.await_port("meta", 18888)
    time.sleep(15)  # for its master's election
    for client in CLIENTS:
        private = f"-cacheDir={bed.folder / client}.cache", f"-localSocket={bed.folder / client}.socket"
        bed.start(client, "weed", "mount", f"-filer={meta}:8888", f"-dir={bed.path(client)}", *private)
        bed.insist(client, "mountpoint", "--quiet", bed.path(client))


SYSTEMS = {
    "gfs": gfs,
    "gfs-insecure": lambda bed: gfs(bed, insecure=True),
    "moosefs": moosefs,
    "glusterfs": glusterfs,
    "seaweedfs": seaweedfs,
}
