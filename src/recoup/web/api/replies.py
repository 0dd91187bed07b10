"""Answers as JSON."""

import json
from typing import Any

from fastapi.responses import JSONResponse

from recoup.model.statistics import Rate
from recoup.store.filter import Filter
from recoup.web.links import query_of


class _Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), allow_nan=False, default=_plain).encode()


def reply(status: int = 200, /, **fields: Any) -> JSONResponse:
    """An object with these fields. A filter becomes its query, and a dataclass its fields."""
    return _Reply(fields, status)


def _plain(value: Any) -> Any:
    if isinstance(value, Filter):
        return query_of(value)
    return value.as_json() if isinstance(value, Rate) else vars(value)
