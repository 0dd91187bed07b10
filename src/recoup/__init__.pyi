from .checking.check import check as check
from .checking.draft import draft_contract as draft_contract
from .checking.result import CheckReport as CheckReport
from .checking.result import EpisodeResult as EpisodeResult
from .formats.arrays import episode_from_arrays as episode_from_arrays
from .model.contract import Contract as Contract
from .model.episode import Episode as Episode
from .model.errors import RecoupError as RecoupError
from .model.finding import Finding as Finding
from .model.label import Label as Label
from .store.filter import Filter as Filter
from .store.store import Store as Store

__version__: str
