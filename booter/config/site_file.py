"""Reads the TOML site file. docs/site-file.md is its reference."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from booter.config import values
from booter.config.networks import check_relays, read_networks, read_racks
from booter.config.nodes import check_pins, read_nodes
from booter.config.table import ConfigError, Faults, Table, show_value
from booter.ipxe.loaders import LOADER_NAMES, SYSTEM_LOADERS, find_loader
from booter.model.addresses import BROADCAST_IP, NO_IP, Ip
from booter.model.site import (
    LOCAL_PLATFORM,
    Leases,
    Napi,
    NodeFiles,
    OnConflict,
    OnMove,
    Platform,
    Relay,
    ReplyTo,
    Server,
    Site,
)

DEFAULT_SITE_FILE = Path("/etc/booter/booter.toml")
DEFAULT_STATE_DIR = Path("/var/lib/booter")
DEFAULT_ROOT = Path("/srv/booter")
MAX_FILE_BYTES = 16 << 20
MAX_KEY_PARTS = 64

# tomllib takes quadratic time and memory over a dotted key.
_KEY_PART = rb"""(?:[\w-]++|"(?:[^"\\\n]|\\.){0,255}+"|'[^'\n]{0,255}+')"""
_DEEP_KEY = re.compile(rb"(?:\.[ \t]*+%s[ \t]*+){%d}" % (_KEY_PART, MAX_KEY_PARTS))


def load_site(file: Path, state_dir: Path | None = None) -> Site:
    """Raises ConfigError with every fault in the file. `state_dir` overrides the file's."""
    top = _read_toml(file)
    base = file.absolute().parent
    server = _read_server(top.table("server"), base, state_dir)
    napi = _read_napi(top)
    platforms = _read_platforms(top, server.root)
    platform = _platform_among(platforms)

    boot = top.table("boot")
    default_platform = boot.get("platform", platform) or (
        next(iter(platforms)) if len(platforms) == 1 else None
    )
    own_loaders = boot.get("loaders", values.path_from(base))
    boot.finish()
    loader_dirs = tuple(each for each in (own_loaders, server.root, SYSTEM_LOADERS) if each)

    nodes, pins = read_nodes(top, platform)
    site = Site(
        source=file.absolute(),
        server=server,
        leases=_read_leases(top.table("leases"), napi),
        relay=_read_relay(top.table("relay"), napi),
        napi=napi,
        default_platform=default_platform,
        platforms=platforms,
        loader_dirs=loader_dirs,
        loaders_found=frozenset(
            arch for arch, name in LOADER_NAMES.items() if find_loader(name, loader_dirs)
        ),
        networks=() if napi else read_networks(top),
        declared_racks=read_racks(top, platform),
        nodes=nodes,
    )
    top.finish()
    check_relays(site, top.faults)
    check_pins(site, pins, top.faults)
    if top.faults.lines:
        raise ConfigError(top.faults.lines)
    return site


def state_dir_of(file: Path) -> Path:
    """Reads that one key, so that a fault elsewhere does not cut the command off from the daemon."""
    top = _read_toml(file)
    if "server" not in top:
        top.fault("server", "missing; a site file starts with a [server] table")
    state_dir = _read_state_dir(top.table("server"), file.absolute().parent)
    if top.faults.lines:
        raise ConfigError(top.faults.lines)
    return state_dir


def _read_toml(file: Path) -> Table:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            problem = f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        elif deep := _DEEP_KEY.search(data):
            line = data.count(b"\n", 0, deep.start()) + 1
            problem = f"line {line}: a key has more than {MAX_KEY_PARTS} parts"
        else:
            return Table(tomllib.loads(data.decode("utf-8-sig")), "", Faults(file))
    except OSError as error:
        problem = f"cannot read the site file: {error.strerror}; name it with -c FILE or $BOOTER_CONFIG"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"line {line} is not UTF-8 text; save the file as UTF-8"
    except RecursionError:
        problem = "nested too deeply; a site file needs no more than five levels"
    except ValueError as error:
        problem = f"not valid TOML: {error}{_quote_line(data, str(error))}"
    raise ConfigError([f"{file}: {problem}"])


def _quote_line(data: bytes, error: str) -> str:
    """With escapes, since the cause is often a pasted space or quote that looks right."""
    if (place := re.search(r"at line (\d+)", error)) is None:
        return ""
    line = data.split(b"\n")[int(place[1]) - 1]
    return f": {show_value(line.decode('utf-8-sig').strip(' '))}"


