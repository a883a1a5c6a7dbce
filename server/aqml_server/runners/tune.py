"""Executes each work item as a Ray Tune trial."""

import os
import threading
from pathlib import Path

import ray
from ray import tune

from aqml.errors import SearchError
from aqml_server.runners.base import Runner
from aqml_server.runners.queue import MAX_ATTEMPTS
from aqml_server.runners.tune_failures import convert_memory_errors
from aqml_server.runners.tune_searcher import ActorReuseScheduler, JobContext, QueueSearcher, SearcherCallback
from aqml_server.runners.tune_worker import WorkTrainable
from aqml_server.tasks.base import TaskAdapter

_TUNE_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "inf",  # a search resumes from the job database
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the lease limits them
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",  # the searcher logs those that it did not cause
}


class TuneRunner(Runner):
    """One Tune experiment serves consecutive jobs, so that they share its workers. Methods are thread-safe."""

    def __init__(self, address: str) -> None:
        super().__init__()
        os.environ.update(_TUNE_ENVIRONMENT)
        convert_memory_errors()
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
        self._searcher = QueueSearcher(self.queue)
        self.set_lease(0)
        threading.Thread(target=self._run_tuner, daemon=True).start()

    def set_lease(self, worker_count: int) -> None:
        self.n_workers = self._searcher.lease = worker_count
        self.notify_workers()

    def start_job(self, adapter: TaskAdapter, results_directory: Path) -> None:
        self._searcher.job = JobContext(ray.put(adapter), results_directory)
        self.notify_workers()

    def end_job(self) -> None:
        """Free the adapter on every worker."""
        self._searcher.job = None
        self.notify_workers()

    def notify_workers(self) -> None:
        self._searcher.wakeup.set()

    @property
    def trial_count(self) -> int:
        """The number of trials that Tune holds in memory, for all jobs so far."""
        return self._searcher.trial_count

    def is_idle(self) -> bool:
        return not (self.queue.failure or self.queue.pending_count or self._searcher.list_work())

    def has_worker(self) -> bool:
        """Return whether a leased worker has started. Raises SearchError if Tune has failed."""
        if self.queue.failure:
            raise self.queue.failure
        return self._searcher.has_worker()

    def _run_tuner(self) -> None:
        searcher, failure = self._searcher, SearchError("Ray Tune stopped.")
        try:
            tune.Tuner(
                WorkTrainable,
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    scheduler=ActorReuseScheduler(searcher),
                    num_samples=-1,
                    reuse_actors=True,
                ),
                run_config=tune.RunConfig(
                    name=f"driver-{os.getpid()}",
                    storage_path=str(Path.home() / "tune"),
                    callbacks=[SearcherCallback(searcher)],
                    failure_config=tune.FailureConfig(max_failures=MAX_ATTEMPTS - 1),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
        except Exception as error:
            failure = SearchError(f"Ray Tune failed: {error}")
        self.queue.fail(failure)
        for work in searcher.list_work():
            work.resolve(failure)
