import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.daemon import wait_for
from tests.support.lab.network import Lab
from tests.support.needs import need_programs, need_root


@pytest.fixture
def lab_tools():
    need_root()
    need_programs(
        {
            "busybox": "busybox-static",
            "dhclient": "isc-dhcp-client",
            "dhcrelay": "isc-dhcp-relay",
            "ethtool": "ethtool",
            "ip": "iproute2",
            "nsenter": "util-linux",
        }
    )


@pytest.fixture
def lab(lab_tools, tmp_path, cleanup):
    return Lab(tmp_path, cleanup)


@pytest.fixture
def start_head(lab, start_daemon):
    return lambda text: start_daemon(text, prefix=lab.head.prefix)


@pytest.fixture
def record(lab):
    """With $BOOTER_RECORD_TO set, saves the requests that reach the head node. See tests/captures."""
    recordings = []

    def start(name):
        if folder := os.environ.get("BOOTER_RECORD_TO"):
            file, log = lab.directory / f"{name}.pcap", lab.directory / "tcpdump.log"
            capture = "udp and dst host 10.64.0.9 and (dst port 67 or dst port 69)"
            flags = ["-Z", "root", "--immediate-mode", "-i", "head0", "-w", file]
            recordings.append((lab.head.spawn("tcpdump", *flags, capture, log=log), file, Path(folder)))
            wait_for(lambda: "listening" in log.read_text(), "tcpdump")

    yield start
    for tcpdump, file, folder in recordings:
        tcpdump.send_signal(signal.SIGINT)
        tcpdump.wait()
        shutil.copy(file, folder)
