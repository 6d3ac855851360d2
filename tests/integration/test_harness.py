"""The tests' own machinery: a forked booter behaves as a new Python does, and the quick tier stays light."""

import os
import signal

import pytest

from tests.support.daemon import run_booter
from tests.support.needs import need_root
from tests.support.packets import mac
from tests.support.postgres import Postgres
from tests.support.sites import loopback_rack, loopback_site, write_site

SITE = loopback_site(loopback_rack(100))


@pytest.mark.parametrize(
    ("args", "status"), [("--help", 0), ("check", 0), ("export firewall", 0), ("reload", 1), ("chekc", 2)]
)
def test_a_forked_command_answers_as_a_new_python_does(tmp_path, args, status):
    command = ["-c", write_site(tmp_path, SITE), *args.split()]
    forked, new = run_booter(*command), run_booter(*command, env=os.environ)
    assert (forked.returncode, forked.stdout, forked.stderr) == (status, new.stdout, new.stderr)
    assert new.returncode == status


@pytest.mark.parametrize("env", [None, {}], ids=["forked", "new"])
def test_a_daemon_serves_stops_and_dies_however_it_was_started(start_daemon, relay_for, env):
    daemon = start_daemon(SITE, env=env)
    relay_for(daemon, 100).lease(mac(1))
    daemon.stop()
    assert daemon.process.returncode == 0
    daemon.start()
    daemon.kill()
    assert daemon.process.returncode == -signal.SIGKILL


def test_a_quick_test_that_needs_more_is_told_its_marker(cleanup):
    with pytest.raises(pytest.fail.Exception, match=r"pytest\.mark\.lab"):
        need_root()
    with pytest.raises(pytest.fail.Exception, match=r"pytest\.mark\.postgres"):
        Postgres(cleanup)
