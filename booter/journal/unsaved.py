"""What the journal has yet to write. While the disk fails, this is all the timeline there is."""

from collections import OrderedDict

from booter.journal.store import MAX_STEPS, StepRow, SubjectRow

MAX_UNSAVED_STEPS = 20_000
MAX_UNSAVED_SUBJECTS = 50_000

Steps = dict[tuple[int, int], StepRow]  # the oldest first


def fold(steps: Steps, step: StepRow) -> None:
    """Add a step, or count it as a repeat."""
    key = step.since, step.digest
    if old := steps.pop(key, None):
        step = StepRow(step.subject, *key, old.first, step.last, old.count + step.count, step.facts)
    steps[key] = step
    if len(steps) > MAX_STEPS:
        del steps[next(iter(steps))]


class Unsaved:
    def __init__(self) -> None:
        self.gone: set[str] = set()  # to be deleted, before the rest is written
        self.subjects: dict[str, SubjectRow] = {}  # bounded as the rosters are
        self.steps: OrderedDict[str, Steps] = OrderedDict()
        self._step_count = 0

    def add(self, step: StepRow) -> None:
        if (steps := self.steps.get(step.subject)) is None:
            self.steps[step.subject] = {(step.since, step.digest): step}
            self._step_count += 1
        else:
            self.steps.move_to_end(step.subject)
            before = len(steps)
            fold(steps, step)
            self._step_count += len(steps) - before
        if self._step_count > MAX_UNSAVED_STEPS:
            self._step_count -= len(self.steps.popitem(last=False)[1])

    def delete(self, subject: str) -> None:
        self.subjects.pop(subject, None)
        self._step_count -= len(self.steps.pop(subject, ()))
        if len(self.gone) < MAX_UNSAVED_SUBJECTS:  # any other is evicted again at the next start
            self.gone.add(subject)

    def extend(self, later: "Unsaved") -> None:
        for subject in later.gone:
            self.delete(subject)
        self.subjects |= later.subjects
        for step in later.all_steps():
            self.add(step)

    def all_steps(self) -> list[StepRow]:
        return [step for steps in self.steps.values() for step in steps.values()]
