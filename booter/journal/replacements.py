"""Tells, on both machines' timelines, that one has taken the other's place."""

from booter.journal.event import Event, Level
from booter.journal.journal import Journal
from booter.model.identity import Replacement


def record_replacement(journal: Journal, replacement: Replacement, rack: str | None) -> None:
    new, old, name = replacement.mac, replacement.old_mac, replacement.hostname
    if old is None:
        journal.record(
            Event(kind="named", mac=new, rack=rack, details={"hostname": name}, is_from_network=True)
        )
        return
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
                message=_message(replacement),
                is_from_network=True,
            )
        )


def _message(replacement: Replacement) -> str:
    new, old, name = replacement.mac, replacement.old_mac, replacement.hostname
    if replacement.is_return:
        return f"{new} is still there, so it has the name {name} and its address back from {old}"
    message = f"{new} has replaced {old}{f' as {name}' if name else ''}, and has its address and platform"
    if replacement.is_in_service:
        message += (
            f"; it counts as in service, so for blank disks run 'booter install {name or new} --reinstall'"
        )
    return message
