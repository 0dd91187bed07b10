"""The state table `briefs`. The store fills it when it finds that it must judge afresh."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add the table."""
    position = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "briefs",
        sa.Column("seq", position, primary_key=True, autoincrement=False),
        *(sa.Column(n, sa.Text, nullable=False) for n in ("alike", "streams", "details", "own")),
    )
    op.execute("DELETE FROM settings WHERE name = 'judged_by'")
