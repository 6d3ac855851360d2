"""The metrics that have a series for each network."""

from collections.abc import Sequence

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from booter.inventory.protocol import Usage
from booter.model.network import Network

Counted = Sequence[tuple[Network, Usage]]

_LABELS = ["network", "rack", "purpose", "family"]


def _free(counted: Counted) -> Metric:
    family = GaugeMetricFamily("booter_network_free_addresses", "In ranges without tags.", labels=_LABELS)
    for network, usage in counted:
        if network.has_range(None):  # otherwise it would look full for ever
            family.add_metric(_labels(network), usage.free)
    return family


def _free_by_tag(counted: Counted) -> Metric:
    family = GaugeMetricFamily(
        "booter_network_free_tagged_addresses", "In ranges with that tag.", labels=[*_LABELS, "tag"]
    )
    for network, usage in counted:
        for tag, free in usage.free_by_tag.items():
            family.add_metric([*_labels(network), tag], free)
    return family


def _used(counted: Counted) -> Metric:
    family = GaugeMetricFamily("booter_network_used_addresses", "Addresses that a NIC holds.", labels=_LABELS)
    for network, usage in counted:
        family.add_metric(_labels(network), usage.used)
    return family


def _answering(counted: Counted) -> Metric:
    family = GaugeMetricFamily(
        "booter_network_answering_addresses", "Kept out because they answered a ping.", labels=_LABELS
    )
    for network, usage in counted:
        if usage.answering:  # Most networks have none, and a scrape of many racks is large already.
            family.add_metric(_labels(network), usage.answering)
    return family


def _labels(network: Network) -> list[str]:
    # The key, since two networks of one rack may spell its id differently.
    return [network.name, network.tag.rack_key or "", network.tag.purpose, str(network.family)]


NETWORK_FAMILIES = (_free, _free_by_tag, _used, _answering)
