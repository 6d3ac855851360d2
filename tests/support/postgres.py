"""A PostgreSQL server of the tests' own, from Debian's package."""

import glob
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.daemon import wait_for
from tests.support.needs import need, not_quick

PASSWORD = "s3cret-horse"


def program(name):
    found = shutil.which(name, path=":".join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]]))
    need(found, f"{name} (Debian package postgresql)")
    return found


def sql(url, statement, values=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def locked(directory, url):
    """No write gets through to a head's database, of either kind, until this ends."""
    opened = psycopg.connect(url) if url else sqlite3.connect(directory / "state/booter.db")
    with closing(opened) as connection:
        connection.execute("SELECT FROM booter_state FOR UPDATE" if url else "BEGIN IMMEDIATE")
        yield


class Postgres:
    """On a Unix socket. In a namespace, whose command `prefix` is, it also takes TCP with a password."""

    def __init__(self, cleanup, prefix=(), fsync=False):
        not_quick("PostgreSQL", "postgres")
        commands = program("initdb"), program("postgres")
        # Not under pytest's directory, which only we may enter, and whose path is too long for a socket.
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="booter-pg-")))
        self._as_its_user = []
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            shutil.chown(self.directory, "postgres")
            self._as_its_user = ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--clear-groups"]
            self._as_its_user += ["--pdeathsig", "QUIT"]
        data = self.directory / "data"
        subprocess.run(
            [*self._as_its_user, commands[0], "--no-sync", "-A", "trust", "-U", "admin", "-E", "UTF8", data],
            check=True,
            capture_output=True,
            cwd="/",
        )
        (data / "pg_hba.conf").write_text("local all all trust\nhost all all all scram-sha-256\n")
        settings = [f"listen_addresses={'0.0.0.0' if prefix else ''}", f"fsync={fsync}"]
        self._command = [*prefix, *self._as_its_user, commands[1], "-D", data, "-k", self.directory]
        self._command += [word for each in settings for word in ("-c", each)]
        self._numbers = itertools.count()
        self.process = None
        cleanup.callback(self.kill)
        self.start()
        sql(self.admin_url(), f"CREATE ROLE booter LOGIN PASSWORD '{PASSWORD}'")

    def admin_url(self, name="postgres"):
        return f"postgresql://admin@/{name}?host={self.directory}"

    def new_database(self, host=None):
        """Its URL, for a role that owns it and has no other right."""
        name = f"site{next(self._numbers)}"
        sql(self.admin_url(), f"CREATE DATABASE {name} OWNER booter")
        place = f"{host}/{name}" if host else f"/{name}?host={self.directory}"
        return f"postgresql://booter:{PASSWORD}@{place}"

    def drop_database(self, url):
        name = psycopg.conninfo.conninfo_to_dict(url)["dbname"]
        sql(self.admin_url(), f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        log = self.directory / "log"
        with log.open("a") as stream:
            self.process = subprocess.Popen(self._command, stdout=stream, stderr=stream, cwd="/")

        def is_ready():
            assert self.process.poll() is None, log.read_text()
            with suppress(psycopg.OperationalError):
                return sql(self.admin_url(), "SELECT 1")

        wait_for(is_ready, log.read_text, seconds=60)

    def signal(self, number):
        """To the server and each of its processes, which are in sessions of their own."""
        self.process.send_signal(signal.SIGSTOP)  # so that it makes no more
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        for pid in (*map(int, children), self.process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return children

    def kill(self):
        """As a power cut would."""
        if self.process and self.process.poll() is None:
            children = self.signal(signal.SIGKILL)
            self.process.wait()
            wait_for(lambda: not any(map(_has_memory, children)), "PostgreSQL's processes to end")


def _has_memory(pid):
    """A new server refuses to start while the old one's shared memory is in use."""
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/maps").read_text())
    return False
