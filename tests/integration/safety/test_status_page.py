"""What the status page says of a port that two machines claim."""

import json

from tests.support.daemon import http, wait_for


def problems(daemon):
    census = json.loads(http(daemon.api_address, "GET", "/status/overview").body)["census"]
    return census["problems"] if census else []


def test_a_port_clash_is_a_problem_until_its_fix_is_run(hall):
    daemon = hall.start()
    first, second = hall.machine(1, 7, "a"), hall.machine(2, 7, "b")
    first.boot(), second.boot()
    (problem,) = wait_for(lambda: problems(daemon), "the clash")
    advice = problem["advice"]
    assert (advice["cause"], [tile["mac"] for tile in problem["nodes"]]) == ("port-clash", [second.mac])
    assert first.mac in advice["why"] and "booter replace" in advice["fix"]
    command = next(part for part in advice["fix"].split("'") if part.startswith("booter replace"))
    assert daemon.run(*command.split()[1:]).returncode == 0
    wait_for(lambda: not problems(daemon), "the clash to go")
