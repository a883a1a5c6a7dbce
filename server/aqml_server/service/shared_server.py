"""`aqml serve`: the multi-user server, whose trials run on Ray Tune."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from aqml.errors import OptionError, ServerError, ServerUnavailableError
from aqml.rpc.grpc_log import disable_grpc_log
from aqml_server.processes.threads import STATUS_THREADS
from aqml_server.service.admin_token import apply_token_config
from aqml_server.service.brokers import create_broker
from aqml_server.service.config import ServerConfig
from aqml_server.service.context import ServiceContext
from aqml_server.service.endpoint import Endpoint
from aqml_server.service.jobs.validation import validate_submission
from aqml_server.service.logs import configure_logging
from aqml_server.service.metrics import serve_metrics
from aqml_server.service.processes.driver_launch import launch_driver
from aqml_server.service.processes.driver_process import DriverProcess
from aqml_server.service.processes.ray_node_process import RayNodeProcess
from aqml_server.service.rpc.admin_servicer import AdminServicer
from aqml_server.store.database import Database, build_sqlite_url, parse_postgresql_url
from aqml_server.store.server_lock import ServerLock
from aqml_server.store.users import User, UserStore

_log = logging.getLogger("aqml")
_DRAIN_SECONDS = 3
_MAINTENANCE_INTERVAL_SECONDS = 2


def serve(config: ServerConfig) -> None:
    configure_logging(config.ibm_key, config.admin_token)
    disable_grpc_log()
    os.umask(0o077)
    data_dir = config.data_dir.expanduser().resolve()
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        database = Database(
            parse_postgresql_url(config.database_url) if config.database_url else build_sqlite_url(data_dir)
        )
        server_lock = ServerLock(data_dir, database)
    except OSError as error:
        raise OptionError(f"Cannot use {data_dir} as the data directory: {error.strerror}.") from error
    with contextlib.closing(database):
        try:
            server_lock.renew()
            database.migrate()
            with ThreadPoolExecutor(1, "server-lock") as lock_executor:
                asyncio.run(_SharedServer(config, data_dir, database, server_lock, lock_executor).run())
        finally:
            server_lock.release()


class _SharedServer:
    def __init__(
        self,
        config: ServerConfig,
        data_dir: Path,
        database: Database,
        server_lock: ServerLock,
        lock_executor: ThreadPoolExecutor,
    ) -> None:
        self._config, self._data_dir, self._server_lock = config, data_dir, server_lock
        self._lock_executor = lock_executor  # the lock expires if a renewal waits for a shared thread
        self._users = UserStore(database)
        self._ray = RayNodeProcess(data_dir, config.ray_address, config.workers)
        self._context = ServiceContext(
            database,
            data_dir,
            self._start_driver,
            create_broker(config, database),
            validate_submission,
            keep_standby=True,
        )

    async def run(self) -> None:
        queue = self._context.queue
        self._load_users()
        endpoint = Endpoint(
            self._authenticate, self._context, AdminServicer(self._users, queue, self._context.broker)
        )
        address = self._bind_port(endpoint)
        if self._config.health_listen:
            endpoint.add_health_port(self._config.health_listen)
        stop_event = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        if self._config.metrics_listen:
            serve_metrics(self._config.metrics_listen, self._context)
        await self._context.start()
        coroutines = stop_event.wait(), self._watch_ray_cpus(), self._renew_lock(), self._run_maintenance()
        background_tasks = list(map(asyncio.create_task, coroutines))
        try:
            await endpoint.start()
            _log.info("listening", extra={"address": address})
            done, _ = await asyncio.wait(background_tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            _log.info("stopping", extra={"unfinished_jobs": len(queue.runs)})
            for task in background_tasks:
                task.cancel()
            await self._context.stop()
            await asyncio.gather(endpoint.stop(_DRAIN_SECONDS), self._ray.stop())

    def _load_users(self) -> None:
        apply_token_config(self._users, self._config, self._data_dir)
        for user in self._users.list_users().values():
            self._context.queue.set_quota(user)

    def _bind_port(self, endpoint: Endpoint) -> str:
        listen, cert, key = self._config.listen, self._config.tls_cert, self._config.tls_key
        try:
            if cert and key:
                credentials = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])
                port = endpoint.server.add_secure_port(listen, credentials)
            else:
                port = endpoint.server.add_insecure_port(listen)
        except OSError as error:
            raise OptionError(f"Cannot read {error.filename}: {error.strerror}.") from error
        except RuntimeError:
            causes = "The port may be in use" + (
                ", or the TLS key may not match its certificate." if cert else "."
            )
            raise ServerError(f"Cannot listen on {listen}. {causes}") from None
        return f"{listen.rpartition(':')[0]}:{port}"

    async def _authenticate(self, secret: str) -> User | None:
        return await STATUS_THREADS.run(secret, self._users.find_user_by_token, secret)

    def _start_driver(self) -> DriverProcess:
        return DriverProcess(launch_driver([self._ray.address], self._ray.environment))

    async def _watch_ray_cpus(self) -> None:
        async for cpu_count in self._ray.watch_cpu_count():
            _log.info("ray is up", extra={"address": self._ray.address, "cpus": cpu_count})
            self._context.queue.resize(self._config.workers or max(1, cpu_count))

    async def _renew_lock(self) -> None:
        while True:
            await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)
            with contextlib.suppress(ServerUnavailableError):
                await asyncio.wrap_future(self._lock_executor.submit(self._server_lock.renew))

    async def _run_maintenance(self) -> None:
        while True:
            await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)
            with contextlib.suppress(ServerUnavailableError):
                await asyncio.to_thread(self._remove_expired)

    def _remove_expired(self) -> None:
        self._context.broker.measurements.remove_expired()
        if (days := self._config.retention_days) is not None:
            for id in self._context.jobs.list_job_ids(ended_before=time.time() - days * 86_400):
                self._context.delete_job(id)
                _log.info("job expired", extra={"job": id})
