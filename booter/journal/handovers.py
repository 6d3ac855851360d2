"""Tells, on both machines' timelines, that one has taken the other's place."""

from booter.journal.event import Event, Level
from booter.journal.journal import Journal
from booter.model.machine import Handover


def record_handover(journal: Journal, handover: Handover, rack: str | None) -> None:
    new, old, name = handover.mac, handover.old_mac, handover.hostname
    if old is None:
        journal.record(
            Event(kind="named", mac=new, rack=rack, details={"hostname": name}, is_from_network=True)
        )
        return
    message = f"{new} has replaced {old}{f' as {name}' if name else ''}, and has its address and platform"
    if handover.is_installed:
        message += f"; it counts as installed, so for blank disks run 'booter boot {name or new} PLATFORM'"
    journal.start_over(old)
    for kind, mac in (("replaced", old), ("replacement", new)):
        details = {"hostname": name, "old_mac": old, "new_mac": new}
        journal.record(
            Event(
                kind=kind,
                level=Level.WARNING,
                mac=mac,
                rack=rack,
                details=details,
                message=message,
                is_from_network=True,
            )
        )
