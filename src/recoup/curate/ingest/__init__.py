"""`ingest`: a check, kept in the store."""

from recoup.curate.ingest.intake import ingest
from recoup.curate.ingest.report import IngestReport

__all__ = ["IngestReport", "ingest"]
