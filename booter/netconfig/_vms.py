"""A VM's addresses, from its metadata."""

from collections.abc import Sequence

from msgspec import Struct

from booter.model.nic_tag import ADMIN
from booter.netconfig._nics import Nic, first_on, purpose_of_nic
from booter.netconfig._services import Object, Services, by_uuid, read

VmSource = Object | Sequence[Object] | str


class _VmNic(Struct):
    interface: str | None = None
    nic_tag: str | None = None
    mac: str | None = None
    ip: str | None = None
    ips: list[str] | None = None


class Vm(Struct):
    nics: list[_VmNic]
    uuid: str | None = None
    zonename: str | None = None
    server_uuid: str | None = None
    datacenter_name: str | None = None

    def plain_nics(self) -> list[Nic]:
        return [Nic(nic.interface, nic.nic_tag, nic.mac, nic.ip) for nic in self.nics]


def vm_of(vm: VmSource, services: Services | None) -> Vm:
    """Reads a VM's record or its list of NICs, or looks it up by its UUID."""
    document = by_uuid(vm, services, "vmapi", "VM", "vms") if isinstance(vm, str) else vm
    return read({"nics": document} if isinstance(document, Sequence) else document, Vm, "a VM's metadata")


def vm_ip(vm: VmSource, purpose: str = ADMIN, services: Services | None = None) -> str:
    """Returns the `ip` of a VM's first NIC on a network. Raises NotOnNetwork.

    `vm` is its record from vmadm or VMAPI, its list of NICs (`sdc:nics`) or, with `services`, its UUID.
    """
    return first_on(vm_of(vm, services).plain_nics(), purpose, "ip", "this VM")


def vm_mac(vm: VmSource, purpose: str = ADMIN, services: Services | None = None) -> str:
    """Returns the MAC of a VM's first NIC on a network. Raises NotOnNetwork."""
    return first_on(vm_of(vm, services).plain_nics(), purpose, "mac", "this VM")


def vm_nic_purpose(vm: VmSource, nic: str, services: Services | None = None) -> str | None:
    """Returns the reserved network of a VM's NIC, given by MAC, name or address. Raises NotOnNetwork."""
    return purpose_of_nic(vm_of(vm, services).plain_nics(), nic, "this VM")
