"""What a boot and a refresh share: the services, and what is done with their answers."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from booter.inventory.triton.admin_pool import AdminPool
from booter.inventory.triton.boot_params import boot_of
from booter.inventory.triton.last_known import MAX_NICS, KeptBoot, LastKnown
from booter.inventory.triton.nics import BOOT_SECONDS, Nics
from booter.inventory.triton.plan import plan_of
from booter.inventory.triton.platforms import Platforms
from booter.inventory.triton.root_files import RootFiles
from booter.inventory.triton.survey import Survey, Surveyor
from booter.meters import Meters
from booter.model.addresses import Mac
from booter.model.nic_tag import is_admin_tag
from booter.model.site import Site
from booter.model.triton import BootPlan, Cnapi
from booter.napi_client.cnapi import CnapiClient
from booter.napi_client.napi import NapiClient
from booter.napi_client.records import NicRecord
from booter.napi_client.service import UpstreamError
from booter.store.errors import InventoryUnavailable


@contextmanager
def asking() -> Iterator[None]:
    try:
        yield
    except UpstreamError as error:
        raise InventoryUnavailable(str(error)) from error


class Upstream:
    def __init__(
        self,
        site: Callable[[], Site],
        napi: NapiClient,
        cnapi: CnapiClient,
        pool: AdminPool,
        nics: Nics,
        last_known: LastKnown,
        meters: Meters,
    ) -> None:
        self.napi = napi
        self.cnapi = cnapi
        self.pool = pool
        self.nics = nics
        self.last_known = last_known
        self.meters = meters
        self.platforms = Platforms(cnapi, last_known, lambda: site().server.root)
        self.surveyor = Surveyor(napi, cnapi, pool, self.platforms)
        self._site = site
        self._root_files = RootFiles()
        self._asked_at: TTLCache[Mac, float] = TTLCache(MAX_NICS, BOOT_SECONDS)  # of the answer that is kept

    @property
    def site(self) -> Site:
        return self._site()

    @property
    def settings(self) -> Cnapi:
        cnapi = self.site.cnapi
        assert cnapi, "a reload cannot remove [cnapi]"
        return cnapi

    @property
    def silent_seconds(self) -> float:
        return max(self.napi.silent_seconds, self.cnapi.silent_seconds)

    async def close(self) -> None:
        await self.platforms.close()
        await self.cnapi.close()
        self._root_files.close()

    def can_boot(self, nic: NicRecord) -> bool:
        if (address := nic.address) is None:
            return False
        return is_admin_tag(nic.nic_tag or "") or self.site.topology.network_at(address) is not None

    def checked_boot(self, survey: Survey) -> KeptBoot:
        """Parameters that cannot be booted count as no answer, so that the last good ones stay."""
        boot = boot_of(survey, self.settings)
        try:
            plan_of(survey.nic.key, boot, self.site)
        except ValueError as error:
            raise UpstreamError(f"the boot parameters of {survey.nic.key} cannot be used: {error}") from error
        return boot

    async def learn_boot(self, surveyor: Surveyor, nic: NicRecord, server: str | None) -> KeptBoot:
        """Keeps the answer, unless a later question has had its own meanwhile."""
        mac, began, known = nic.key, time.monotonic(), self.last_known.nics.get(nic.key)
        survey = await surveyor.survey(nic, server)
        boot = self.checked_boot(survey)
        now_known = self.last_known.nics.get(mac)
        has_moved = (known and known.ip) != (now_known and now_known.ip)
        if began >= self._asked_at.get(mac, began) and not has_moved:
            self._asked_at[mac] = began
            self.nics.keep(mac, survey.nic)
            self.last_known.set_boot(mac, boot, time.time())
        return boot

    async def write(self, plan: BootPlan) -> None:
        await self._root_files.write(plan, self.site.server, self.settings)
