"""aqml budget and aqml devices"""

from pathlib import Path
from typing import Annotated

import typer

import aqml
from aqml.cli import flags, output
from aqml.cli.flags import create_option

app = typer.Typer()


@app.command("devices")
def list_devices(server: flags.Server = None, token: flags.Token = None, as_json: flags.Json = False) -> None:
    """List the devices that you can name with --device."""
    with aqml.Client(server, token) as client:
        rows = [{"device": name, "paid": name.startswith("ibm:")} for name in client.devices()]
    output.print_rows(rows, ("device", "paid"), as_json)


@app.command("budget")
def show_budget(
    export: Annotated[
        Path | None, create_option("Write the whole ledger to this CSV file. For admins.")
    ] = None,
    rehearsal: Annotated[
        bool, create_option("Use the rehearsal ledger, of fake: devices.", "--rehearsal")
    ] = False,
    server: flags.Server = None,
    token: flags.Token = None,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Show who has spent how many QPU seconds in the current period.

    \b
    aqml budget
    aqml budget --export ledger.csv
    """
    if export:
        output.validate_output_path(export, force)
    with aqml.Client(server, token) as client:
        if export:
            from aqml.tables.writing import format_csv

            return output.write_file(export, format_csv(client.ledger(rehearsal)))
        balances = client.budget(rehearsal)
    if balances.attrs["has_rehearsal_ledger"] and not rehearsal:
        output.print_stderr("This is the ledger of ibm: devices. Add --rehearsal for that of fake: devices.")
    output.print_stderr(f"QPU seconds in the last {balances.attrs['period_days']:g} days:")
    rows = balances.reset_index()
    return output.print_rows(rows.to_dict("records"), list(rows.columns), as_json)  # type: ignore[arg-type]
