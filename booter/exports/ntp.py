"""What a time server needs in order to answer every admin subnet."""

from collections.abc import Callable, Iterator

from booter.model.addresses import Subnet
from booter.model.nic_tag import ADMIN
from booter.model.topology import Topology

DAEMONS: dict[str, Callable[[Subnet], str]] = {
    "chrony": lambda subnet: f"allow {subnet}",
    "ntpd": lambda subnet: f"restrict {subnet.first} mask {subnet.mask} nomodify nopeer noquery",
}


def ntp_settings(daemon: str, topology: Topology) -> Iterator[str]:
    yield "# Every admin subnet may ask for the time."
    if pool := topology.pools.get(ADMIN):
        yield from (DAEMONS[daemon](network.subnet) for network in pool.networks)