def _read_state_dir(server: Table, base: Path) -> Path:
    return server.get("state_dir", values.path_from(base), DEFAULT_STATE_DIR)


def _server_address(value: Any) -> Ip:
    address = values.ipv4(value)
    if address in (NO_IP, BROADCAST_IP):
        raise ValueError("nodes are sent to this address, so it must be one of the head node's own")
    return address


def _read_server(table: Table, base: Path, state_dir: Path | None) -> Server:
    address = table.require("address", _server_address, '"10.64.0.9"') or NO_IP
    own_state_dir = _read_state_dir(table, base)
    server = Server(
        address=address,
        # Only a socket on every address hears broadcasts; a site on loopback has none to hear.
        listen=table.get("listen", values.ipv4, address if address.is_loopback else NO_IP),
        root=table.get("root", values.path_from(base), DEFAULT_ROOT),
        state_dir=state_dir.absolute() if state_dir else own_state_dir,
        dhcp_port=table.get("dhcp_port", values.port, 67),
        tftp_port=table.get("tftp_port", values.port, 69),
        http_port=table.get("http_port", values.port, 80),
        api=table.get("api", values.endpoint, ("127.0.0.1", 8067)),
        node_files=table.get("node_files", values.choice(NodeFiles), NodeFiles.OWNER),
    )
    table.finish()
    if os.path.realpath(server.root) == os.path.realpath(server.state_dir):
        table.fault("root", "also the state directory, which is never served; choose another", server.root)
    if server.dhcp_port and server.dhcp_port == server.tftp_port:
        table.fault("tftp_port", "also the DHCP port", server.tftp_port)
    return server


def _read_napi(top: Table) -> Napi | None:
    table = top.table("napi")
    if "napi" not in top:
        return None
    url = table.require("url", values.http_url, '"http://napi.example.com"')
    admin_uuid = table.require("admin_uuid", values.uuid, "the admin user's UUID")
    table.finish()
    for key in ("networks", "defaults"):
        if top.table(key).entries():
            top.fault(key, "with [napi], networks come from NAPI; remove one of the two")
    return Napi(url or "", admin_uuid or "")


def _read_leases(table: Table, napi: Napi | None) -> Leases:
    leases = Leases(
        seconds=table.get("seconds", values.integer(1, 0xFFFFFFFF), 86400),
        on_move=table.get("on_move", values.choice(OnMove), OnMove.REFUSE if napi else OnMove.READDRESS),
        reclaim_after_days=table.get("reclaim_after_days", values.days),
        enroll=table.get("enroll", values.boolean, True),
    )
    table.finish()
    if napi and leases.on_move is OnMove.READDRESS:
        table.fault("on_move", "booter does not move NICs in NAPI; remove this line", leases.on_move)
    if napi and leases.reclaim_after_days is not None:
        table.fault("reclaim_after_days", "has no effect with [napi]; remove it", leases.reclaim_after_days)
    return leases


def _read_relay(table: Table, napi: Napi | None) -> Relay:
    trusted = table.each("trusted", values.subnet)
    relay = Relay(
        on_conflict=table.get(
            "on_conflict", values.choice(OnConflict), OnConflict.CIRCUIT_ID if napi else OnConflict.REFUSE
        ),
        reply_to=table.get("reply_to", values.choice(ReplyTo), ReplyTo.GIADDR),
        trusted=trusted if "trusted" in table else None,
    )
    table.finish()
    return relay


def _read_platforms(top: Table, root: Path) -> dict[str, Platform]:
    platforms = {}
    image = values.image_under(root)
    for name, table in top.named_tables("platforms"):
        if name.lower() == LOCAL_PLATFORM:
            table.faults.add(table.path, "this name means the node's own disk; choose another")
        platforms[name] = Platform(
            kernel=table.require("kernel", image, '"debian/vmlinuz"') or "",
            initrd=table.each("initrd", image),
            args=table.get("args", values.kernel_args, ""),
        )
        table.finish()
    return platforms


def _platform_among(platforms: Mapping[str, Platform]) -> Callable[[Any], str]:
    names = {name.lower(): name for name in (*platforms, LOCAL_PLATFORM)}

    def parse(value: Any) -> str:
        try:
            return names[values.name(value).lower()]
        except KeyError:
            raise ValueError(f"no such platform; choose from {', '.join(names.values())}") from None

    return parse
