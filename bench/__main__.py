"""booter beside its peers. docs/performance.md has the method. Run it as root: make bench"""

import os
import platform
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import click

from bench import downloads, leases, power_on, scale
from bench.figures import plot, table
from bench.rig import Rig

OUTPUT = Path(".cache/bench").absolute()  # not /tmp, which may be in memory and make a commit free
PARTS = {
    "new": leases.new,
    "racks": leases.in_racks,
    "known": leases.known,
    "postgres": leases.on_postgres,
    "http": downloads.http,
    "tftp": downloads.tftp,
    "size": scale.size,
    "full": scale.full_pool,
    "power-on": power_on.measure,
}
PACKAGES = {
    "curl": "curl",
    "dnsmasq": "dnsmasq-base",
    "in.tftpd": "tftpd-hpa",
    "ip": "iproute2",
    "kea-dhcp4": "kea-dhcp4-server",
    "nft": "nftables",
    "nginx": "nginx-light",
    "perfdhcp": "kea-admin",
    "pg_lsclusters": "postgresql",
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1, 20))
def main(parts, rounds):
    missing = [package for program, package in PACKAGES.items() if not shutil.which(program)]
    missing += [] if Path("/usr/lib/ipxe").exists() else ["ipxe"]
    if os.geteuid():
        sys.exit("the benchmark needs root, for its network namespaces")
    if missing:
        sys.exit(f"first run: apt-get install --no-install-recommends {' '.join(missing)}")
    OUTPUT.mkdir(parents=True, exist_ok=True)
    results = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=OUTPUT) as directory, ExitStack() as cleanup:
        rig = Rig(Path(directory), cleanup)
        for number in range(1, rounds + 1):
            for part in parts or PARTS:
                print(f"round {number} of {rounds}: {part}", file=sys.stderr)
                for figure in PARTS[part](rig):
                    print(f"  {figure}", file=sys.stderr)
                    results[figure.work].append(figure)
    print(f"Median (least-most) of {rounds}, on {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(table(results.values()))
    plot(results.values(), OUTPUT / "ratios.png")
    print(f"\nThe plot is {OUTPUT / 'ratios.png'}")


if __name__ == "__main__":
    main()
