"""What shows only across episodes: duplicates, shift, stored statistics, balance and yield."""

from recoup.gates.base import Gate
from recoup.gates.dataset.batch import Balance, BatchGate, Erratic, Rejected
from recoup.gates.dataset.duplicates import Duplicates
from recoup.gates.dataset.shift import Shift
from recoup.gates.dataset.statistics import StoredStatistics

GATES: tuple[type[Gate], ...] = (Duplicates, Shift, StoredStatistics)
BATCH_GATES: tuple[type[BatchGate], ...] = (Balance, Erratic, Rejected)
