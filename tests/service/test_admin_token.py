"""The token settings that a server applies at start, on both databases."""

import datetime

import pytest

import aqml
from aqml_server.service.admin_token import apply_token_config
from aqml_server.service.config import ServerConfig
from aqml_server.store.users import User, UserStore

FIRST, SECOND, THIRD, ISSUED = (f"{name}-token-of-twenty-characters" for name in ("1", "2", "3", "issued"))


@pytest.fixture
def users(database):
    store = UserStore(database)
    store.add(User("admin", is_admin=True))
    return store


@pytest.fixture
def start_server(users, tmp_path):
    def apply_config(admin_token, **options):
        config = ServerConfig("127.0.0.1:0", tmp_path, admin_token=admin_token, **options)
        apply_token_config(users, config, tmp_path)
        return admin_token or (tmp_path / "admin.token").read_text().strip()

    return apply_config


def filter_valid(users, *secrets):
    return [secret for secret in secrets if users.find_user_by_token(secret)]


def test_a_new_configured_token_replaces_the_old_one_only(users, start_server):
    saved_token = start_server("")
    users.add_token("admin", ISSUED)
    assert start_server("") == saved_token
    for secret in (FIRST, FIRST, SECOND, FIRST):
        start_server(secret)
        assert filter_valid(users, saved_token, FIRST, SECOND, ISSUED) == [secret, ISSUED]
    new_saved_token = start_server("")
    assert filter_valid(users, saved_token, new_saved_token, FIRST, ISSUED) == [new_saved_token, ISSUED]


@pytest.mark.parametrize(
    ("registered", "configured", "expected"),
    [
        ([FIRST], SECOND, [SECOND]),
        ([FIRST, SECOND], SECOND, [SECOND]),
        ([FIRST, SECOND], THIRD, [THIRD]),
        ([FIRST, ISSUED], FIRST, [FIRST, ISSUED]),
    ],
)
def test_tokens_from_release_0_1_0_are_replaced_by_a_new_configured_token(
    registered, configured, expected, users, start_server
):
    users.add(User("ada"))
    users.add_token("ada", "ada's token")
    for secret in registered:
        users.add_token("admin", secret)
    start_server(configured)
    assert filter_valid(users, FIRST, SECOND, THIRD, ISSUED) == expected
    start_server("the next token, of twenty characters")
    assert filter_valid(users, configured, "ada's token") == ["ada's token"]


def test_a_revoked_configured_token_stays_revoked(users, start_server, caplog):
    start_server(FIRST)
    users.revoke_tokens([token.id for token in users.list_tokens()])
    for secret in (SECOND, FIRST):
        start_server(secret)
    assert filter_valid(users, FIRST, SECOND) == []
    assert "AQML_ADMIN_TOKEN has been revoked" in caplog.text


def test_another_users_token_cannot_be_the_admins(users, start_server):
    users.add(User("ada"))
    users.add_token("ada", FIRST)
    with pytest.raises(aqml.OptionError, match="already belongs to 'ada'"):
        start_server(FIRST)


def test_revoke_tokens_before_keeps_later_tokens_across_restarts(users, start_server):
    old_token = start_server("")
    users.add_token("admin", FIRST)
    cutoff = datetime.datetime.now(datetime.UTC)
    new_token = start_server("", revoke_tokens_before=cutoff)
    users.add_token("admin", SECOND)
    assert start_server("", revoke_tokens_before=cutoff) == new_token
    assert filter_valid(users, old_token, FIRST, new_token, SECOND) == [new_token, SECOND]
    with pytest.raises(aqml.OptionError, match="in the future"):
        start_server("", revoke_tokens_before=cutoff + datetime.timedelta(hours=1))
