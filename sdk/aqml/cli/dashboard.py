"""aqml dashboard"""

import contextlib
from typing import Annotated

import typer

import aqml
from aqml._utils.imports import import_optional
from aqml.cli import flags, output
from aqml.cli.flags import create_option

app = typer.Typer()


@app.command("dashboard")
def open_dashboard(
    job_ids: Annotated[list[str] | None, typer.Argument(metavar="[JOB]...", show_default=False)] = None,
    port: Annotated[int, create_option("By default a free one.", min=0, max=65535)] = 0,
    browser: Annotated[bool, create_option("Open the page in a browser.", show_default=True)] = True,
    server: flags.Server = None,
    token: flags.Token = None,
) -> None:
    """Open optuna-dashboard on your own searches: those that you name, or the latest 20.

    \b
    aqml dashboard
    aqml dashboard 3f9c0a7e51b2 --no-browser
    """
    import_optional("optuna_dashboard", "aqml dashboard", "optuna-dashboard")
    from aqml.api.dashboard import Dashboard

    with aqml.Client(server, token) as client, contextlib.suppress(KeyboardInterrupt):
        dashboard = Dashboard(client, job_ids or [], port)
        print(dashboard.url, flush=True)
        output.print_stderr("Ctrl-C ends the dashboard.")
        if browser:
            typer.launch(dashboard.url)
        dashboard.serve_forever()
