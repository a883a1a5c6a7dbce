"""The AdminService RPCs."""

import asyncio
import dataclasses
import logging
import math
from collections.abc import AsyncIterator
from typing import Any

from aqml._utils.text import format_unknown_name
from aqml.errors import OptionError
from aqml.rpc.converters import encode_timestamp
from aqml.v1 import admin_pb2 as pb
from aqml_server.broker.broker import Broker
from aqml_server.broker.rehearsal import select_ledger
from aqml_server.service.jobs.queue import JobQueue
from aqml_server.service.rpc.interceptors import caller
from aqml_server.store.users import User, UserStore, generate_secret

_log = logging.getLogger("aqml")
_QUOTA_RANGES = {"max_workers": (1, 100_000), "max_jobs": (0, 100_000), "qpu_seconds": (0, 1e9)}


class AdminServicer:
    def __init__(self, users: UserStore, queue: JobQueue, broker: Broker) -> None:
        self._users, self._queue, self._broker = users, queue, broker

    async def AddUser(self, request: pb.AddUserRequest, context: Any) -> pb.AddUserResponse:
        user = User(request.name, request.is_admin, **_validate_quotas(request.quotas))
        await asyncio.to_thread(self._users.add, user)
        self._queue.set_quota(user)
        _log_audit_event("user added", user.name)
        return pb.AddUserResponse()

    async def SetQuotas(self, request: pb.SetQuotasRequest, context: Any) -> pb.SetQuotasResponse:
        for name in request.reset:
            if name not in _QUOTA_RANGES:
                raise OptionError(format_unknown_name("quota", name[:100], _QUOTA_RANGES))
        user = await asyncio.to_thread(self._users.get_user, request.user)
        changes: dict[str, Any] = dict.fromkeys(request.reset) | _validate_quotas(request.quotas)
        user = dataclasses.replace(user, **changes)
        await asyncio.to_thread(self._users.update, user)
        self._queue.set_quota(user)
        _log_audit_event("quotas set", user.name)
        return pb.SetQuotasResponse()

    async def ListUsers(self, request: pb.ListUsersRequest, context: Any) -> pb.ListUsersResponse:
        tokens = await asyncio.to_thread(self._users.list_tokens)
        user_messages = {
            name: pb.User(
                name=name,
                is_admin=user.is_admin,
                quotas=pb.Quotas(**{quota: getattr(user, quota) for quota in _QUOTA_RANGES}),
            )
            for name, user in (await asyncio.to_thread(self._users.list_users)).items()
        }
        for token in tokens:
            created = encode_timestamp(token.created)
            user_messages[token.owner].tokens.add(id=token.id, create_time=created, revoked=token.revoked)
        return pb.ListUsersResponse(users=user_messages.values())

    async def IssueToken(self, request: pb.IssueTokenRequest, context: Any) -> pb.IssueTokenResponse:
        user, secret = await asyncio.to_thread(self._users.get_user, request.user), generate_secret()
        id = await asyncio.to_thread(self._users.add_token, user.name, secret)
        _log_audit_event("token issued", user.name)
        return pb.IssueTokenResponse(id=id, token=secret)

    async def RevokeTokens(self, request: pb.RevokeTokensRequest, context: Any) -> pb.RevokeTokensResponse:
        tokens = await asyncio.to_thread(self._users.list_tokens)
        if request.HasField("user"):
            await asyncio.to_thread(self._users.get_user, request.user)
        elif request.id not in (token.id for token in tokens):
            raise OptionError("No token has that id. `aqml admin users` lists them.")
        selected_tokens = [
            token
            for token in tokens
            if not token.revoked and (token.id == request.id or token.owner == request.user)
        ]
        await asyncio.to_thread(self._users.revoke_tokens, [token.id for token in selected_tokens])
        for token in selected_tokens:
            _log_audit_event("token revoked", token.owner)
        return pb.RevokeTokensResponse(revoked=len(selected_tokens))

    async def ExportLedger(
        self, request: pb.ExportLedgerRequest, context: Any
    ) -> AsyncIterator[pb.ExportLedgerResponse]:
        exported_fields = pb.ExportLedgerResponse.DESCRIPTOR.fields_by_name
        for entry in await asyncio.to_thread(select_ledger(self._broker, request.rehearsal).list_entries):
            yield pb.ExportLedgerResponse(
                user=entry.owner,
                create_time=encode_timestamp(entry.created),
                overshoot=max(0.0, entry.charged - entry.reserved),
                **{name: value for name, value in vars(entry).items() if name in exported_fields},
            )


def _validate_quotas(quotas: pb.Quotas) -> dict[str, Any]:
    provided_quotas = {field.name: value for field, value in quotas.ListFields()}
    for name, value in provided_quotas.items():
        low, high = _QUOTA_RANGES[name]
        if not (math.isfinite(value) and low <= value <= high):
            raise OptionError(f"{name} must be between {low} and {high:,.0f}.")
    return provided_quotas


def _log_audit_event(event: str, user: str) -> None:
    _log.info(event, extra={"user": user, "by": caller.get().name})
