"""The site and the machines that the safety tests share."""

from tests.support.machines import INSTALLER, Machine, uuid_of
from tests.support.packets import UEFI, mac, option82
from tests.support.sites import loopback_rack, loopback_site

RULE = "[[rules]]\ncircuit_id = 'Ethernet(?P<port>\\d+)'\nhostname = 'r{rack}-u{port:02}'\n"
PORT_7 = {"giaddr": "192.168.100.1", "info": option82("Ethernet7", "tor-a")}
ROOT_HASH = "$6$salt$hash"


class Hall:
    """A daemon whose default platform is an installer, with two racks whose ports name their nodes."""

    def __init__(self, start_daemon, relay_for, directory):
        self._start_daemon, self._relay_for, self.directory = start_daemon, relay_for, directory
        (directory / "answers.j2").write_text(f"rootpw {ROOT_HASH}\nreinstall {{{{ reinstall }}}}\n")

    def text(self, *sections, platform=INSTALLER, rule=RULE):
        return loopback_site(loopback_rack(100), loopback_rack(222), rule, *sections, platform=platform)

    def start(self, *sections, **keys):
        self.daemon = self._start_daemon(self.text(*sections, **keys))
        return self.daemon

    def machine(self, number, port=None, side="a", rack=100, board=None):
        """Returns a machine on the port of its number. Its UUID is its own, or none with `board=0`."""
        board = number if board is None else board
        machine = Machine(self.daemon, None, mac(number), uuid_of(board) if board else None)
        return self.plug(machine, port or number, side, rack)

    def plug(self, machine, port, side="a", rack=100):
        machine.relay = self._relay_for(self.daemon, rack)
        machine.relay.circuit, machine.relay.info = None, option82(f"Ethernet{port}", f"tor-{side}")
        return machine

    def installed(self, *numbers):
        machines = [self.machine(number) for number in numbers]
        for machine in machines:
            machine.install()
        return machines

    def waiting(self, *numbers):
        machines = [self.machine(number) for number in numbers]
        assert [machine.boot() for machine in machines] == ["disk"] * len(machines)
        return machines

    def fails(self, *args, status=1):
        """Runs a command that must be refused, and returns all that it has printed."""
        result = self.daemon.run(*args)
        assert result.returncode == status, result
        return result.stdout + result.stderr


def import_server(hall, number, name="db1"):
    (sheet := hall.directory / "servers.csv").write_text(
        f"mac,ip,hostname\n{mac(number)},127.65.100.50,{name}\n"
    )
    hall.daemon.json("import", sheet)
    return hall.machine(number)


async def boot(head, number, where=PORT_7, board=None):
    ack = await head.lease(mac(number), [*UEFI, (97, b"\0" + uuid_of(board or number))], **where)
    return ack.options.get("hostname", b"").decode(), ack.ip
