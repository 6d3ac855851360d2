"""NAPI's networks of every purpose, as asked for by a command or a document."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from booter.inventory.protocol import Usage
from booter.model.addresses import Ip
from booter.model.allocation import Address
from booter.model.network import Network
from booter.model.site import Site
from booter.model.topology import Topology
from booter.napi_client.records import NetworkRecord, NicRecord


class Networks:
    """NAPI lets private subnets overlap, so a NIC's network is found by UUID and not by address."""

    def __init__(self, records: Sequence[NetworkRecord], site: Site) -> None:
        self._listed = {record.uuid for record in records}
        names = Counter(record.name for record in records)
        self.by_uuid: dict[str, Network] = {}
        for record in records:
            with suppress(ValueError):
                self.by_uuid[record.uuid] = record.to_network(
                    record.name if names[record.name] == 1 else record.uuid
                )
        # Of the networks that nodes boot on, those count that DHCP serves; of the rest, all but tenants' own.
        served, admin = (
            {network.subnet for network in site.networks},
            site.napi.admin_uuid if site.napi else None,
        )
        usable = [
            network
            for record in records
            if (network := self.by_uuid.get(record.uuid))
            if (not served or network.subnet in served if network.dhcp else record.is_open_to(admin))
        ]
        self.topology = Topology(usable, site.declared_racks)

    def uuids_of(self, networks: Iterable[Network]) -> list[str]:
        uuids = {network.name: uuid for uuid, network in self.by_uuid.items()}
        return [uuids[network.name] for network in networks]

    def knows(self, nic: NicRecord) -> bool:
        """Whether a newer listing could say nothing more of this NIC's network. Fabrics are never listed."""
        return nic.network_uuid in self._listed or nic.is_on_fabric

    def address_of(self, nic: NicRecord) -> Address | None:
        network, ip = self.by_uuid.get(nic.network_uuid or ""), nic.address
        return Address(ip, network) if network and ip else None


def usage_of(networks: Iterable[Network], addresses: Iterable[Address]) -> dict[str, Usage]:
    used: dict[str, set[Ip]] = {}
    for address in addresses:
        used.setdefault(address.network.name, set()).add(address.ip)
    usage = {}
    for network in networks:
        (span,), own = network.ranges, used.get(network.name, set())
        taken = own | {*network.gateways, *network.resolvers}
        free = span.end - span.start + 1 - sum(span.start <= ip <= span.end for ip in taken)
        usage[network.name] = Usage(free, len(own))
    return usage
