"""A node's call of its done URL."""

from booter.bootfiles.documents import is_from
from booter.bootfiles.fetch import Denial, Denied
from booter.bootfiles.node_files import subject_of
from booter.inventory.protocol import Inventory
from booter.journal.event import Event
from booter.journal.journal import Journal
from booter.model.addresses import Ip, Mac


async def call_done(mac: Mac, client: Ip, inventory: Inventory, journal: Journal) -> str | Denied:
    """It is on disk before it is answered, and a second call changes nothing."""
    subject = await subject_of(mac, client, inventory)
    if not is_from(mac, client, inventory):  # whatever server.node_files says
        return Denied(Denial.FORBIDDEN, f"only {mac} may call its done URL, from an address of its own")
    if isinstance(subject, Denied):
        return subject
    site, machines = subject.site, inventory.machines
    machine = await machines.change(mac, lambda machine: machine.done(site.installers, machines.clock()))
    upcoming = site.next_platform(machine, subject.node, subject.rack)
    details = {"ip": client, "installed": machine.installed, "next": upcoming}
    rack = subject.rack.id if subject.rack else None
    journal.record(Event(kind="done", mac=site.lead(mac), rack=rack, details=details, is_from_network=True))
    return f"its next boot is {upcoming}\n"
