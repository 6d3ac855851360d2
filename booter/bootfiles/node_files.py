"""A node's script and its platform's files, as it fetches them and as `booter show` prints them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from booter.bootfiles.documents import host_for, is_from, not_its_own
from booter.bootfiles.fetch import Denial, Denied, Fetch
from booter.bootfiles.made_up import made_up_host
from booter.bootfiles.stages import platform_images
from booter.bootfiles.subject import Subject
from booter.bootfiles.templates import TemplateFault
from booter.hostnet.host import Host
from booter.inventory.protocol import Inventory, InventoryUnavailable
from booter.ipxe.script import LOCAL_SCRIPT, chain_script, is_url, kernel_script
from booter.model.addresses import Ip, Mac
from booter.model.machine import Machine
from booter.model.place import Standing
from booter.model.platform import Platform
from booter.model.refusal import Refusal
from booter.model.site import NodeFiles
from booter.model.wording import choices

CATCH_UP_SECONDS = 0.5


async def subject_of(mac: Mac, client: Ip | None, inventory: Inventory) -> Subject | Denied:
    """On the address that it asks from, else its pin. Raises InventoryUnavailable."""
    with suppress(InventoryUnavailable, TimeoutError):  # a known node boots from what this head last heard
        async with asyncio.timeout(CATCH_UP_SECONDS):
            await inventory.catch_up()
    found = await inventory.find(mac)
    held = sorted(found, key=lambda each: (each.ip != client, each.standing is not Standing.PIN))
    site = inventory.site
    if client and site.server.node_files is NodeFiles.OWNER and not is_from(mac, client, inventory):
        return not_its_own(mac, "script and files")
    machine = await inventory.machines.change(mac, lambda each: each)  # waits for a change on its way
    name = node.hostname if (node := site.node_of(mac)) else mac
    no_address = Denied(Denial.NOT_FOUND, f"{name} has no admin address yet, and so no script or files")
    return Subject.among(held, mac, machine, site) or no_address


async def script_of(subject: Subject, inventory: Inventory) -> str | Denied:
    if (name := subject.next_platform) is None:
        return Denied(Denial.NOT_FOUND, f"{subject.mac} has no platform; set boot.platform in the site file")
    if (platform := subject.site.platforms.get(name)) is None:
        return LOCAL_SCRIPT
    if platform.script:
        return await _render(subject, platform.script, platform, inventory)
    if platform.chain:
        return chain_script(platform.chain, subject.values)
    if refusal := platform.refusal_for(cpu := subject.machine.cpu):
        return Denied(Denial.NOT_FOUND, str(refusal))
    return kernel_script(platform.kernels[cpu], subject.node.args if subject.node else "", subject.values)


async def fetch_script(mac: Mac, fetch: Fetch, inventory: Inventory) -> str | Denied:
    if isinstance(subject := await subject_of(mac, fetch.client, inventory), Denied):
        return subject
    if isinstance(script := await script_of(subject, inventory), Denied):
        return script
    if subject.next_platform in subject.site.installers:
        await inventory.catch_up()  # another head may know that its disks are in use by now
        if inventory.machines.get(mac) != subject.machine:
            return await fetch_script(mac, fetch, inventory)
    inventory.end_boot(mac)
    if fetch.is_look or not is_from(mac, fetch.client, inventory):
        return script
    site, machines, name = subject.site, inventory.machines, subject.next_platform
    images = platform_images(name, site, subject.machine.cpu)
    last = [*images.kernels, *images.initrds][-1:]
    is_followed = bool(last) and not is_url(last[0])

    def note(machine: Machine) -> Machine:
        if (machine.order, machine.install) != (subject.machine.order, subject.machine.install):
            return machine  # this script is from before that change
        return machine.given_script(
            site.platforms.get(name or ""), is_followed=is_followed, now=machines.clock()
        )

    with suppress(InventoryUnavailable):  # a full disk turns no known node away
        await machines.change(mac, note)
    return script


async def fetch_file(mac: Mac, name: str, fetch: Fetch, inventory: Inventory) -> str | Denied:
    if isinstance(subject := await subject_of(mac, fetch.client, inventory), Denied):
        return subject
    machine = subject.machine
    # An installed system may come for more at its first boot, as cloud-init does.
    platforms = machine.running, subject.next_platform, machine.installed
    return await _file(subject, name, platforms, inventory)


async def preview_file(subject: Subject, name: str, inventory: Inventory) -> str | Denied:
    machine, own = subject.machine, subject.site.platform_name(subject.node, subject.rack)
    platforms = subject.next_platform, machine.running, machine.installed, own
    return await _file(subject, name, platforms, inventory)


async def _file(
    subject: Subject, name: str, names: Iterable[str | None], inventory: Inventory
) -> str | Denied:
    """Of the first of those platforms that has it."""
    platforms = [subject.site.platforms[each] for each in names if each and each in subject.site.platforms]
    for platform in platforms:
        for own_name, template in platform.files.items():
            if own_name.lower() == name.lower():
                return await _render(subject, template, platform, inventory)
    files = choices(dict.fromkeys(each for platform in platforms for each in platform.files))
    return Denied(
        Denial.NOT_FOUND, f"the platform of {subject.mac} has no file {name!r}; its files are: {files}"
    )


async def _render(subject: Subject, template: Path, platform: Platform, inventory: Inventory) -> str | Denied:
    host: Host | str
    try:
        found = made_up_host(subject) if subject.is_made_up else await host_for(subject.mac, inventory)
        host = found.message if isinstance(found, Refusal) else found
    except InventoryUnavailable as error:
        host = str(error)
    try:
        return await asyncio.to_thread(subject.render, template, platform, host)
    except TemplateFault as fault:
        return Denied(Denial.FAILED, str(fault))
