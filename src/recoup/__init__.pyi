from .checking.check import check as check
from .checking.draft import draft_contract as draft_contract
from .checking.result import CheckReport as CheckReport
from .checking.result import EpisodeResult as EpisodeResult
from .curate.clean import clean as clean
from .curate.release.build import build_release as build_release
from .curate.release.build import plan_release as plan_release
from .curate.release.candidate import BlockedError as BlockedError
from .curate.release.declare import declare_holdout as declare_holdout
from .curate.release.diff import diff_releases as diff_releases
from .curate.release.export import export_release as export_release
from .curate.release.ledger import list_releases as list_releases
from .curate.release.training import Release as Release
from .curate.release.training import open_release as open_release
from .curate.release.verify import verify_release as verify_release
from .formats.arrays import episode_from_arrays as episode_from_arrays
from .model.contract import Contract as Contract
from .model.episode import Episode as Episode
from .model.errors import RecoupError as RecoupError
from .model.finding import Finding as Finding
from .model.label import Label as Label
from .store.filter import Filter as Filter
from .store.store import Store as Store

__version__: str
