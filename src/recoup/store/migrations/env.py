"""Alembic's entry point: runs the migrations on the connection that `upgrade` was given."""

from alembic import context

if __name__ != "recoup.store.migrations.env":  # Alembic runs it under a name of its own
    context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
    context.run_migrations()
