"""Real etcd members on loopback."""

import datetime
import ipaddress
import signal
import subprocess

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from processes import HOST, free_address, send_signal


def make_certificates(folder):
    """An authority, and one certificate of it that serves for both ends. Returns the three files."""
    folder.mkdir(exist_ok=True)
    now, keys = datetime.datetime.now(datetime.UTC), [ec.generate_private_key(ec.SECP256R1()) for _ in "ab"]
    names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in ("authority", "member")]
    extensions = [
        x509.BasicConstraints(ca=True, path_length=None),
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]),
    ]
    files = [folder / name for name in ("ca.pem", "cert.pem", "key.pem")]
    day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
    for file, name, key, extension in zip(files, names, keys, extensions, strict=False):
        builder = x509.CertificateBuilder(
            names[0], name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        file.write_bytes(
            builder.add_extension(extension, False).sign(keys[0], hashes.SHA256()).public_bytes(pem)
        )
    files[2].write_bytes(
        keys[1].private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


class EtcdCluster:
    """Callers need not wait for it: the product's calls wait until it answers."""

    def __init__(self, folder, size=1, tls=False):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        addresses = [free_address() for _ in range(2 * size)]
        self.members, self._peers = addresses[:size], addresses[size:]
        self.certificates = make_certificates(folder) if tls else None
        self.processes = {}
        for number in range(size):
            self.start(number)

    @property
    def options(self):
        """For `gfs master`."""
        files = zip(("--etcd-ca", "--etcd-cert", "--etcd-key"), self.certificates or (), strict=False)
        return ["--etcd", ",".join(self.members), *(f"{option}={file}" for option, file in files)]

    def start(self, number):
        url = f"{'https' if self.certificates else 'http'}://{self.members[number]}"
        flags = {
            "name": number,
            "data-dir": self.folder / str(number),
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": f"http://{self._peers[number]}",
            "initial-advertise-peer-urls": f"http://{self._peers[number]}",
            "initial-cluster": ",".join(f"{at}=http://{peer}" for at, peer in enumerate(self._peers)),
        }
        if self.certificates:
            flags |= zip(("trusted-ca-file", "cert-file", "key-file"), self.certificates, strict=True)
            flags["client-cert-auth"] = "true"
        with open(self.folder / f"{number}.log", "ab") as log:
            command = ["etcd", *(f"--{name}={value}" for name, value in flags.items())]
            self.processes[number] = subprocess.Popen(command, stdout=log, stderr=log)

    def freeze(self, number):
        send_signal(self.processes[number], signal.SIGSTOP)

    def thaw(self, number):
        self.processes[number].send_signal(signal.SIGCONT)

    def kill(self, number):
        process = self.processes.pop(number)
        process.kill()
        process.wait()

    def close(self):
        for number in list(self.processes):
            self.kill(number)
