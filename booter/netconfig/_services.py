"""Looks an object up by its UUID. The HTTP client is loaded only when that is needed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from booter.model.refusal import BooterError
from booter.netconfig._errors import BadDocument, LookupFailed

if TYPE_CHECKING:  # A caller that has its object needs none of the site's model.
    from booter.model.site import Site

T = TypeVar("T")
Object = Mapping[str, Any]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True)
class Services:
    """The URLs of Triton's services. Each may be left out until something needs it."""

    napi: str | None = field(default=None, repr=False)  # a URL may hold a password
    cnapi: str | None = field(default=None, repr=False)
    vmapi: str | None = field(default=None, repr=False)
    nic_tags: Mapping[str, str] = field(default_factory=dict)
    """The nic tag of each network that is in a site file and not in NAPI, by its name in lower case."""

    @classmethod
    def from_site_file(cls, path: str | PathLike[str]) -> "Services":
        """Reads the URLs from a TOML site file, or from sdc-booter's config.json."""
        from booter.config.site_file import load_site

        try:
            return services_of(load_site(Path(path)))
        except BooterError as error:
            raise LookupFailed(str(error)) from error


def services_of(site: "Site") -> Services:
    listed = site.networks if site.lists_networks else ()
    return Services(*site.service_urls, {network.name.lower(): str(network.tag) for network in listed})


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text.strip()) is not None


def fetch(
    services: Services | None, service: str, what: str, *paths: str, name: str | None = None
) -> list[Object]:
    """Returns the object at the first path that has one, or with `name` all that the paths list under it."""
    if not (url := getattr(services, service, None)):
        raise LookupFailed(f"{what} can only be looked up in {service.upper()}; set {service}.url")
    from booter.napi_client.lookups import look_up

    try:
        found = look_up(service.upper(), url, paths, name)
    except BooterError as error:
        raise LookupFailed(str(error)) from error
    if not found and name is None:
        raise LookupFailed(f"{service.upper()} does not know {what}")
    return found


def by_uuid(uuid: str, services: Services | None, service: str, what: str, collection: str) -> Object:
    if not is_uuid(uuid):
        raise BadDocument(f"{uuid[:100]!r} is not the UUID of a {what}")
    uuid = uuid.strip().lower()
    return fetch(services, service, f"the {what} {uuid}", f"/{collection}/{uuid}")[0]


def read(document: object, kind: type[T], what: str) -> T:
    """Converts a document to `kind`, or raises BadDocument that says it is not `what`."""
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadDocument(f"this is not {what}: {error}") from None
