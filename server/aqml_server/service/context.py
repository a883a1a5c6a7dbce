"""The components that the local service and the shared server have in common."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from aqml.rpc.converters import JobKind
from aqml_server.broker.broker import Broker
from aqml_server.service.jobs.queue import JobQueue
from aqml_server.service.processes.driver_process import DriverProcess
from aqml_server.service.rpc.device_servicer import DeviceServicer
from aqml_server.service.rpc.search_servicer import SearchServicer
from aqml_server.service.rpc.submission import JobSubmissionHandler, Validator
from aqml_server.store.database import Database
from aqml_server.store.job_directories import JobDirectories
from aqml_server.store.jobs import JobStore


class ServiceContext:
    def __init__(
        self,
        database: Database,
        data_dir: Path,
        start_driver: Callable[[], DriverProcess],
        broker: Broker,
        validator: Validator | None = None,
        keep_standby: bool = False,
    ) -> None:
        self.jobs, self.directories = JobStore(database), JobDirectories(data_dir)
        self.queue = JobQueue(self.jobs, self.directories, start_driver, broker, keep_standby)
        self.submission_handler = JobSubmissionHandler(
            self.jobs, self.directories, self.queue, broker, validator
        )
        self.broker, self._spool_directory = broker, data_dir / "device-calls"
        self.device_servicer = DeviceServicer(broker, self._spool_directory)
        self.search_servicer = SearchServicer(
            self.jobs, self.directories, self.queue, self.submission_handler
        )

    def delete_job(self, job_id: str) -> None:
        self.jobs.delete(job_id)
        self.directories[job_id].remove()

    def delete_oldest_jobs(self, retained_count: int) -> None:
        """Keep `retained_count` ended jobs of each kind, so that predictions never displace a search's model."""
        for kind in get_args(JobKind):
            for job_id in self.jobs.list_ended_job_ids(kind)[retained_count:]:
                self.delete_job(job_id)

    async def start(self) -> None:
        """Resume the work that an earlier run of a shared server left unfinished."""
        self.remove_orphans()
        if (
            self.broker.ibm
        ):  # first, so that a resumed job finds its circuits in flight and does not pay again
            await self.broker.ibm.start()
        for job in self.jobs.list_unfinished_jobs():
            self.queue.add(job)

    async def stop(self) -> None:
        await self.queue.close()
        if self.broker.ibm:
            await self.broker.ibm.stop()

    def remove_orphans(self) -> None:
        """Remove the uploads that a crash left behind. Call this only while no upload can be in progress.

        Results are kept: a job's row may be missing only because the wrong database was configured.
        """
        shutil.rmtree(self._spool_directory, ignore_errors=True)
        for id in self.directories.list_job_ids() - {job.id for job in self.jobs.list_unfinished_jobs()}:
            directory = self.directories[id]
            if directory.has_results:
                directory.clear_scratch()
            else:
                directory.remove()
