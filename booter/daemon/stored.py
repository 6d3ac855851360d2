"""A backup while no daemon runs. It only reads: no migration, and no site file is put in force."""

from contextlib import suppress

from booter.config.warnings import need_driver
from booter.journal.progress import Progress
from booter.journal.store import JournalUnavailable, Store
from booter.model.addresses import Mac
from booter.model.backup import ONLY_A_CACHE
from booter.model.refusal import BooterError
from booter.model.site import Server, Site
from booter.sqlite import is_damage
from booter.store.backup import encode_backup
from booter.store.errors import InventoryUnavailable
from booter.store.loss.snapshots import Snapshots
from booter.store.records import Stored
from booter.store.sqlite import DATABASE_NAME, SqliteStore


async def backup_as_stored(site: Site) -> bytes:
    if site.cnapi:
        raise BooterError(ONLY_A_CACHE)
    return encode_backup(await _contents(site.server), await _stages(site.server))


async def _contents(server: Server) -> Stored:
    if server.database:
        need_driver()
        from booter.store.postgres.tables import read_only

        return await read_only(server.database)
    if not (file := server.state_dir / DATABASE_NAME).exists():
        raise BooterError(
            f"there is nothing to back up: no daemon is running, and {file} does not exist{_remedy(server)}"
        )
    store = SqliteStore(server.state_dir, read_only=True)
    try:
        return await store.load()
    except InventoryUnavailable as error:
        raise BooterError(f"{error}{_remedy(server) if is_damage(error) else ''}") from error
    finally:
        await store.close()


def _remedy(server: Server) -> str:
    if Snapshots(server.state_dir).latest() is None:
        return ""
    return "; start booter, which puts back what its snapshots have"


async def _stages(server: Server) -> dict[Mac, Progress]:
    store, subjects = Store(server.state_dir, read_only=True), []
    with suppress(JournalUnavailable):  # it holds no address
        subjects = await store.subjects()
    await store.close()
    return {
        Mac(each.subject): each.latest
        for each in subjects
        if each.is_served and isinstance(each.latest, Progress)
    }
