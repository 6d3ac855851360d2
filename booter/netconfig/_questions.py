"""The questions of `booter netconfig` about a server or a VM, which its route takes too."""

from typing import Any

from msgspec import Struct

from booter import netconfig
from booter.model.nic_tag import ADMIN
from booter.model.refusal import BadRequest

QUESTIONS = ("ip", "mac", "nic", "auto")


class Question(Struct, frozen=True, forbid_unknown_fields=True):
    purpose: str = ADMIN
    nic: str = ""
    sysinfo: dict[str, Any] | None = None
    vm: dict[str, Any] | list[Any] | None = None
    node: str | None = None
    vm_uuid: str | None = None


def answer(kind: str, question: Question, services: netconfig.Services | None) -> Any:
    sources = (question.sysinfo, question.node, question.vm, question.vm_uuid)
    if len(given := [each for each in sources if each is not None]) != 1:
        raise BadRequest("give one of sysinfo, vm, node and vm-uuid")
    subject: Any = given[0]
    is_node = question.sysinfo is not None or question.node is not None
    if kind == "auto":
        return (netconfig.node_auto_metadata if is_node else netconfig.vm_auto_metadata)(subject, services)
    if kind == "nic":
        return (netconfig.node_nic_purpose if is_node else netconfig.vm_nic_purpose)(
            subject, question.nic, services
        )
    if kind == "ip":
        return (netconfig.node_ip if is_node else netconfig.vm_ip)(
            subject, question.purpose.strip(), services
        )
    return (netconfig.node_mac if is_node else netconfig.vm_mac)(subject, question.purpose.strip(), services)
