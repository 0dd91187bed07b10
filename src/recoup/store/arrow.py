"""The state tables as one Arrow table, a row per attempt."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy import Connection

from recoup.store.queries import COLUMNS, Condition, names_of
from recoup.store.schema import attempts, facets

_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}

Keys = bool | Sequence[str]


def make_table(
    connection: Connection,
    where: Condition,
    columns: Sequence[str],
    metadata: Keys,
    measures: Keys,
) -> pa.Table:
    """See `Catalogue.table`."""
    plain = [name for name in columns if name in COLUMNS]
    chosen = [sa.type_coerce(COLUMNS[name], sa.types.NullType()) for name in plain]
    query = sa.select(attempts.c.seq, *chosen).where(where).order_by(attempts.c.seq)
    seqs, *values = list(zip(*connection.execute(query), strict=True)) or [()] * (len(plain) + 1)
    arrays = {name: _array(name, column) for name, column in zip(plain, values, strict=True)}
    for name in ("routes", "findings"):
        if name in columns:
            listed: dict[int, list[str]] = defaultdict(list)
            for seq, item in connection.execute(_facet(name[:-1], where, facets.c.name).distinct()):
                listed[seq].append(item)
            arrays[name] = pa.array([sorted(listed[s]) for s in seqs], pa.list_(pa.string()))
    for kind, keys, value in (("metadata", metadata, "text"), ("measure", measures, "number")):
        for key in _keys(connection, kind, keys):
            query = _facet(kind, where, facets.c[value]).where(facets.c.name == key)
            found: dict[int, Any] = dict(connection.execute(query).all())  # type: ignore[arg-type]
            name = f"{kind}.{key}" if key in (*COLUMNS, "routes", "findings", *arrays) else key
            if found or keys is not True:
                arrays[name] = pa.array(
                    map(found.get, seqs), pa.string() if value == "text" else pa.float64()
                )
    return pa.table(arrays)


def _array(name: str, values: Sequence[Any]) -> pa.Array:
    if (kind := COLUMNS[name].type.python_type) is bool:
        return pa.array(values).cast(pa.bool_())
    return pa.array(values, _TYPES[kind])


def _facet(kind: str, where: Condition, value: sa.ColumnElement[Any]) -> sa.Select[Any]:
    wanted = facets.c.seq + 0  # keeps the planner on the index by value, not one probe per attempt
    among = sa.select(attempts.c.seq).where(where).correlate(None)
    return sa.select(facets.c.seq, value).where(facets.c.kind == kind, wanted.in_(among))


def _keys(connection: Connection, kind: str, keys: Keys) -> Sequence[str]:
    if keys is True:
        return names_of(connection, kind)
    return [keys] if isinstance(keys, str) else keys or ()
