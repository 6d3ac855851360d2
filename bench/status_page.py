"""Opens the status page of a site with 1,000 racks and 50,000 nodes, in Chromium, on loopback.

The daemon runs in this process, so that its loop's own CPU time can be read: that is what DHCP waits
for, whatever else the machine is doing. From the repository: .venv/bin/python -m bench.status_page
"""

import asyncio
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

from bench.racks import RACKS, machines, prefix
from booter.config.site_file import load_site
from booter.daemon.daemon import Daemon
from booter.journal.event import Event, Stage
from booter.journal.journal import Journal
from booter.model.addresses import Ip
from tests.support.browser import Browser
from tests.support.sites import loopback_site, network, node, write_site

STALLED_RACK = 500
WATCH_SECONDS = 30
POLLS = 20
FILES = {Stage.LOADER: "kernel", Stage.SCRIPT: "kernel", Stage.KERNEL: "initrd", Stage.INITRD: "nothing"}


def store_leases(state):
    rows = [
        (f"{prefix('admin', rack)}.{host}", mac, f"{prefix('admin', rack)}.0/24", f"admin_rack_{rack}")
        for rack, host, mac in machines()
    ]
    with closing(sqlite3.connect(state / "booter.db")) as database, database:
        database.executemany("INSERT INTO addresses VALUES (?, 'lease', ?, ?, ?, 0, 1)", rows)


async def record_boots(journal):
    """Each node has booted, but for one rack's, which never fetched their loaders."""
    for rack, host, mac in machines():
        net, who = prefix("admin", rack), {"mac": mac, "rack": str(rack)}
        details = {
            "ip": f"{net}.{host}",
            "asked": "select",
            "relay": f"{net}.1",
            "client": "pxe",
            "file": "a.efi",
        }
        for kind, stage in (("offer", Stage.OFFERED), ("ack", Stage.LEASED)):
            journal.record(Event(kind=kind, stage=stage, details=details, relay=Ip.parse(f"{net}.1"), **who))
        for stage, then in FILES.items() if rack != STALLED_RACK else ():
            details = {"file": stage, "wanted": stage, "then": then}
            journal.record(Event(kind="http-sent", stage=stage, details=details, **who))
        if host == 10 and rack % 10 == 0:
            await asyncio.sleep(0.25)  # for the journal to write


async def watch_turns(turns):
    while True:
        began = time.thread_time()
        await asyncio.sleep(0.001)
        turns.append(time.thread_time() - began)


async def loop_seconds(work, *args):
    began = time.thread_time()
    result = await asyncio.to_thread(work, *args)
    return time.thread_time() - began, result


def paint(browser, url):
    """Milliseconds until the frame, and until the first nodes."""
    browser.open(url)
    browser.sees(".tile")
    first = "performance.getEntriesByName('first-contentful-paint')[0].startTime"
    return browser.run(f"return [{first}, performance.now()]")


def get(url, times=1):
    for _ in range(times):
        with urlopen(url, timeout=30) as response:
            body = response.read()
    return body


def watch(browser, url):
    """Scrolls through the racks, and returns the times between censuses."""
    taken, until = set(), time.monotonic() + WATCH_SECONDS
    while time.monotonic() < until:
        browser.run("scrollBy(0, 5000)")
        taken.add(json.loads(get(f"{url}status/overview"))["at"])
        time.sleep(1)
    browser.sees("#problems", "loader-not-fetched", "50 nodes")
    return (max(taken) - min(taken)) / (len(taken) - 1)


async def measure(url, browser):
    turns = []
    watcher = asyncio.create_task(watch_turns(turns))
    for name in ("the first viewer", "a later viewer"):
        frame, nodes = await asyncio.to_thread(paint, browser, url)
        print(f"{name}: first paint {frame:.0f} ms, nodes {nodes:.0f} ms")
    await asyncio.to_thread(watch, browser, url)
    watcher.cancel()
    turns.sort()
    print(f"the loop's longest stalls: {', '.join(f'{each * 1000:.0f}' for each in turns[:-4:-1])} ms")

    cpu, apart = await loop_seconds(watch, browser, url)
    print(f"while watched: {cpu / WATCH_SECONDS:.0%} of the loop, a census every {apart:.1f} s")
    await asyncio.to_thread(browser.open, "about:blank")
    at = json.loads(await asyncio.to_thread(get, f"{url}status/overview"))["at"]
    racks = ",".join(map(str, range(10)))
    for path in (
        "overview",
        f"overview?have={at}",
        f"tiles?racks={racks}",
        "search?q=r500-3",
        "nodes/r500-30",
    ):
        # The median leaves out a census that falls among them.
        polls = sorted([await loop_seconds(get, f"{url}status/{path}") for _ in range(POLLS)])
        cpu, body = polls[POLLS // 2]
        print(f"{path[:24]:26}{cpu * 1000:6.1f} ms{len(body) / 1000:8.1f} kB")


async def main(directory):
    networks = [network(f"admin_rack_{rack}", prefix("admin", rack)) for rack in range(RACKS)]
    nodes = [node(f"r{rack}-{host}", mac) for rack, host, mac in machines()]
    site = load_site(write_site(directory, loopback_site(*networks, *nodes)))
    journal = Journal(lambda *_: None, lambda: time.time() - 60)
    async with Daemon(site, journal, None):
        await record_boots(journal)
    store_leases(site.server.state_dir)
    async with Daemon(site, Journal(lambda *_: None), None):
        with closing(Browser()) as browser:
            await measure(f"{(site.server.state_dir / 'api-url').read_text().strip()}/", browser)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
