"""The services of infra/compose.yaml as processes, each with its own network namespace and scratch folder.

The namespaces share one bridge and have no route to anywhere else.
"""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import yaml

from helpers import ROOT

HOSTS = ("postgres", "s3", "mlflow", "head", "worker", "laptop")
SERVICES = yaml.safe_load((ROOT / "infra/compose.yaml").read_text())["services"]
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
CAN_RUN = os.geteuid() == 0 and POSTGRES and all(map(shutil.which, ("ip", "unshare", "weed")))

_SECRETS = ("RAY_AUTH_TOKEN", "MLFLOW_PASSWORD", "MLFLOW_SECRET", "POSTGRES_PASSWORD", "S3_SECRET", "S3_SIGNING_KEY")
_HEALTH = {"s3": "8333/healthz", "mlflow": "5000/health"}
_PASSED_ON = ("PATH", "LANG", "OMP_NUM_THREADS", "OMP_WAIT_POLICY")
# Each host finds its own folder at one path, and no other's. Only the laptop has our package.
_BOOT = """
mount --bind "$LAB/hosts" /etc/hosts
mount --bind "$LAB/disks/$HOST" "$LAB/s"
mount -t tmpfs none "$LAB/disks"
mount -t tmpfs none /dev/shm
hostname "$HOST"
[ "$HOST" = laptop ] || mount -t tmpfs none "$PACKAGE"
cd "$FOLDER"
"$@" & wait $!
"""


def address(host):
    return f"10.77.0.{HOSTS.index(host) + 1}"


def wait_for(condition, what, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.2)
    return found


class Lab:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))  # Short, for the paths of Ray's sockets.
        self.scratch = self.folder / "s"
        self.secrets = {name: secrets.token_hex(16) for name in _SECRETS} | {"WORKER_CPUS": "1"}
        self._running = {}

    def __enter__(self):
        try:
            self._wire()
            self._create_database()
            self.start("postgres", "s3", "head")
            self.run("laptop", SERVICES["buckets"]["command"], self.variables("buckets"))
            self.start("mlflow", "worker")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill(*self._running)
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", self._namespace(host)], capture_output=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, *hosts):
        for host in hosts:
            with (self.folder / f"{host}.log").open("w") as log:
                self._running[host] = self.spawn(host, self._command(host), self.variables(host), stdout=log)
        for host in hosts:
            wait_for(lambda host=host: self._is_up(host), host)

    def kill(self, *hosts):
        """As a power cut would: all of a host's processes end with its first one."""
        for host in hosts:
            process = self._running.pop(host)
            family = process.children(recursive=True) if process.poll() is None else []
            process.kill()
            process.wait()
            wait_for(lambda family=family: not any(map(_is_alive, family)), f"the end of {host}")

    def processes(self, host, text):
        """Those of the host whose command line holds the text."""
        found = []
        for process in self._running[host].children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [process] if text in " ".join(process.cmdline()) else []
        return found

    def variables(self, service):
        return {name: self._filled(str(value)) for name, value in SERVICES[service]["environment"].items()}

    def spawn(self, host, command, variables, stdout=subprocess.PIPE):
        own = {name: str(self.scratch) for name in ("HOME", "TMPDIR", "RAY_TMPDIR", "FOLDER")}
        own |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        own |= {"LAB": str(self.folder), "HOST": host, "PACKAGE": str(ROOT / "platform")}
        own |= {"PATH": f"{Path(sys.executable).parent}:{own['PATH']}", "PYTHONUNBUFFERED": "1"}
        own |= {"RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0", "MLFLOW_DISABLE_TELEMETRY": "true"}
        own |= {"RAY_worker_niceness": "0", "MLFLOW_MODEL_CATALOG_URI": "", "RAY_health_check_period_ms": "1000"}
        if host == "laptop":
            own |= {"FOLDER": str(ROOT), "PYTHONPATH": own["PACKAGE"]}
        apart = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        return psutil.Popen(
            ["ip", "netns", "exec", self._namespace(host), *apart, "bash", "-ec", _BOOT, host, *map(str, command)],
            env=own | variables, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.STDOUT, text=True,
        )  # fmt: skip

    def run(self, host, command, variables):
        process = self.spawn(host, command, variables)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == 0, output
        return output

    @contextlib.contextmanager
    def on(self, host):
        """This thread's new connections to loopback reach that host."""
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self._namespace(host)).open() as there:
            os.setns(there, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(home, os.CLONE_NEWNET)

    def disk(self, host):
        return self.folder / "disks" / host

    def _namespace(self, host):
        return f"{self.folder.name}-{host}"

    def _wire(self):
        self.folder.chmod(0o755)
        self.scratch.mkdir()
        names = [f"{address(host)} {host}" for host in HOSTS]
        (self.folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
        switch = self._namespace(HOSTS[0])
        for host in HOSTS:
            self.disk(host).mkdir(parents=True)
            (self.disk(host) / "ray_bootstrap_config.yaml").write_text("{}")
            own = self._namespace(host)
            lines = [f"netns add {own}", f"-n {own} link set lo up"]
            if own == switch:
                lines += [f"-n {own} link add eth0 type bridge"]
            else:
                lines += [f"-n {own} link add eth0 type veth peer name to-{host} netns {switch}"]
                lines += [f"-n {switch} link set to-{host} master eth0 up"]
            for line in [*lines, f"-n {own} address add {address(host)}/24 dev eth0", f"-n {own} link set eth0 up"]:
                subprocess.run(["ip", *line.split()], check=True)

    def _create_database(self):
        disk = self.disk("postgres")
        (disk / "password").write_text(self.secrets["POSTGRES_PASSWORD"])
        shutil.chown(disk, "postgres")
        options = ["--username=mlflow", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--encoding=UTF8"]
        self.run("postgres", self._as_postgres("initdb", *options, "data"), {})
        with (disk / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")
        create = shlex.join(map(str, self._as_postgres("postgres", "--single", "-D", "data", "postgres")))
        self.run("postgres", ["sh", "-c", f"echo CREATE DATABASE mlflow | {create}"], {})

    def _as_postgres(self, program, *arguments):
        return ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", POSTGRES / program, *arguments]

    def _command(self, host):
        if host == "postgres":
            return self._as_postgres("postgres", "-D", "data", "-h", "*", "-k", self.scratch)
        service = SERVICES[host]
        command = shlex.split(self._filled(f"{service.get('entrypoint', '')} {service['command']}"))
        node = [f"--node-ip-address={address(host)}", "--num-cpus=1", "--object-store-memory=500000000"]
        return command + {"head": node, "worker": node, "mlflow": ["--workers=1"]}.get(host, [])

    def _filled(self, text):
        text = re.sub(r"\$\{(\w+):[-?]([^}]*)\}", lambda found: self.secrets.get(found[1], found[2]), text)
        return text.replace("/opt/cytoray", str(ROOT / "infra")).replace("-dir=/data", f"-dir={self.scratch}")

    def _is_up(self, host):
        log = (self.folder / f"{host}.log").read_text()
        assert self._running[host].poll() is None, log
        if host in ("postgres", "head", "worker"):
            return "ready to accept connections" in log or "Ray runtime started" in log
        with self.on(host), contextlib.suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open(f"http://127.0.0.1:{_HEALTH[host]}", timeout=5).status == 200
        return False


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
