"""A scrape as Prometheus reads it, and promtool."""

import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import http, wait_for
from tests.support.needs import unpacked


def promtool(*args, text=None):
    command = [*unpacked("promtool", "prometheus"), *map(str, args)]
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stdout + result.stderr


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def __call__(self, name, **labels):
        """The value of the one series of booter_NAME that has these labels; None if there is none."""
        found = [
            each.value
            for each in self.samples
            if each.name == f"booter_{name}" and labels.items() <= each.labels.items()
        ]
        assert len(found) <= 1
        return found[0] if found else None

    @property
    def series(self):
        return [(each.name, *sorted(each.labels.items())) for each in self.samples]


def scrape(daemon):
    response = http(daemon.api_address, "GET", "/metrics")
    assert response.status == 200 and response.getheader("Content-Type").startswith(
        "text/plain; version=0.0.4"
    )
    return Scrape(response.body.decode())


def scrape_once(daemon, name, value, **labels):
    """The first scrape in which that series has that value."""

    def matching():
        latest = scrape(daemon)
        return latest if latest(name, **labels) == value else None

    return wait_for(matching, lambda: f"{name} {labels} to be {value}:\n{scrape(daemon).text}")
