"""Which reserved network something is on, and a server's or a VM's address there.

This is booter's one public Python module. It knows that `manta_rack_e05` is a manta network, so that
its callers need not match nic tags themselves:

    >>> from booter import netconfig
    >>> netconfig.purpose_of("manta_rack_e05")
    'manta'
    >>> netconfig.vm_ip({"nics": [{"nic_tag": "ADMIN_RACK_1", "ip": "10.1.0.7"}]})
    '10.1.0.7'

A function that is given an object does no I/O. Given a UUID, it needs `services`, and blocks until
they answer.
"""

from booter.model.nic_tag import ADMIN, EXTERNAL, MANTA
from booter.netconfig._auto import node_auto_metadata, vm_auto_metadata
from booter.netconfig._errors import BadDocument, LookupFailed, NetconfigError, NotOnNetwork
from booter.netconfig._nodes import agent_ip, node_ip, node_mac, node_nic_purpose
from booter.netconfig._services import Services
from booter.netconfig._tags import RESERVED, is_tagged, purpose_of
from booter.netconfig._vms import vm_ip, vm_mac, vm_nic_purpose

__all__ = [
    "ADMIN",
    "EXTERNAL",
    "MANTA",
    "RESERVED",
    "BadDocument",
    "LookupFailed",
    "NetconfigError",
    "NotOnNetwork",
    "Services",
    "agent_ip",
    "is_tagged",
    "node_auto_metadata",
    "node_ip",
    "node_mac",
    "node_nic_purpose",
    "purpose_of",
    "vm_auto_metadata",
    "vm_ip",
    "vm_mac",
    "vm_nic_purpose",
]
