"""The ledger, its guards, and the first state tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# Text sorts by code point everywhere, as it does in SQLite.
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_REFUSE = "SELECT RAISE(ABORT, 'the ledger is append-only')"
_SQLITE_GUARDS = (
    f"CREATE TRIGGER events_no_update BEFORE UPDATE ON events BEGIN {_REFUSE}; END",
    f"CREATE TRIGGER events_no_delete BEFORE DELETE ON events BEGIN {_REFUSE}; END",
    # REPLACE deletes the row in its way without firing delete triggers, so collisions stop here.
    f"""CREATE TRIGGER events_no_replace BEFORE INSERT ON events
    WHEN NEW.position != (SELECT coalesce(max(position), 0) + 1 FROM events)
      OR EXISTS (SELECT 1 FROM events WHERE id = NEW.id)
      OR EXISTS (SELECT 1 FROM events WHERE once = NEW.once)
    BEGIN {_REFUSE}; END""",
)
_RAISE = "RAISE integrity_constraint_violation USING MESSAGE = 'the ledger is append-only'"
_POSTGRESQL_GUARDS = (
    f"CREATE FUNCTION events_refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {_RAISE}; END$$",
    f"""CREATE FUNCTION events_at_end() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$BEGIN
      IF NEW.position != (SELECT coalesce(max(position), 0) + 1 FROM events) THEN {_RAISE}; END IF;
      RETURN NEW;
    END$$""",
    "CREATE TRIGGER events_no_update BEFORE UPDATE ON events EXECUTE FUNCTION events_refuse()",
    "CREATE TRIGGER events_no_delete BEFORE DELETE OR TRUNCATE ON events "
    "EXECUTE FUNCTION events_refuse()",
    "CREATE TRIGGER events_no_replace BEFORE INSERT ON events "
    "FOR EACH ROW EXECUTE FUNCTION events_at_end()",
)


def upgrade() -> None:
    """Create everything."""
    _create_ledger()
    _create_attempts()
    _create_lookups()
    _create_files()


def _is_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"


def _position(name: str) -> sa.Column[int]:
    kind = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **options) for name in names.split()]


def _create_ledger() -> None:
    op.create_table(
        "settings",
        sa.Column("name", _TEXT, primary_key=True),
        sa.Column("value", _TEXT, nullable=False),
    )
    op.create_table(
        "events",
        _position("position"),
        *_columns(_TEXT, "id origin time kind subject", nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("once", _TEXT),
        *_columns(_TEXT, "checksum payload", nullable=False),
    )
    op.create_index("events_by_id", "events", ["id"], unique=True)
    op.create_index("events_once", "events", ["once"], unique=True)
    op.create_index("events_by_subject", "events", ["subject", "kind"])
    op.create_index("events_by_kind", "events", ["kind"])
    for guard in _SQLITE_GUARDS if _is_sqlite() else _POSTGRESQL_GUARDS:
        op.execute(guard)


def _create_attempts() -> None:
    op.create_table(
        "attempts",
        _position("seq"),
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("changed", sa.BigInteger, nullable=False),
        *_columns(sa.BigInteger, "episode steps"),
        *_columns(sa.Double, "duration_s onset_s"),
        *_columns(_TEXT, "status added_at collected_at dataset path key format task"),
        *_columns(_TEXT, "outcome cause mode quality verdict behaviour"),
        *_columns(_TEXT, "retry_of derived_from duplicate_of parent revision contract retention"),
        sa.Column("ingest", _TEXT),
        *_columns(sa.Boolean, "defect negative usable reviewed disputed assisted corrections_only"),
        *_columns(sa.Boolean, "near_miss recoverable recovered reclaimed"),
    )
    op.create_index("attempts_by_id", "attempts", ["id"], unique=True)
    op.create_index("attempts_by_retry", "attempts", ["retry_of"])
    op.create_table("records", _position("seq"), sa.Column("record", _TEXT, nullable=False))


def _create_lookups() -> None:
    # An entry of a PostgreSQL index holds 2.7 kB, and a metadata value may be longer.
    keyed = {"primary_key": _is_sqlite(), "nullable": False}
    op.create_table(
        "facets",
        *_columns(sa.BigInteger, "seq", **keyed),
        *_columns(_TEXT, "kind name text", **keyed),
        sa.Column("number", sa.Double),
        sqlite_with_rowid=False,
    )
    if _is_sqlite():
        op.create_index("facets_by_value", "facets", ["kind", "name", "text", "number"])
    else:
        op.create_index("facets_by_attempt", "facets", ["seq"])
        op.create_index("facets_by_value", "facets", ["kind", "name"])
    op.create_table(
        "places",
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("path", _TEXT, primary_key=True),
        sa.Column("key", _TEXT, nullable=False),
        sa.Column("episode", sa.BigInteger),
        sa.Column("dataset", _TEXT, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("places_by_key", "places", ["key", "path"])
    op.create_index("places_by_episode", "places", ["episode"])
    op.create_table(
        "marks",
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("mark", _TEXT, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_index("marks_by_value", "marks", ["mark"])


def _create_files() -> None:
    op.create_table(
        "uses",
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("digest", _TEXT, primary_key=True),
        *_columns(sa.Boolean, "is_layout is_current", nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "files",
        *_columns(_TEXT, "sha256 location", primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("modified_ns", sa.BigInteger),
        sa.Column("position", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pins", *_columns(_TEXT, "holder attempt", primary_key=True), sqlite_with_rowid=False
    )
