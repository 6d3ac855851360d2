"""Whether a NIC can be moved to another rack without breaking its server."""

import json

from booter.inventory.triton.survey import hardware_of
from booter.model.nic_tag import ADMIN, is_admin_tag
from booter.napi_client.napi import NapiClient
from booter.napi_client.records import NicRecord


async def obstacle_to_move(nic: NicRecord, new_tag: str, napi: NapiClient) -> str | None:
    """A sentence that says what to do first."""
    old_tag = nic.nic_tag or ADMIN
    if nic.belongs_to_type == "zone" or not is_admin_tag(old_tag):
        return (
            f"NAPI has this NIC on {old_tag} for {nic.belongs_to_type} {nic.belongs_to_uuid}, and "
            "booter moves only a server's admin NIC; boot from that port, or change this NIC in NAPI"
        )
    if (server := napi.server_of(nic)) is None or old_tag == new_tag:
        return None
    hardware = await hardware_of(server, napi)
    links = {f"/aggregations/{each.id}": each.nic_tags_provided for each in hardware.aggregations}
    links |= {f"/nics/{each.key}": each.nic_tags_provided for each in hardware.nics if each.key != nic.key}
    for path, provided in links.items():
        if old_tag in provided:
            change = json.dumps(
                {"nic_tags_provided": [new_tag if tag == old_tag else tag for tag in provided]}
            )
            return (
                f"another link of this server provides {old_tag}, so it would come up without {new_tag}; "
                f"first run: sdc-napi {path} -X PUT -d '{change}'"
            )
    return None
