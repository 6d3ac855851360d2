"""Which of two heads' accounts of a node holds."""

import pytest

from booter.journal.event import Stage
from booter.journal.merging import merge_progress
from booter.journal.progress import Progress
from booter.model.refusal import Reason


def at(moment, stage, began=0.0, xid=None, reason=None):
    answered = xid and (xid, 1, moment)
    return Progress(at=moment, since=moment, began=began, stage=stage, answered=answered, reason=reason)


@pytest.mark.parametrize(
    "winner, loser",
    [
        pytest.param(at(100, Stage.LEASED, 100, 1), at(101, Stage.OFFERED, 101, 1), id="a late offer"),
        pytest.param(at(101, Stage.OFFERED, 101, 2), at(100, Stage.INITRD, 90, 1), id="a new boot"),
        pytest.param(
            at(900, Stage.OFFERED, 900, 1), at(100, Stage.INITRD, 90, 1), id="one xid at every boot"
        ),
        pytest.param(at(100, Stage.INITRD, 90, 1), at(130, Stage.LEASED, 90, 2), id="the system's own lease"),
        pytest.param(at(101, None), at(100, Stage.INITRD), id="a release"),
        pytest.param(at(101, Stage.REFUSED, reason=Reason.MOVED_RACK), at(100, Stage.INITRD), id="a refusal"),
        pytest.param(
            at(100, Stage.LEASED),
            at(101, Stage.REFUSED, reason=Reason.INVENTORY_UNAVAILABLE),
            id="a cut-off head",
        ),
    ],
)
def test_both_heads_come_to_the_same_stage(winner, loser):
    assert merge_progress(winner, loser).stage is merge_progress(loser, winner).stage is winner.stage
