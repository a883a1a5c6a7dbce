"""The DeviceService RPCs. Requests and results pass through files, which only worker processes parse."""

import asyncio
import dataclasses
import os
import secrets
import shutil
import threading
import weakref
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from aqml.errors import LimitError, OptionError
from aqml.formats.limits import MAX_EXECUTION_REQUEST_BYTES
from aqml.rpc import converters
from aqml.v1 import device_pb2 as pb
from aqml_server.broker.broker import Broker
from aqml_server.broker.rehearsal import RehearsalBroker, select_ledger
from aqml_server.processes.threads import DEVICE_THREADS, FILE_THREADS
from aqml_server.service.rpc.heartbeats import add_heartbeats
from aqml_server.service.rpc.interceptors import caller
from aqml_server.service.rpc.resumable_calls import CallKey, ResumableCall, ResumableCalls
from aqml_server.service.rpc.uploads import UploadReceiver, read_next_message
from aqml_server.store.ledger import Account, Balance

MAX_OPEN_CALLS = 32


class _ResultFile:
    """It stays readable after its directory is removed, until the last caller drops its reference."""

    def __init__(self, path: Path) -> None:
        # Windows can delete an open file only if it has the flag O_TEMPORARY.
        extra_flags = getattr(os, "O_TEMPORARY", 0)
        self._file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra_flags))  # noqa: SIM115
        self._position_lock = threading.Lock()
        self.size = path.stat().st_size
        weakref.finalize(self, self._file.close)

    def read_chunk(self, offset: int) -> bytes:
        with self._position_lock:
            self._file.seek(offset)
            return self._file.read(converters.CHUNK_BYTES)


class DeviceServicer:
    def __init__(self, broker: Broker, spool_directory: Path) -> None:
        self._broker, self._spool_directory = broker, spool_directory
        self._calls = ResumableCalls[_ResultFile]()
        self._receiver = UploadReceiver(MAX_EXECUTION_REQUEST_BYTES, durable=False)

    async def ListDevices(self, request: pb.ListDevicesRequest, context: Any) -> pb.ListDevicesResponse:
        names = await self._broker.list_devices(caller.get().name)
        return pb.ListDevicesResponse(
            devices=[pb.Device(name=name, paid=name.startswith("ibm:")) for name in names]
        )

    async def GetBudget(self, request: pb.GetBudgetRequest, context: Any) -> pb.GetBudgetResponse:
        ledger = select_ledger(self._broker, request.rehearsal)
        lab, users = await DEVICE_THREADS.run(caller.get().name, ledger.get_balances)
        return pb.GetBudgetResponse(
            period_days=ledger.allowances.period_days,
            lab=_encode_balance(lab),
            users=map(_encode_balance, users),
            has_rehearsal_ledger=isinstance(self._broker, RehearsalBroker),
        )

    def RunCircuits(
        self, requests: AsyncIterator[pb.RunCircuitsRequest], context: Any
    ) -> AsyncIterator[pb.RunCircuitsResponse]:
        responses = self._stream_result(caller.get().name, aiter(requests))
        return add_heartbeats(responses, pb.RunCircuitsResponse())

    async def CancelCircuits(
        self, request: pb.CancelCircuitsRequest, context: Any
    ) -> pb.CancelCircuitsResponse:
        await asyncio.shield(self._cancel_call((caller.get().name, request.request_id)))
        return pb.CancelCircuitsResponse()

    async def _cancel_call(self, key: CallKey) -> None:
        await self._calls.cancel(key)
        self._broker.finish_job(_format_job_name(key))

    async def _stream_result(
        self, owner: str, requests: AsyncIterator[pb.RunCircuitsRequest]
    ) -> AsyncIterator[pb.RunCircuitsResponse]:
        first = await read_next_message(requests)
        if first is None or not (first.header.request_id.isalnum() and len(first.header.request_id) <= 64):
            raise OptionError(
                "A call must start with its header, with a request_id of up to 64 letters and digits."
            )
        key, directory = (owner, first.header.request_id), self._spool_directory / secrets.token_hex(8)
        with self._calls.attach(key) as call:
            is_started_here = False
            try:
                await self._receiver.receive(owner, requests, first.header.order_bytes, directory / "request")
                if call.task is None:
                    if self._calls.count_running(owner) >= MAX_OPEN_CALLS:
                        raise LimitError(f"You already have {MAX_OPEN_CALLS} calls waiting for devices.")
                    call.start(self._run_request(call, key, directory))
                    is_started_here = True
            finally:
                if not is_started_here:
                    await _remove_directory(owner, directory)
            result_file = await call.wait_for_result()
        for offset in range(0, result_file.size, converters.CHUNK_BYTES):
            yield pb.RunCircuitsResponse(chunk=await FILE_THREADS.run(owner, result_file.read_chunk, offset))

    async def _run_request(
        self, call: ResumableCall[_ResultFile], key: CallKey, directory: Path
    ) -> _ResultFile:
        """Cancellation does not finish the account: at shutdown, paid work stays for the client's retry."""
        owner, job_name = key[0], _format_job_name(key)
        request_path, result_path = directory / "request", directory / "result"
        try:
            header = dataclasses.replace(await self._broker.read_header(request_path, owner), rounds=1)
            call.cancel_if_abandoned = not header.is_paid
            account = Account(owner, job_name, header.budget or 0.0)
            await self._broker.execute(request_path, header, account, result_path)
        except Exception:
            self._broker.finish_job(job_name)
            raise
        else:
            self._broker.finish_job(job_name)
            return _ResultFile(result_path)
        finally:
            await _remove_directory(owner, directory)


async def _remove_directory(owner: str, directory: Path) -> None:
    await asyncio.shield(FILE_THREADS.run(owner, shutil.rmtree, directory, True))


def _format_job_name(key: CallKey) -> str:
    return "predict-{}-{}".format(*key)


def _encode_balance(balance: Balance) -> pb.Balance:
    return pb.Balance(**vars(balance))
