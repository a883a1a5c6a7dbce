"""Alembic's environment script. It uses the connection that `Database.migrate` provides."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
with context.begin_transaction():
    context.run_migrations()
