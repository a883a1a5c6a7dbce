"""Users, their quotas and their tokens. Only a token's hash is stored."""

import dataclasses
import hashlib
import re
import secrets
import time
from dataclasses import dataclass

import sqlalchemy as sa

from aqml._utils.text import format_unknown_name
from aqml.errors import OptionError
from aqml_server.store.database import Database
from aqml_server.store.tables import tokens, users

_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
# The id prefix of a token that the server's configuration supplied, as opposed to an issued one.
_CONFIGURED_ID_PREFIX = "config-"


@dataclass(frozen=True)
class User:
    """A quota of None means the server's default."""

    name: str
    is_admin: bool = False
    max_workers: int | None = None
    max_jobs: int | None = None  # queued or running
    qpu_seconds: float | None = None


@dataclass(frozen=True)
class Token:
    id: str
    owner: str
    created: float
    revoked: bool


def generate_secret() -> str:
    return f"aqml_{secrets.token_urlsafe(32)}"


def _hash_secret(secret: str) -> str:
    # A token has 256 random bits, so it needs no salt and no slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()


class UserStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, user: User) -> None:
        if not _NAME_PATTERN.fullmatch(user.name):
            raise OptionError(
                "A user name has up to 64 lower-case letters, digits and the characters . _ @ -"
            )
        try:
            with self._database.begin_transaction() as connection:
                connection.execute(users.insert().values(dataclasses.asdict(user)))
        except sa.exc.IntegrityError:
            raise OptionError(f"There is already a user named {user.name!r}.") from None

    def update(self, user: User) -> None:
        with self._database.begin_transaction() as connection:
            connection.execute(users.update().filter_by(name=user.name).values(dataclasses.asdict(user)))

    def list_users(self) -> dict[str, User]:
        with self._database.connect() as connection:
            return {row.name: User(*row) for row in connection.execute(users.select().order_by("name"))}

    def get_user(self, name: str) -> User:
        users_by_name = self.list_users()
        if name not in users_by_name:
            raise OptionError(format_unknown_name("user", name[:100], users_by_name))
        return users_by_name[name]

    def find_user_by_token(self, secret: str) -> User | None:
        query = users.select().join(tokens).where(tokens.c.digest == _hash_secret(secret), ~tokens.c.revoked)
        with self._database.connect() as connection:
            row = connection.execute(query).first()
        return User(*row) if row else None

    def add_token(self, owner: str, secret: str) -> str:
        """Make `secret` a token of `owner`, and return its id. A revoked one stays revoked."""
        digest = _hash_secret(secret)
        with self._database.begin_transaction() as connection:
            if existing_id := connection.scalar(sa.select(tokens.c.id).filter_by(digest=digest)):
                return existing_id
            token = Token(secrets.token_hex(4), owner, time.time(), revoked=False)
            connection.execute(tokens.insert().values(digest=digest, **dataclasses.asdict(token)))
        return token.id

    def set_configured_token(self, owner: str, secret: str) -> list[str]:
        """Make `secret` the only configured token of `owner`, and return the ids of the tokens it replaces.

        A revoked token stays revoked. A replaced one is deleted, so a configuration can be rolled back.
        """
        digest = _hash_secret(secret)
        with self._database.begin_transaction() as connection:
            rows = connection.execute(tokens.select().order_by("created")).all()
            current = next((row for row in rows if row.digest == digest), None)
            if current and current.owner != owner:
                raise OptionError(f"The token configured for {owner!r} already belongs to {current.owner!r}.")
            owned = [row for row in rows if row.owner == owner]
            configured = [row for row in owned if row.id.startswith(_CONFIGURED_ID_PREFIX)]
            if not configured and owned and owned[0] is not current:
                # Release 0.1.0 wrote no prefix. Its oldest token was a configured one; if the configuration
                # has changed since, any of the others may have been too.
                configured = owned
            replaced_ids = [row.id for row in configured if row is not current and not row.revoked]
            connection.execute(tokens.delete().where(tokens.c.id.in_(replaced_ids)))
            id = _CONFIGURED_ID_PREFIX + secrets.token_hex(4)
            if current is None:
                token = Token(id, owner, time.time(), revoked=False)
                connection.execute(tokens.insert().values(digest=digest, **dataclasses.asdict(token)))
            elif not current.id.startswith(_CONFIGURED_ID_PREFIX):
                connection.execute(tokens.update().filter_by(id=current.id).values(id=id))
        return replaced_ids

    def list_tokens(self) -> list[Token]:
        query = sa.select(*tokens.c["id", "owner", "created", "revoked"]).order_by("created")
        with self._database.connect() as connection:
            return [Token(*row) for row in connection.execute(query)]

    def revoke_tokens(self, ids: list[str]) -> None:
        with self._database.begin_transaction() as connection:
            connection.execute(tokens.update().where(tokens.c.id.in_(ids)).values(revoked=True))
