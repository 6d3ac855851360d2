"""Real DHCP clients, with a script that reports each lease and changes nothing."""

import itertools

from tests.support.daemon import wait_for

_SCRIPT = """#!/bin/sh
case "$1$reason" in
  bound|renew|BOUND|REBOOT|RENEW) { env; echo "event=$1$reason"; echo; } >>"$0.leases" ;;
esac
"""
_numbers = itertools.count()


class Client:
    def __init__(self, directory):
        self.script = directory / f"client{next(_numbers)}"
        self.script.write_text(_SCRIPT)
        self.script.chmod(0o755)
        self.log = self.script.with_suffix(".log")
        self._reports = self.script.with_suffix(".leases")
        self._reports.touch()

    def lease(self, index=0):
        """The script's environment at its `index`th call."""
        wait_for(lambda: self._reports.read_text().count("\n\n") > index, self.log.read_text, 40)
        report = self._reports.read_text().split("\n\n")[index]
        return dict(line.split("=", 1) for line in report.splitlines() if "=" in line)


def udhcpc(lab, machine, *flags):
    client = Client(lab.directory)
    command = ["busybox", "udhcpc", "-f", "-i", "eth0", "-t", "30", "-T", "1", "-s", client.script, *flags]
    client.process = machine.spawn(*command, log=client.log)
    return client


def dhclient(lab, machine):
    """All of a lab's dhclients share one lease file, as one machine's would."""
    client = Client(lab.directory)
    config, leases = lab.directory / "dhclient.conf", lab.directory / "dhclient.leases"
    config.write_text(
        "option classless-routes code 121 = array of unsigned integer 8;\n"
        "request subnet-mask, routers, domain-name-servers, domain-name, host-name, interface-mtu,"
        " ntp-servers, classless-routes;\n"
    )
    leases.touch()
    command = ["dhclient", "-4", "-d", "--no-pid", "-cf", config, "-lf", leases, "-sf", client.script, "eth0"]
    client.process = machine.spawn(*command, log=client.log)
    return client
