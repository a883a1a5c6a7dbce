"""Ends a job whose database row is unfinished although its model is written and its upload is removed.

A backup is in that state if the job ended between the copy of the database and that of the job directories.
"""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from aqml_server.broker.worker_pool import WorkerPool, WorkerTask
from aqml_server.service.jobs.run import JobRun
from aqml_server.service.processes import messages
from aqml_server.store.jobs import JobStore, TrialRow
from aqml_server.store.retry import run_database_call


async def restore_ended_job(run: JobRun, model_path: Path, store: JobStore, workers: WorkerPool) -> None:
    task = WorkerTask(run.row.owner, "validation", _read_final_state, (model_path,), ("aqml.formats.model",))
    changes, trials = await workers.run(task)
    stored_numbers = {trial.number for trial in await run_database_call(store.list_trials, run.row.id)}
    missing_trials = [trial for trial in trials if trial.number not in stored_numbers]
    await run_database_call(store.update, run.row.id, changes, missing_trials)
    run.row = dataclasses.replace(run.row, **changes)
    await run.end(messages.Ended())


def _read_final_state(model_path: Path) -> tuple[dict[str, Any], list[TrialRow]]:
    """Return the job's progress columns and trials. A model file records no trial's worker or times."""
    from aqml.formats.model import MODEL_FORMAT  # only worker processes load a model's libraries

    summary = MODEL_FORMAT.unpack(model_path, "The restored model file").summary
    modified = model_path.stat().st_mtime
    trials = [
        TrialRow(candidate.trial, msgspec.json.encode(candidate).decode(), "", "", modified, modified)
        for candidate in summary.candidates
    ]
    changes = {
        "trials_done": len(trials),
        "best_score": summary.validation_score,
        "best_circuits": summary.cost.training_circuits,
    }
    return changes, trials
