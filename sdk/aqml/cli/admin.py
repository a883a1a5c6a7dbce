"""aqml admin"""

import contextlib
import datetime
from typing import Annotated, Any

import typer

from aqml.cli import flags, output
from aqml.cli.flags import create_option
from aqml.errors import OptionError

app = typer.Typer(
    no_args_is_help=True, help="Manage a server's users, quotas and tokens. Needs an admin's token."
)

Name = Annotated[str, typer.Argument(metavar="USER")]
MaxWorkers = Annotated[
    int | None, create_option("Workers for all the user's jobs together.", min=1, max=100_000)
]
MaxJobs = Annotated[int | None, create_option("Jobs that may be queued or running.", min=0, max=100_000)]
Allowance = Annotated[float | None, create_option("QPU seconds in each rolling period.", min=0)]
_QUOTAS = ("max_workers", "max_jobs", "qpu_seconds")


def _call_admin_rpc(server: str | None, token: str | None, method: str, **fields: Any) -> Any:
    from aqml.transport.connection import Connection
    from aqml.transport.credentials import resolve_login
    from aqml.v1 import admin_pb2

    if (login := resolve_login(server, token)) is None:
        raise OptionError("aqml admin needs a server. Give --server, or run `aqml login`.")
    with contextlib.closing(Connection(login)) as connection:
        return connection.call(method, getattr(admin_pb2, f"{method}Request")(**fields))


@app.command()
def add_user(
    name: Name,
    admin: Annotated[bool, create_option("Let this user manage the server.", "--admin")] = False,
    max_workers: MaxWorkers = None,
    max_jobs: MaxJobs = None,
    qpu_seconds: Allowance = None,
    server: flags.Server = None,
    token: flags.Token = None,
) -> None:
    """Add a user, and print their first token."""
    quotas = dict(zip(_QUOTAS, (max_workers, max_jobs, qpu_seconds), strict=True))
    _call_admin_rpc(server, token, "AddUser", name=name, is_admin=admin, quotas=quotas)
    issue_token(name, server, token)


@app.command()
def set_quota(
    name: Name,
    max_workers: MaxWorkers = None,
    max_jobs: MaxJobs = None,
    qpu_seconds: Allowance = None,
    reset: Annotated[list[str] | None, create_option("A quota to put back to the server's default.")] = None,
    server: flags.Server = None,
    token: flags.Token = None,
) -> None:
    """Change a user's quotas."""
    quotas = dict(zip(_QUOTAS, (max_workers, max_jobs, qpu_seconds), strict=True))
    if not reset and all(value is None for value in quotas.values()):
        raise OptionError("Give a quota to set, such as --max-workers 4, or one to --reset.")
    resets = [quota.replace("-", "_") for quota in flags.split_names(reset) or ()]
    _call_admin_rpc(server, token, "SetQuotas", user=name, quotas=quotas, reset=resets)


@app.command()
def issue_token(name: Name, server: flags.Server = None, token: flags.Token = None) -> None:
    """Print a new token for a user. It cannot be shown again."""
    response = _call_admin_rpc(server, token, "IssueToken", user=name)
    output.print_stderr(f"Token {response.id} for {name}:")
    print(response.token)


@app.command()
def revoke_token(
    id: Annotated[str | None, typer.Argument(help="The token's id, as `aqml admin users` lists it.")] = None,
    user: Annotated[str | None, create_option("Revoke all of this user's tokens.")] = None,
    server: flags.Server = None,
    token: flags.Token = None,
) -> None:
    """Revoke a token at once."""
    if (id is None) == (user is None):
        raise OptionError("Give a token's id, or --user.")
    output.print_stderr(
        f"Tokens revoked: {_call_admin_rpc(server, token, 'RevokeTokens', id=id, user=user).revoked}."
    )


@app.command("users")
def list_users(server: flags.Server = None, token: flags.Token = None, as_json: flags.Json = False) -> None:
    """List the users, with their quotas and the ids of their valid tokens."""

    def build_row(user: Any) -> dict[str, Any]:
        quotas = dict.fromkeys(_QUOTAS) | {field.name: value for field, value in user.quotas.ListFields()}
        valid_tokens = [
            f"{t.id} ({t.create_time.ToDatetime(datetime.UTC):%F})" for t in user.tokens if not t.revoked
        ]
        return {"name": user.name, "admin": user.is_admin, **quotas, "tokens": ", ".join(valid_tokens)}

    rows = map(build_row, _call_admin_rpc(server, token, "ListUsers").users)
    output.print_rows(rows, ("name", "admin", *_QUOTAS, "tokens"), as_json)
