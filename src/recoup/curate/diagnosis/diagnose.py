"""The diagnosis of some attempts: tallies overall and by group, and the advice that follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from recoup.curate.diagnosis.advice import Advice, advise
from recoup.curate.diagnosis.groups import grouped, grouping_keys
from recoup.curate.diagnosis.tally import Tally, cases_of
from recoup.store.record import Record


@dataclass(frozen=True)
class Diagnosis:
    """`by` holds a tally for each value of each key; None stands for attempts without the key.

    `assumed` counts the outcomes that nobody observed.
    """

    overall: Tally
    by: dict[str, dict[str | None, Tally]]
    advice: tuple[Advice, ...]
    assumed: int

    def as_json(self) -> dict[str, Any]:
        """Plain data."""
        return {
            "overall": self.overall.as_json(),
            "by": {
                key: [{"value": value, **tally.as_json()} for value, tally in groups.items()]
                for key, groups in self.by.items()
            },
            "advice": [vars(advice) for advice in self.advice],
            "assumed": self.assumed,
        }


def diagnose(records: Iterable[Record], by: Sequence[str] = ()) -> Diagnosis:
    """Diagnose attempts, such as `store.iter_records(where)`.

    `by` takes `task`, `dataset`, any metadata key, and `time`, `hour`, `day`, `week` or `month`.
    By default it is every key that varies and looks like a condition.
    """
    attempts = cases_of(records)
    keys = grouping_keys(attempts, [by] if isinstance(by, str) else by)
    return Diagnosis(
        Tally.of(attempts),
        {k: {name: Tally.of(group) for name, group in grouped(attempts, k).items()} for k in keys},
        tuple(advise(attempts, keys)),
        sum(case.assumed for case in attempts),
    )
