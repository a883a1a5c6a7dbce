"""The Tune searcher that turns queued work into trials, with the scheduler and callback that it needs.

Tune destroys an actor that no trial uses, and gives a freed actor to a trial that is waiting for a new one,
whose start-up it then cancels. So the searcher keeps exactly one live trial for each leased CPU:

- A new worker starts with an empty trial, so that no work waits for its start-up.
- A trial that has reported keeps its actor until it has a successor.
- The successor is suggested in the step that stops that trial, and is the only trial that may take the actor.
"""

import enum
import logging
import math
import statistics
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from aqml.errors import SearchError
from aqml_server.runners.queue import MAX_ATTEMPTS, QueuedWork, WorkQueue
from aqml_server.runners.tune_results import append_result
from aqml_server.runners.tune_worker import PAYLOADS_KEY, build_config, split_result
from aqml_server.tasks.work import ValidateCandidate

_log = logging.getLogger("aqml")
# A new worker takes seconds to start, so a cancelled item gets this long to finish before its worker is killed.
_CANCEL_GRACE_SECONDS = 1.0
# How long a worker in excess of the lease may continue its item.
_EVICTION_GRACE_SECONDS = 6.0
_IDLE_POLL_SECONDS = 0.25
# A trial costs about 15 ms of CPU time, so candidates that are faster than this share one.
_MAX_BATCHED_SECONDS = 0.1
_BATCH_SIZE = 3


@dataclass(frozen=True)
class JobContext:
    adapter_reference: Any  # a Ray object reference
    results_directory: Path
    recent_candidate_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=12))

    @property
    def batch_size(self) -> int:
        seconds = self.recent_candidate_seconds
        return _BATCH_SIZE if seconds and statistics.fmean(seconds) < _MAX_BATCHED_SECONDS else 1


def _is_batchable(work: QueuedWork) -> bool:
    """A timeout or a second worker death must be attributable to one item, and finalists run in parallel."""
    is_candidate = isinstance(work.item, ValidateCandidate) and work.item.rung == 0
    return is_candidate and math.isinf(work.timeout_seconds) and not work.death_count


class _SlotState(enum.Enum):
    STARTING = enum.auto()  # waits for a new actor
    RESETTING = enum.auto()  # waits for a reused actor to load its config
    RUNNING = enum.auto()
    REPORTED = enum.auto()  # keeps its actor for a successor
    KILLED = enum.auto()  # until Tune notices


@dataclass
class _Slot:
    """A live trial, and so one worker."""

    state: _SlotState
    batch: list[QueuedWork] = field(default_factory=list)
    is_released: bool = False  # it no longer counts against the lease, and its actor is to be killed
    trial: Any = None
    started_at: float = 0.0
    cancelled_at: float | None = None


