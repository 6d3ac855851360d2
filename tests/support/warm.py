"""Starts booter by forking a Python that has already imported it.

Most of a command's time, and of a daemon's start, goes on imports. A fork is still a process of its own,
with its own streams, signals and exit status, and it sees none of a test's patches.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_MAX_REQUEST_BYTES = 1 << 20

# What the commands import only once they run. A module that is missing here costs time, and nothing else.
_LOADED_LATE = (
    "booter.config.site_file",
    "booter.daemon.serve",
    "booter.daemon.offline",
    "booter.napi_client.lookups",
    "booter.store.postgres.journals",
    "booter.store.postgres.store",
    "booter.tools.probe",
    "booter.triton.verbs",
)
_WITH_SCAPY = ("booter.tools.replay.capture", "booter.tools.replay.rows")

_exit_codes = []


class Forked:
    """The part of subprocess.Popen that tests use. `streams` are the files for stdin, stdout and stderr."""

    def __init__(self, args, streams, cwd=None):
        self.args, self.returncode = [os.fspath(each) for each in args], None
        request = {"args": self.args, "cwd": os.path.abspath(cwd or "."), "env": dict(os.environ)}
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            files = [each.fileno() for each in (theirs, *streams)]
            socket.send_fds(_parent("replay" in self.args), [json.dumps(request).encode()], files)
        self.pid = self._hear(60)

    def _hear(self, seconds):
        self._line.settimeout(seconds)
        try:
            word = self._line.recv(32)
        except (TimeoutError, BlockingIOError):
            raise subprocess.TimeoutExpired(self.args, seconds) from None
        assert word, "the Python that forks booter has ended; run pytest with --cold to see why"
        return int(word)

    def wait(self, timeout=None):
        if self.returncode is None:
            self.returncode = self._hear(timeout)
            self._line.close()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _parent(with_scapy):
    """A socket to a Python that forks on request. Only `replay` gets the one that has loaded scapy."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-m", __name__, str(theirs.fileno()), *(["scapy"] if with_scapy else [])]
        # Python sets up its streams at its start, so they must be as a fork's will be: not a terminal.
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(
            command, pass_fds=[theirs.fileno()], cwd=Path(__file__).parents[2], **streams
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _load(with_scapy):
    from booter.cli import booter

    for name in _LOADED_LATE + (_WITH_SCAPY if with_scapy else ()):
        with suppress(ImportError):  # The fork that needs it will say so.
            import_module(name)
    for name in booter.list_commands(None):
        booter.get_command(None, name)
    gc.freeze()


def _serve(requests):
    """Returns only in a fork, with its request and its streams."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, files, _, _ = socket.recv_fds(requests, _MAX_REQUEST_BYTES, 4)
        if not request:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with socket.socket(fileno=files[0]) as line:
                # The pipe closes when booter ends. A pidfd would do, but conda-forge's Python has none.
                ended, held_by_booter = os.pipe()
                if pid := os.fork():
                    os.close(held_by_booter)
                    _watch(pid, line, ended)
                os.close(ended)
            return json.loads(request), files[1:]
        for each in files:
            os.close(each)


def _watch(pid, line, ended):
    """Tells the test the pid and the exit status. If the test's end closes first, the process is killed."""
    try:
        line.send(b"%d" % pid)
        if line not in select.select([line, ended], [], [])[0]:
            # It is not reaped until the test has heard, so that no signal can reach a new owner of the pid.
            end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            line.send(b"%d" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))
            line.recv(1)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os._exit(0)


def _become_booter(request, streams):
    for number, each in enumerate(streams):
        os.dup2(each, number)
        os.close(each)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["args"]
    try:
        runpy.run_module("booter", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        _exit_codes.append(end.code)
        raise


def _leave_early():
    """This runs once the threads and the other exit handlers are done.

    All that Python has left to do is to free every module, which takes longer than most commands do.
    """
    if _exit_codes and isinstance(_exit_codes[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_exit_codes[0])


if __name__ == "__main__":
    atexit.register(_leave_early)  # The first handler to be registered is the last to run.
    _load("scapy" in sys.argv)
    _become_booter(*_serve(socket.socket(fileno=int(sys.argv[1]))))
