"""Tells how long booter has really been listening, so that a stepped clock makes no lease look old."""

import math
from collections.abc import Callable

from booter.model.site import LeaseSettings

STEP_SECONDS = 60.0  # A smaller jump of the wall clock is not worth waiting out.


class LeaseClock:
    """Holds the wall clock against a steady one, which nothing can set.

    A node is away only for the time that booter has listened for it in vain. A step of the wall clock is no
    such time. Nor is the time before a start, which cannot be told from a step.
    """

    def __init__(self, wall_clock: Callable[[], float], steady_clock: Callable[[], float]) -> None:
        self._wall_clock, self._steady_clock = wall_clock, steady_clock
        self._started = self._stepped = steady_clock()
        # An offset is the wall clock less the steady one.
        self._offset = self._trusted_offset = wall_clock() - self._started

    def resume_from(self, latest_on_record: float | None) -> None:
        """Takes the latest stored time as the last that is known to have passed."""
        if latest_on_record is not None:
            self._trusted_offset = min(self._trusted_offset, latest_on_record - self._started)

    def now(self) -> float:
        """Reads the wall clock. Every time that is stored comes from here, so no step goes unnoticed."""
        wall, steady = self._wall_clock(), self._steady_clock()
        if wall - steady > self._offset + STEP_SECONDS:
            self._stepped = steady
        self._offset = wall - steady
        if self._offset < self._trusted_offset:
            self._trusted_offset = self._offset
        return wall

    def listened_until(self, leases: LeaseSettings) -> float:
        """Returns the moment by which a lease's age is judged. It is never ahead of the wall clock."""
        self.now()
        steady = self._steady_clock()
        # The latest stored time may itself be from after a step, so running nodes first get time to renew.
        if steady < self._started + leases.seconds:
            return -math.inf
        # By then a lease from before the step is old enough by either clock.
        if steady >= self._stepped + max(leases.seconds, (leases.reclaim_after_days or 0) * 86400):
            self._trusted_offset = self._offset
        return steady + self._trusted_offset
