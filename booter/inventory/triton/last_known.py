"""NAPI's last answers, kept on disk so that known nodes boot while it is down."""

import asyncio
import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from booter.inventory.protocol import InventoryUnavailable
from booter.inventory.sqlite import Database
from booter.model.addresses import Ip, Mac
from booter.napi_client.records import AdminNetworks, NicRecord

CACHE_NAME = "napi-cache.db"
MAX_NICS = 200_000

MIGRATIONS = [["CREATE TABLE answers (key TEXT PRIMARY KEY NOT NULL, json TEXT NOT NULL)"]]

_NETWORKS_KEY = "admin-networks"  # every other key is a MAC


class LastKnown:
    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self.networks: AdminNetworks | None = None
        self.nics: dict[Mac, NicRecord] = {}  # the oldest first
        self.holders: dict[Ip, Mac] = {}
        self._database = Database(state_dir / CACHE_NAME, MIGRATIONS)
        self._warn = warn
        self._unsaved: dict[str, AdminNetworks | NicRecord | None] = {}
        self._saver: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await self._database.transact(self._load)
        except InventoryUnavailable as error:
            raise InventoryUnavailable(f"{error}, or delete it: it is only a cache") from error

    def _load(self, connection: sqlite3.Connection) -> None:
        for key, text in connection.execute("SELECT key, json FROM answers"):
            if key == _NETWORKS_KEY:
                self.networks = msgspec.json.decode(text, type=AdminNetworks)
            else:
                self._remember(Mac(key), msgspec.json.decode(text, type=NicRecord))

    async def close(self) -> None:
        if self._saver:
            await self._saver
        await self._database.close()

    def set_networks(self, networks: AdminNetworks) -> None:
        self.networks = networks
        self._save(_NETWORKS_KEY, networks)

    def set_nic(self, mac: Mac, nic: NicRecord | None) -> None:
        """Only a NIC with an address is of use in an outage."""
        nic = nic if nic and nic.ip else None
        if self.nics.get(mac) == nic:
            return
        self._forget(mac)
        if nic:
            if len(self.nics) >= MAX_NICS:
                self.set_nic(next(iter(self.nics)), None)
            self._remember(mac, nic)
        self._save(mac, nic)

    def _remember(self, mac: Mac, nic: NicRecord) -> None:
        self.nics[mac] = nic
        if address := nic.address:
            self.holders[address] = mac

    def _forget(self, mac: Mac) -> None:
        nic = self.nics.pop(mac, None)
        if nic and (address := nic.address) and self.holders.get(address) == mac:
            del self.holders[address]

    def _save(self, key: str, answer: AdminNetworks | NicRecord | None) -> None:
        self._unsaved[key] = answer
        if self._saver is None or self._saver.done():
            self._saver = asyncio.create_task(self._save_all())

    async def _save_all(self) -> None:
        while self._unsaved:
            batch, self._unsaved = self._unsaved, {}
            try:
                await self._database.transact(partial(_write, batch))
            except InventoryUnavailable as error:
                self._unsaved = batch | self._unsaved  # the next change tries these again
                self._warn(f"NAPI's answers are not being kept for an outage: {error}")
                return


def _write(batch: dict[str, AdminNetworks | NicRecord | None], connection: sqlite3.Connection) -> None:
    for key, answer in batch.items():
        if answer is None:
            connection.execute("DELETE FROM answers WHERE key = ?", (key,))
        else:
            connection.execute(
                "REPLACE INTO answers VALUES (?, ?)", (key, msgspec.json.encode(answer).decode())
            )
