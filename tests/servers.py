"""A real Chroma server and a real PostgreSQL on loopback, and the fixtures that start them."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import pytest

PASSWORD = "correct-horse-battery"
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def postgres_programs():
    """The folder of Debian's newest PostgreSQL, if there is one."""
    folders = Path("/usr/lib/postgresql").glob("*/bin")
    return max(folders, key=lambda folder: float(folder.parent.name), default=None)


class Server:
    """A process with a temporary folder. It can be stopped and started again on its port."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__}-"))
        self.port = free_port()
        self.account = {}
        self.process = None

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder, **self.account
            )
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError, psycopg.OperationalError):
                return self.ping()
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class ChromaServer(Server):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def command(self):
        chroma = Path(sys.executable).with_name("chroma")
        return [chroma, "run", "--path", "data", "--host", "127.0.0.1", "--port", str(self.port)]

    def ping(self):
        httpx.get(f"{self.url}/api/v2/heartbeat").raise_for_status()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        databases = f"{self.url}/api/v2/tenants/default_tenant/databases"
        httpx.post(databases, json={"name": name}, timeout=60).raise_for_status()
        return f"{self.url}?database={name}"


class PostgresServer(Server):
    stop_signal = signal.SIGQUIT  # An immediate shutdown, which ends its children too.

    def __init__(self):
        super().__init__()
        self.programs = postgres_programs()
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U tester -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        subprocess.run(
            [self.programs / "initdb", *options.split()],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self.account,
        )

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def command(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        return [self.programs / "postgres", *options.split()]

    def ping(self):
        psycopg.connect(self.url("postgres")).close()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class PgBouncer(Server):
    """In transaction mode, with three connections for all of its clients to share."""

    def __init__(self, postgres, database):
        super().__init__()
        self.account = postgres.account
        self.url = postgres.url(database).replace(f":{postgres.port}/", f":{self.port}/")
        (self.folder / "users").write_text(f'"tester" "{PASSWORD}"')
        (self.folder / "settings.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\n"
        )
        self.folder.chmod(0o755)

    def command(self):
        return [PGBOUNCER, "settings.ini"]

    def ping(self):
        psycopg.connect(self.url).close()


def require(found, package):
    if not found:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{package} is not installed: apt-get install {package}")


@pytest.fixture(scope="session")
def chroma_server():
    with ChromaServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    require(postgres_programs(), "postgresql")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def cluster(postgres_server, chroma_server):
    """`SemanticIndex` arguments for an empty database on each server."""
    return {"database_url": postgres_server.new_database(), "chroma": chroma_server.new_database()}
