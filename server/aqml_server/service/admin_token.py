"""Applies the server's token settings at start, before any RPC is served."""

import logging
from pathlib import Path

from aqml._utils.files import write_atomically
from aqml_server.service.config import ServerConfig
from aqml_server.store.users import User, UserStore, generate_secret

_log = logging.getLogger("aqml")
_ADMIN_NAME = "admin"


def apply_token_config(users: UserStore, config: ServerConfig, data_dir: Path) -> None:
    if _ADMIN_NAME not in users.list_users():
        users.add(User(_ADMIN_NAME, is_admin=True))
    if config.revoke_tokens_before:
        cutoff = config.revoke_tokens_before.timestamp()
        if ids := [token.id for token in users.list_tokens() if token.created < cutoff and not token.revoked]:
            users.revoke_tokens(ids)
            _log.info("tokens revoked", extra={"ids": ids})
    token_path = data_dir / "admin.token"
    saved_token = token_path.read_text().strip() if token_path.exists() else ""
    if config.admin_token:
        if not _configure_admin_token(users, config.admin_token):
            _log.warning("AQML_ADMIN_TOKEN has been revoked; set a new value")
        if saved_token and saved_token != config.admin_token:
            token_path.unlink()  # or unsetting AQML_ADMIN_TOKEN would make the replaced token valid again
    elif not (saved_token and _configure_admin_token(users, saved_token)):
        secret = generate_secret()
        write_atomically(token_path, f"{secret}\n".encode())
        _configure_admin_token(users, secret)


def _configure_admin_token(users: UserStore, secret: str) -> bool:
    """Return False if `secret` has been revoked."""
    if replaced_ids := users.set_configured_token(_ADMIN_NAME, secret):
        _log.info("admin tokens replaced", extra={"ids": replaced_ids})
    return users.find_user_by_token(secret) is not None
