"""Resolves the server address, token and CA certificate, and stores them for `aqml login`."""

import os
from pathlib import Path

import msgspec

from aqml._utils.directories import create_private_directory, get_home_directory
from aqml._utils.files import write_atomically
from aqml.errors import OptionError

LOCAL = "local"


class Login(msgspec.Struct, frozen=True):
    server: str
    token: str = ""
    ca_certificate: str = ""  # PEM

    def __repr__(self) -> str:
        return f"Login({self.server!r})"


def get_login_path() -> Path:
    return get_home_directory() / "login" / "server.json"


def save_login(login: Login) -> None:
    create_private_directory("login")
    write_atomically(get_login_path(), msgspec.json.encode(login), mode=0o600)


def read_certificate(path: str | os.PathLike[str]) -> str:
    try:
        text = Path(path).expanduser().read_text(errors="replace")
    except OSError as error:
        raise OptionError(f"Cannot read the CA certificate {path}: {error.strerror}.") from error
    if "-----BEGIN CERTIFICATE-----" not in text:
        raise OptionError(f"{path} is not a certificate in PEM form.")
    return text


def resolve_login(server: str | None, token: str | None) -> Login | None:
    """Arguments come first, then the environment, then `aqml login`. None means this machine."""
    address = server or os.getenv("AQML_SERVER")
    if address == LOCAL:
        return None
    saved_login = _load_saved_login()
    if not (address := address or (saved_login.server if saved_login else None)):
        if token:
            raise OptionError("A token was given, but no server. Pass `server`, or set AQML_SERVER.")
        return None
    # A token that was saved for one server is never sent to another.
    saved_login = saved_login if saved_login and saved_login.server == address else Login(address)
    certificate = os.getenv("AQML_CA_CERT")
    return Login(
        address,
        (token or os.getenv("AQML_TOKEN") or saved_login.token).strip(),
        read_certificate(certificate) if certificate else saved_login.ca_certificate,
    )


def _load_saved_login() -> Login | None:
    try:
        return msgspec.json.decode(get_login_path().read_bytes(), type=Login)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise OptionError(
            f"Cannot read {get_login_path()}: {error}. Run `aqml login` or `aqml logout`."
        ) from error
