"""The gRPC server with the servicers, health checks and reflection."""

import asyncio
import logging
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from aqml.errors import ServerError
from aqml.v1 import admin_pb2_grpc, device_pb2_grpc, search_pb2_grpc
from aqml_server.processes.threads import STATUS_THREADS
from aqml_server.service.context import ServiceContext
from aqml_server.service.rpc.interceptors import Authenticator, AuthInterceptor

_log = logging.getLogger("aqml")
# Serving while the event loop responds. It ignores the database, whose outage no restart repairs.
LIVENESS_SERVICE = "liveness"
HEALTH_PROBE_INTERVAL_SECONDS = 2.0
HEALTH_PROBE_TIMEOUT_SECONDS = 5.0
_CHANNEL_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # Keepalive pings close the watch streams of clients that have been suspended.
    ("grpc.keepalive_time_ms", 120_000),
    # A fixed flow-control window. The adaptive one buffers tens of megabytes for each waiting upload.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 20),
]


class Endpoint:
    def __init__(
        self, authenticate: Authenticator, context: ServiceContext, admin_servicer: Any = None
    ) -> None:
        self.server = grpc.aio.server(interceptors=[AuthInterceptor(authenticate)], options=_CHANNEL_OPTIONS)
        self._servers, self._authenticate, self._context = [self.server], authenticate, context
        self._health_monitor: asyncio.Task[None] | None = None
        self._service_names = names = ["aqml.v1.SearchService", "aqml.v1.DeviceService"]
        self._health = health.aio.HealthServicer()
        search_pb2_grpc.add_SearchServiceServicer_to_server(context.search_servicer, self.server)
        device_pb2_grpc.add_DeviceServiceServicer_to_server(context.device_servicer, self.server)
        if admin_servicer:
            names.append("aqml.v1.AdminService")
            admin_pb2_grpc.add_AdminServiceServicer_to_server(admin_servicer, self.server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self.server
        )

    def add_health_port(self, address: str) -> None:
        """Serve only health checks on `address`, in plaintext, as Kubernetes's gRPC probes do not support TLS."""
        self._servers.append(health_server := grpc.aio.server(options=_CHANNEL_OPTIONS))
        health_pb2_grpc.add_HealthServicer_to_server(self._health, health_server)
        try:
            health_server.add_insecure_port(address)
        except RuntimeError:
            raise ServerError(f"Cannot serve health checks on {address}. The port may be in use.") from None

    async def start(self) -> None:
        self._context.submission_handler.preload_validator()
        await self._health.set(LIVENESS_SERVICE, health_pb2.HealthCheckResponse.SERVING)
        await self._set_health(is_serving=True)
        for server in self._servers:
            await server.start()
        self._health_monitor = asyncio.create_task(self._monitor_health())

    async def stop(self, grace: float) -> None:
        if self._health_monitor:
            self._health_monitor.cancel()
        await self._health.enter_graceful_shutdown()
        for server in self._servers:
            await server.stop(grace)

    async def _monitor_health(self) -> None:
        """Probe what every RPC depends on. A blocked event loop needs no probe, as it fails the check itself."""
        was_serving = True
        while True:
            await asyncio.sleep(HEALTH_PROBE_INTERVAL_SECONDS)
            try:
                async with asyncio.timeout(HEALTH_PROBE_TIMEOUT_SECONDS):
                    await self._authenticate("health probe")
                    await STATUS_THREADS.run("health probe", lambda: None)
                is_serving = True
            except Exception as error:
                _log.warning("health probe failed", extra={"cause": repr(error)})
                is_serving = False
            if is_serving != was_serving:
                await self._set_health(was_serving := is_serving)

    async def _set_health(self, is_serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in (health.OVERALL_HEALTH, *self._service_names):
            await self._health.set(name, statuses.SERVING if is_serving else statuses.NOT_SERVING)