class QueueSearcher(tune.search.Searcher):
    """`suggest` pops the queue, which asks the Optuna study. `on_trial_result` resolves the work, which tells it.

    Other threads may set `lease` and `job`, and then `wakeup`. All else runs in Tune's thread.
    """

    def __init__(self, queue: WorkQueue) -> None:
        super().__init__()
        self.lease = 0
        self.job: JobContext | None = None
        self.trial_count = 0
        self.wakeup = threading.Event()
        self._queue = queue
        self._controller: Any = None
        self._slots: dict[str, _Slot] = {}
        self._actor_jobs: weakref.WeakKeyDictionary[Any, JobContext | None] = weakref.WeakKeyDictionary()
        self._can_reuse_actor = False
        self._retried_trial: Trial | None = None
        self._within_lease_at = time.monotonic()
        self._failed_start_count = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.search.Searcher, ()  # Tune pickles its configuration, for a restore that is never used

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def list_work(self) -> list[QueuedWork]:
        return [work for slot in list(self._slots.values()) for work in slot.batch]

    def has_worker(self) -> bool:
        return self.lease > 0 and any(slot.state is not _SlotState.STARTING for slot in self._list_slots())

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        """In each step, Tune calls this until it returns None."""
        if self._controller is None:
            return build_config([])  # see `add_trial`
        # Tune's cache keeps only one actor that no trial has requested yet.
        can_reuse_actor, self._can_reuse_actor = self._can_reuse_actor, False
        reported = self._list_slots(_SlotState.REPORTED)
        if can_reuse_actor and reported and (successor := self._reuse_actor(reported[0], trial_id)):
            return build_config([work.item for work in successor.batch])
        if self._count_surplus() < 0:
            self._slots[trial_id] = _Slot(_SlotState.STARTING)
            return build_config([])
        return None

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        slot = self._slots[trial_id]
        if slot.state is _SlotState.KILLED:
            return
        batch, slot.batch, slot.state = slot.batch, [], _SlotState.REPORTED
        payloads, job = result.pop(PAYLOADS_KEY), self._actor_jobs.get(slot.trial.temporary_state.ray_actor)
        for work, payload, item_result in zip(batch, payloads, split_result(result), strict=True):
            if job:
                append_result(job.results_directory, item_result)
                if _is_batchable(work):
                    job.recent_candidate_seconds.append(result["time_this_iter_s"] / len(batch))
            work.resolve_serialized(payload)
        self.wakeup.set()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        slot = self._slots.pop(trial_id)
        if error:
            self._record_failure(slot)
        self._requeue_work(slot)
        self.wakeup.set()

    def add_trial(self, controller: Any, trial: Trial) -> None:
        # Otherwise each trial leaves an empty directory on the driver's node and on the worker's.
        trial.relative_logdir = trial.storage.trial_dir_name = "trials"
        if self._controller is None:
            # With no live trial, Tune polls `suggest` once a second and frees no CPU. So the first stays paused.
            self._controller = controller
            trial.set_status(Trial.PAUSED)
        else:
            slot = self._slots[trial.trial_id]
            slot.trial = trial
            if len(slot.batch) > 1:
                trial.max_failures = 0  # its items are retried in separate trials
            self.trial_count += 1

    def pop_retried_trial(self) -> Trial | None:
        trial, self._retried_trial = self._retried_trial, None
        return trial

    def is_killed(self, trial: Trial) -> bool:
        return self._slots[trial.trial_id].state is _SlotState.KILLED

    def start_trial(self, trial: Trial) -> None:
        """Ray executes one caller's calls in order, so the adapter arrives before the trial's step."""
        slot = self._slots[trial.trial_id]
        if slot.state is _SlotState.STARTING:
            self._failed_start_count = 0
        slot.state, slot.started_at = _SlotState.RUNNING, time.monotonic()
        if slot.is_released:
            self._kill_worker(slot)
        else:
            self._send_adapter(slot)

    def retry_trial(self, trial: Trial) -> None:
        slot = self._slots[trial.trial_id]
        self._failed_start_count += slot.state is _SlotState.STARTING
        self._record_failure(slot)
        slot.state = _SlotState.STARTING

    def begin_step(self) -> None:
        self.wakeup.clear()
        if self._failed_start_count > MAX_ATTEMPTS + self.lease:
            raise SearchError("its workers do not start. They need the same aqml[server] as the server.")
        for slot in list(self._slots.values()):
            if slot.state is _SlotState.RUNNING:
                self._kill_if_overrunning(slot)
            elif slot.state is _SlotState.REPORTED:
                self._send_adapter(slot)
            elif slot.state is _SlotState.STARTING and (
                slot.is_released or any(work.future.done() for work in slot.batch)
            ):
                self._controller.stop_trial(slot.trial)
        self._evict_surplus_workers()
        self._can_reuse_actor = True

    def end_step(self) -> None:
        states = {slot.state for slot in self._slots.values()}
        if states <= {_SlotState.REPORTED}:  # Tune has no future to wait for, and would busy-loop
            self.wakeup.wait(_IDLE_POLL_SECONDS)
        elif _SlotState.RUNNING in states and not states & {_SlotState.REPORTED, _SlotState.RESETTING}:
            self._queue.prefetch_trials(self._get_batch_size())  # no worker is waiting for this thread

    def _list_slots(self, state: _SlotState | None = None) -> list[_Slot]:
        slots = list(self._slots.values())
        return [slot for slot in slots if not slot.is_released and state in (None, slot.state)]

    def _count_surplus(self) -> int:
        return len(self._list_slots()) - self.lease

    def _reuse_actor(self, reported: _Slot, trial_id: str) -> _Slot | None:
        """Stop `reported` if its actor is needed. Return the successor's slot if that is a new trial."""
        successor = None
        if self._count_surplus() > 0:
            # Tune frees a CPU only when the actor dies during a call, so an empty trial is started and killed.
            successor = self._slots[trial_id] = _Slot(_SlotState.RESETTING, is_released=True)
        elif retried := [slot for slot in self._list_slots(_SlotState.STARTING) if slot.batch]:
            # The CPU of its dead worker may never return.
            retried[0].state, self._retried_trial = _SlotState.RESETTING, retried[0].trial
        elif batch := self._pop_batch():
            successor = self._slots[trial_id] = _Slot(_SlotState.RESETTING, batch)
        else:
            return None
        self._controller.stop_trial(reported.trial)
        return successor

    def _get_batch_size(self) -> int:
        return job.batch_size if (job := self.job) else 1

    def _pop_batch(self) -> list[QueuedWork]:
        batch: list[QueuedWork] = []
        while len(batch) < self._get_batch_size() and (work := self._queue.pop()):
            if not _is_batchable(work):
                if not batch:
                    return [work]
                self._queue.requeue(work)
                break
            batch.append(work)
        return batch

    def _send_adapter(self, slot: _Slot) -> None:
        actor, job = slot.trial.temporary_state.ray_actor, self.job
        if self._actor_jobs.get(actor) is not job:
            self._actor_jobs[actor] = job
            actor.set_adapter.remote([job.adapter_reference] if job else [])

    def _kill_if_overrunning(self, slot: _Slot) -> None:
        if not slot.batch:
            return
        now = time.monotonic()
        if slot.cancelled_at is None and any(work.future.cancelled() for work in slot.batch):
            slot.cancelled_at = now
        if now - slot.started_at > slot.batch[0].timeout_seconds:
            slot.batch[0].record_timeout()
            self._kill_worker(slot)
        elif slot.cancelled_at is not None and now - slot.cancelled_at > _CANCEL_GRACE_SECONDS:
            self._kill_worker(slot)

    def _evict_surplus_workers(self) -> None:
        """Cancel start-ups first. `suggest` releases idle workers, and busy ones are killed after a grace period."""
        for slot in self._list_slots(_SlotState.STARTING)[::-1][: max(0, self._count_surplus())]:
            self._controller.stop_trial(slot.trial)
        surplus_count = self._count_surplus() - len(self._list_slots(_SlotState.REPORTED))
        if surplus_count <= 0:
            self._within_lease_at = time.monotonic()
        elif time.monotonic() - self._within_lease_at > _EVICTION_GRACE_SECONDS:
            running = sorted(self._list_slots(_SlotState.RUNNING), key=lambda slot: -slot.started_at)
            for slot in running[:surplus_count]:
                self._kill_worker(slot)

    def _kill_worker(self, slot: _Slot) -> None:
        slot.state, slot.is_released, slot.trial.max_failures = _SlotState.KILLED, True, 0
        ray.kill(slot.trial.temporary_state.ray_actor)
        self._requeue_work(slot)

    def _requeue_work(self, slot: _Slot) -> None:
        for work in reversed(slot.batch):
            self._queue.requeue(work)  # the queue skips it if its future is done
        slot.batch = []

    def _record_failure(self, slot: _Slot) -> None:
        error_path = Path(slot.trial.error_file)
        if not slot.is_released and error_path.exists():
            _log.warning("A Tune worker failed. %s", error_path.read_text())
        error_path.unlink(missing_ok=True)
        if slot.state is _SlotState.RUNNING:
            for work in slot.batch:
                work.record_worker_death()


class ActorReuseScheduler(FIFOScheduler):
    """Leaves it to the searcher when a trial stops, and which trial takes its actor."""

    def __init__(self, searcher: QueueSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._searcher.add_trial(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        # If a result preceded the kill, Tune notices the death only on another call.
        return TrialScheduler.CONTINUE if self._searcher.is_killed(trial) else TrialScheduler.NOOP

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune starts new trials in any case. The returned trial takes the freed actor before them."""
        return self._searcher.pop_retried_trial()


class SearcherCallback(tune.Callback):
    """Forwards the events that Tune does not send to a searcher."""

    def __init__(self, searcher: QueueSearcher) -> None:
        self._searcher = searcher

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._searcher.begin_step()

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._searcher.end_step()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._searcher.start_trial(trial)

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._searcher.retry_trial(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        result.pop(PAYLOADS_KEY)  # Tune keeps each trial's last result in memory
