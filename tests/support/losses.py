"""Takes a daemon's database back in time, on either store, and reads booter's report of that."""

import json
import re
import shlex
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import psycopg

from tests.support.daemon import http, wait_for
from tests.support.postgres import program, sql

_CUT_OFF = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"""


def copy_of(daemon):
    """Returns the database as it is now, as its own tools would save it."""
    if daemon.database:
        command = [program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", daemon.database]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return "\n".join(line for line in dump.splitlines() if not line.startswith("\\"))
    file = daemon.directory / "copy.db"
    file.unlink(missing_ok=True)
    with (
        closing(sqlite3.connect(daemon.state / "booter.db")) as source,
        closing(sqlite3.connect(file)) as copy,
    ):
        source.backup(copy)
    return file.read_bytes()


def roll_back(daemon, copy):
    """Puts a copy in place of the database, whether or not the daemon runs."""
    if daemon.database:
        rewrite(daemon.database, f"{_CUT_OFF}; DROP SCHEMA public CASCADE; CREATE SCHEMA public; {copy}")
        return
    (draft := daemon.state / "draft").write_bytes(copy)
    with _paused(daemon.process):  # A daemon that looked between these steps would rightly count two losses.
        for suffix in ("-wal", "-shm"):
            (daemon.state / f"booter.db{suffix}").unlink(missing_ok=True)
        draft.replace(daemon.state / "booter.db")


@contextmanager
def _paused(process):
    is_running = process is not None and process.poll() is None
    if is_running:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        if is_running:
            process.send_signal(signal.SIGCONT)


def rewrite(url, statements):
    """Runs them in one transaction, again if that meets a running head's locks."""

    def has_run():
        with suppress(psycopg.errors.DeadlockDetected):
            sql(url, statements)
            return True

    wait_for(has_run, "the database to be rewritten")


def health(daemon):
    response = http(daemon.api_address, "GET", "/healthz")
    return response.status, json.loads(response.body)


def loss_notices(daemon):
    return [notice for notice in daemon.api("GET", "/v1/heads")[1]["warnings"] if "state was lost" in notice]


def wait_for_losses(daemon, count=1):
    """Returns their notices, once the head is using the database again."""

    def notices():
        found = loss_notices(daemon)
        is_up = daemon.api("GET", "/v1/heads")[1]["heads"][0]["state"] == "up"
        return found if is_up and len(found) >= count else None

    return wait_for(notices, lambda: f"{count} losses:\n{daemon.log[-3000:]}")


def command_in(notice):
    """Returns the arguments of the `booter restore` that a notice gives."""
    return shlex.split(re.search(r"'booter (restore [^']+)'", notice)[1])
