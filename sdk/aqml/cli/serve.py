"""aqml serve"""

import datetime
from pathlib import Path
from typing import Annotated

import typer

from aqml import _server_bridge
from aqml.cli.flags import create_option, split_names

app = typer.Typer()


@app.command("serve")
def run_server(
    listen: Annotated[
        str, create_option("HOST:PORT. Port 0 takes a free one.", show_default=True)
    ] = "127.0.0.1:50051",
    data_dir: Annotated[Path, create_option("Holds the jobs and admin.token.", show_default=True)] = Path(
        "aqml-data"
    ),
    ray_address: Annotated[
        str | None, create_option("HOST:PORT of a Ray cluster to join. By default Ray is started.")
    ] = None,
    workers: Annotated[
        int | None, create_option("The CPUs that jobs share. By default all of Ray's.", min=1)
    ] = None,
    tls_cert: Annotated[Path | None, create_option("The server's certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, create_option("Its private key, as PEM.")] = None,
    behind_tls_proxy: Annotated[
        bool, create_option("A proxy in front provides TLS.", "--behind-tls-proxy")
    ] = False,
    retention_days: Annotated[
        float | None, create_option("Delete jobs this long after they end.", min=0)
    ] = None,
    revoke_tokens_before: Annotated[
        datetime.datetime | None,
        create_option(
            "Revoke every token created before this time, such as 2027-01-31T09:00:00Z. Use it to restore a backup.",
            formats=["%Y-%m-%dT%H:%M:%S%z"],
            metavar="TIME",
        ),
    ] = None,
    metrics_listen: Annotated[
        str | None, create_option("HOST:PORT at which to offer Prometheus metrics.")
    ] = None,
    health_listen: Annotated[
        str | None, create_option("HOST:PORT for health checks alone, without TLS.")
    ] = None,
    devices: Annotated[
        list[str] | None, create_option("Devices that users may name, such as 'fake:*,ibm:*'.")
    ] = None,
    lab_allowance: Annotated[
        float | None, create_option("QPU seconds for the whole lab in each period.", min=0)
    ] = None,
    user_allowance: Annotated[
        float | None, create_option("For each user. Default: an equal share.", min=0)
    ] = None,
    rehearsal_allowance: Annotated[
        float | None,
        create_option(
            "Charge fake: devices to a separate ledger, with these QPU seconds for the lab.", min=0
        ),
    ] = None,
    period_days: Annotated[
        float, create_option("The rolling period of the allowances.", min=1, show_default=True)
    ] = 28,
    ibm_submissions_per_minute: Annotated[
        int, create_option("IBM's rate limit.", min=1, show_default=True)
    ] = 5,
    ibm_max_pending: Annotated[
        int, create_option("IBM jobs that may wait or run at once.", min=1, show_default=True)
    ] = 3,
    ibm_max_sessions: Annotated[
        int, create_option("Open sessions, which bill wall time.", min=0, show_default=True)
    ] = 0,
) -> None:
    """Run a server that people share. Its trials run on Ray Tune.

    The first start writes an admin's token to DATA_DIR/admin.token. Set AQML_DATABASE_URL to use
    PostgreSQL, and AQML_IBM_KEY and AQML_IBM_INSTANCE to reach IBM.

    \b
    aqml serve --data-dir aqml-data
    aqml serve --listen 0.0.0.0:50051 --tls-cert server.crt --tls-key server.key
    """
    devices = split_names(devices)
    _server_bridge.run_server(**locals())
