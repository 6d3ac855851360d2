"""A node's files under sdc-booter's names. The scripts are that program's, byte for byte."""

import os
from collections.abc import Iterator, Mapping

from booter.model.site import Server
from booter.model.triton import Cnapi
from booter.triton import paths
from booter.triton.boot_plan import BootPlan

_SERIAL_UNITS = {"ttya": 0, "ttyb": 1, "ttyc": 2, "ttyd": 3}


def node_files(plan: BootPlan, server: Server, cnapi: Cnapi) -> dict[str, bytes]:
    """Renders a node's files by path under root, the scripts last. It looks for a hash file on disk."""
    scripts = _Scripts(plan, server, cnapi)
    bootfs = {f"{paths.bootfs_dir(plan.mac)}/{name}": content for name, content in plan.bootfs.items()}
    menu = scripts.linux_menu() if plan.is_linux else scripts.smartos_menu()
    ipxe = scripts.linux_ipxe() if plan.is_linux else scripts.smartos_ipxe()
    return bootfs | {
        paths.grub_menu(plan.mac): "\n".join(
            ["default 0", "timeout 5", "min_mem64 1024", *menu, ""]
        ).encode(),
        paths.ipxe_script(plan.mac): "\n".join(["#!ipxe", *ipxe, "boot"]).encode(),
    }


class _Scripts:
    def __init__(self, plan: BootPlan, server: Server, cnapi: Cnapi) -> None:
        self._plan = plan
        self._kernel, self._ramdisk = paths.images(plan.platform, plan.is_linux)
        self._has_hash = not cnapi.disable_hash and os.path.isfile(server.root / f"{self._ramdisk}.hash")
        self._bootfs_dir = paths.bootfs_dir(plan.mac)
        self._bootfs = [] if cnapi.disable_boot_time_files else list(plan.bootfs)
        self._unit = _SERIAL_UNITS.get(plan.serial)
        self._next_server, self._server = (
            server.url_at(host) if cnapi.ipxe_http else f"tftp://{host}"
            for host in ("${next-server}", str(server.address))
        )

    def smartos_ipxe(self) -> Iterator[str]:
        plan, base = self._plan, self._next_server
        yield f"kernel {base}/{self._smartos_kernel(plan.flags, plan.args, plan.console)}"
        yield from (f"module {base}/{module}" for module in self._ramdisk_modules(self._has_hash))
        yield from (f"module {base}/{module} " for module in self._bootfs_modules())

    def linux_ipxe(self) -> Iterator[str]:
        plan, root_image = self._plan, paths.linux_root_image(self._plan.platform)
        args = [
            "boot=live",
            *self._linux_consoles(),
            f"BOOTIF=01-{plan.mac.replace(':', '-')}",
            # The initrd fetches the root image with this address alone, so a rack needs its router.
            f"ip={plan.ip}::{plan.router or ''}:{plan.netmask}::",
            *plan.args,
            f"fetch={self._server}/{root_image}",
        ]
        yield f"kernel /{self._kernel} {' '.join(args)}"
        yield f"initrd {self._server}/{self._ramdisk}"
        for image in (root_image, self._ramdisk) if self._has_hash else ():
            yield f"module {self._server}/{image}.hash {os.path.basename(image)}.hash"
        yield f"module {self._server}/{paths.NODE_CONFIG} /etc/node.config"
        for name in self._bootfs:
            yield f"module {self._next_server}/{self._bootfs_dir}/{name} /etc/triton-{name}"

    def smartos_menu(self) -> Iterator[str]:
        plan = self._plan
        yield f"variable os_console {plan.console}"
        if self._unit is None:
            yield from ("color grey/blue black/blue", "splashimage=/joybadger.xpm.gz")
        else:
            yield f"serial --unit={self._unit} --speed=115200 --word=8 --parity=no --stop=1"
            yield from ("terminal composite", "color cyan/blue white/blue")
        modules = [*self._ramdisk_modules(self._has_hash), *self._bootfs_modules()]
        for title, flags, args, loads in (
            ("", plan.flags, plan.args, modules),
            (" +kmdb", {"-d": "-d", "-k": "-k", **plan.flags}, plan.args, modules),
            # Nothing optional, so that this entry boots when a hash or a module is what is broken.
            (
                " Rescue (no importing zpool)",
                plan.flags,
                (*plan.args, "noimport=true"),
                self._ramdisk_modules(False),
            ),
        ):
            yield from ("", f"title Live 64-bit{title}")
            yield f"  kernel$ /{self._smartos_kernel(flags, args, '${os_console}')}"
            yield from (f"  module$ /{module}" for module in loads)

    def linux_menu(self) -> Iterator[str]:
        consoles = self._linux_consoles()
        yield from (f"variable os_console {consoles[-1]}", "", "title Live 64-bit")
        yield f"   kernel$ /{self._kernel} {' '.join(consoles)}"
        yield f"   initrd$ /{self._ramdisk}"
        yield from (f"  module$ /{module}" for module in self._bootfs_modules())
        yield f"  module$ /{paths.NODE_CONFIG} type=file name=etc/node.config"

    def _smartos_kernel(self, flags: Mapping[str, str], args: tuple[str, ...], console: str) -> str:
        properties = ",".join([*args, f"console={console}", f'{console}-mode="115200,8,n,1,-"'])
        return " ".join(
            [self._kernel, *(flags[name] for name in sorted(flags) if flags[name]), "-B", properties]
        )

    def _linux_consoles(self) -> list[str]:
        return ["console=tty0", *([] if self._unit is None else [f"console=ttyS{self._unit},115200n8"])]

    def _ramdisk_modules(self, with_hash: bool) -> list[str]:
        hashes = [f"{self._ramdisk}.hash type=hash name=ramdisk"] if with_hash else []
        return [f"{self._ramdisk} type=rootfs name=ramdisk", *hashes]

    def _bootfs_modules(self) -> Iterator[str]:
        for name in self._bootfs:
            kind = "hash" if name.endswith(".hash") else "file"
            yield f"{self._bootfs_dir}/{name} type={kind} name={name.removesuffix('.hash')}"
