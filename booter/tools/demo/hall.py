"""What `booter demo --keep` adds to the demo's site: fuller racks, and faults to learn from."""

from booter.model.addresses import Ip, Mac
from booter.tools.demo.site import RACKS, SimulatedRack, machines
from booter.tools.simulated.firmware import BIOS, UEFI_HTTP, UEFI_PXE

_FIRMWARES = (BIOS, UEFI_PXE, UEFI_HTTP) * 4

# Rack 102 has more machines than addresses. Rack 103's switch relays nothing.
_FAULTY_RACKS = """
[networks.admin_rack_102]
subnet = "127.65.102.0/24"
gateways = ["127.65.102.1"]
ranges = [{ start = "127.65.102.10", end = "127.65.102.19" }]

[racks.103]
relays = ["127.255.0.103"]

[networks.admin_rack_103]
subnet = "127.65.103.0/24"
gateways = ["127.65.103.1"]
"""

_SILENT_RACK = SimulatedRack("103", Ip.parse("127.255.0.103"), machines(5, *_FIRMWARES[:8]))

BUSY_RACKS = (
    *(
        SimulatedRack(rack.circuit_id, rack.giaddr, machines(number, *_FIRMWARES))
        if rack.is_in_site
        else rack
        for number, rack in enumerate(RACKS, 1)
    ),
    SimulatedRack("102", Ip.parse("127.65.102.1"), machines(4, *_FIRMWARES)),
)

WITHOUT_TFTP = Mac("52:54:00:00:02:07")  # as if a firewall stood before its port

_CN1 = Mac("52:54:00:00:01:01")  # which the site file has already


def more_site() -> str:
    declared = [
        _node_table(rack, slot, mac)
        for rack in (*BUSY_RACKS, _SILENT_RACK)
        for slot, mac in enumerate(rack.machines, 1)
        if rack.is_in_site and mac != _CN1
    ]
    return "\n".join([_FAULTY_RACKS, *declared])


def _node_table(rack: SimulatedRack, slot: int, mac: Mac) -> str:
    # Only a pin tells the rack of a node that has never been heard.
    pin = f'ip = "127.65.103.{10 + slot}"\n' if rack is _SILENT_RACK else ""
    return f'[nodes.r{rack.circuit_id}-u{slot:02}]\nmac = "{mac}"\n{pin}'
