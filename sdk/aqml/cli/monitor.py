"""aqml events and aqml monitor"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import aqml
from aqml.cli import flags, output
from aqml.cli.flags import create_option

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()

OutputPath = Annotated[
    Path | None, create_option("Write to this file, not to standard output.", "--output", "-o")
]
MaxGap = Annotated[int, create_option("Alarms with at most this many rows between them are one event.")]
JsonRows = Annotated[bool, create_option("Write a list of JSON objects, not CSV.", "--json")]


@app.command("events")
def write_events(
    model_path: flags.ModelPath,
    file: flags.Table,
    output_path: OutputPath = None,
    max_gap: MaxGap = 0,
    contamination: flags.Contamination = None,
    device: flags.Device = None,
    shots: flags.Shots = None,
    budget: flags.Budget = None,
    no_tiling: flags.NoTiling = False,
    seed: flags.Seed = None,
    server: flags.Server = None,
    token: flags.Token = None,
    force: flags.Force = False,
    as_json: JsonRows = False,
) -> None:
    """Write a detector's alarms as events, each with its start, its end and the columns behind it.

    \b
    aqml events pump.aqml june.csv --max-gap 5
    """
    if output_path:
        output.validate_table_path(output_path, force, file, model_path)
    execution_options = flags.get_execution_options(locals())
    with output.report_data_warnings():
        detector = _load_detector(model_path, contamination)
        events = detector.find_events(file, max_gap=max_gap, **execution_options)
    _write_frame(_format_events(events, as_json), output_path, as_json)


@app.command("monitor")
def score_new_rows(
    model_path: flags.ModelPath,
    file: flags.Table,
    state_path: Annotated[
        Path, create_option("The state file. It is read if it exists, and written at the end.", "--state")
    ],
    output_path: OutputPath = None,
    writes_events: Annotated[
        bool, create_option("Write the events that these rows start, continue or end.", "--events")
    ] = False,
    max_gap: MaxGap = 0,
    late_rows: Annotated[
        str, create_option("For rows before the state's time: raise, skip (for a growing file) or score.")
    ] = "raise",
    contamination: flags.Contamination = None,
    device: flags.Device = None,
    shots: flags.Shots = None,
    budget: flags.Budget = None,
    no_tiling: flags.NoTiling = False,
    seed: flags.Seed = None,
    server: flags.Server = None,
    token: flags.Token = None,
    force: flags.Force = False,
    as_json: JsonRows = False,
) -> None:
    """Score the next rows of a recording, with the scores that they have in the whole recording.

    \b
    aqml monitor pump.aqml last-hour.csv --state pump.state
    aqml monitor pump.aqml log.csv --state pump.state --late-rows skip --events
    """
    output.validate_output_path(state_path, True, file, model_path)
    if output_path:
        if output_path.resolve() == state_path.resolve():
            raise aqml.OptionError(f"--output and --state are both {state_path}. Name two files.")
        output.validate_table_path(output_path, force, file, model_path)
    detector = _load_detector(model_path, contamination)
    stream = detector.open_stream(
        state_path if state_path.exists() else None, max_gap=max_gap, late_rows=late_rows
    )
    with output.report_data_warnings():
        source = detector.record.schema.open_table(file)
        rows = stream.update(source, **flags.get_execution_options(locals()))
    if writes_events:
        rows = _format_events(stream.events, as_json)
    elif detector.record.pipeline.series_filter:
        times = source.column(detector.record.schema.locate_columns(source)[-1])
        rows.insert(0, "time", times.iloc[rows.index].array)
    _write_frame(rows, output_path, as_json)
    # Only after the output, so that a failure repeats rows and never loses an alarm.
    sys.stdout.flush()
    stream.save(state_path)


def _load_detector(path: Path, contamination: float | None) -> Any:
    if not isinstance(detector := flags.load_model(path, contamination), aqml.Detector):
        raise aqml.OptionError(f"{path} is a {detector.task} model, but this command needs a detector.")
    return detector


def _format_events(events: pd.DataFrame, as_json: bool) -> pd.DataFrame:
    return events if as_json else events.assign(columns=events["columns"].map("; ".join))


def _write_frame(frame: pd.DataFrame, path: Path | None, as_json: bool) -> None:
    from aqml.tables.writing import OutputChunk

    output.write_table([OutputChunk(frame.reset_index())], path, as_json)
