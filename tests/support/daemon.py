"""booter as users run it: a process, its command and its API."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.openapi import check_answer
from tests.support.sites import with_database, write_site
from tests.support.warm import Forked

BOOTER = [sys.executable, "-m", "booter"]

forking = False  # pytest turns this on. The benchmarks measure a Python that starts afresh.


def _run_forked(args, cwd=None):
    with ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        process = Forked(args, streams, cwd)
        stack.callback(process.kill)
        process.wait(60)
        for each in streams:
            each.seek(0)
        return subprocess.CompletedProcess(args, process.returncode, streams[1].read(), streams[2].read())


def run_booter(*args, prefix=(), **keys):
    """With a `prefix`, an `env` or an `input`, it starts a new Python. Otherwise it forks a warm one."""
    args = list(map(str, args))
    if forking and not prefix and keys.keys() <= {"cwd"}:
        result = _run_forked(args, **keys)
    else:
        result = subprocess.run([*prefix, *BOOTER, *args], capture_output=True, text=True, timeout=60, **keys)
    assert "Traceback" not in result.stderr and "BOOTER_DEBUG" not in result.stderr, result.stderr
    return result


def wait_for(condition, what, seconds=20):
    deadline, pause = time.monotonic() + seconds, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause := min(pause * 1.25, 0.02))
    return result


def http(address, method, path, body=None, headers=None, source=None):
    connection = HTTPConnection(*address, timeout=20, source_address=(source, 0) if source else None)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


class Daemon:
    def __init__(self, directory, text, prefix=(), env=None, state=None, database=None):
        """`text` is a TOML site, or a dict for config.json. `prefix` runs the command, as nsenter does."""
        self.directory = directory
        self.root, self.state = directory / "root", state or directory / "state"
        self.database = database
        self.site_file = write_site(directory, with_database(text, database))
        self._site = ["-c", str(self.site_file)]
        if self.site_file.suffix == ".json":
            self._site += ["--state-dir", str(self.state)]
        self._prefix = prefix
        self._env = None if env is None else os.environ | env
        self.start()

    def start(self):
        with open(self.directory / "log", "w") as log, open(os.devnull) as nothing:
            if forking and not self._prefix and self._env is None:
                self.process = Forked([*self._site, "serve"], (nothing, log, log))
            else:
                command = [*self._prefix, *BOOTER, *self._site, "serve"]
                self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env)
        wait_for(lambda: "ready address=" in self.log or self.process.poll() is not None, lambda: self.log)
        assert self.process.poll() is None, self.log
        ready = dict(word.split("=") for word in self.logged("ready address=").split() if "=" in word)
        self.address = ready["address"]
        self.dhcp, self.tftp, self.http = (
            (self.address, int(ready[f"{name}_port"])) for name in ("dhcp", "tftp", "http")
        )
        self.api_address = urlsplit(ready["api"]).hostname, urlsplit(ready["api"]).port

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def logged(self, *parts, after=0):
        """Waits for the first line that has all of `parts`."""

        def first_line():
            return next(
                (line for line in self.log[after:].splitlines() if all(part in line for part in parts)), None
            )

        return wait_for(first_line, lambda: f"{parts} in the log:\n{self.log[-3000:]}")

    def run(self, *args):
        return run_booter(*self._site, *args, prefix=self._prefix)

    def json(self, *args):
        result = self.run(*args, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    @property
    def token(self):
        return (self.state / "api-token").read_text().strip()

    def api(self, method, path, body=None):
        response = http(self.api_address, method, path, body, {"Authorization": f"Bearer {self.token}"})
        document = json.loads(response.body)
        check_answer(method, path, response.status, document)
        return response.status, document

    def reload(self, text):
        write_site(self.directory, with_database(text, self.database))
        return self.run("reload")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Every test's daemon must stop cleanly, with no fault of ours in its log."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                assert self.process.wait(15) == 0, self.log
            finally:
                self.kill()
            assert " error " not in "".join(line[:30] for line in self.log.splitlines()), self.log
