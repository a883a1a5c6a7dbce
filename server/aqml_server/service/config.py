"""The configuration of `aqml serve`. Secrets come from the environment, as any user can read a command line."""

import datetime
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from aqml.errors import OptionError
from aqml.rpc.addresses import is_loopback, split_address


def _create_environment_field(name: str) -> str:
    return field(default_factory=lambda: os.getenv(name, "").strip(), repr=False)


@dataclass(frozen=True)
class ServerConfig:
    listen: str
    data_dir: Path
    ray_address: str | None = None
    workers: int | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False
    retention_days: float | None = None
    revoke_tokens_before: datetime.datetime | None = None
    metrics_listen: str | None = None
    health_listen: str | None = None
    devices: list[str] | None = None
    lab_allowance: float | None = None
    user_allowance: float | None = None
    rehearsal_allowance: float | None = None
    period_days: float = 28
    ibm_submissions_per_minute: int = 5
    ibm_max_pending: int = 3
    ibm_max_sessions: int = 0
    ibm_key: str = _create_environment_field("AQML_IBM_KEY")
    ibm_instance: str = _create_environment_field("AQML_IBM_INSTANCE")
    ibm_url: str = _create_environment_field("AQML_IBM_URL")
    database_url: str = _create_environment_field("AQML_DATABASE_URL")
    admin_token: str = _create_environment_field("AQML_ADMIN_TOKEN")

    @property
    def uses_ibm(self) -> bool:
        return self._enables_provider("ibm")

    def _enables_provider(self, provider: str) -> bool:
        return any(pattern.startswith(f"{provider}:") for pattern in self.devices or ())

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise OptionError("--tls-cert and --tls-key must be given together.")
        if not (is_loopback(split_address(self.listen)[0]) or self.tls_cert or self.behind_tls_proxy):
            raise OptionError(
                f"{self.listen} can be reached from other machines, so it needs TLS. Give --tls-cert and "
                "--tls-key or, if a proxy in front provides TLS, --behind-tls-proxy."
            )
        for address in filter(None, (self.ray_address, self.metrics_listen, self.health_listen)):
            split_address(address)
        for pattern in self.devices or ():
            if (
                not pattern.startswith(("pennylane:", "fake:", "ibm:", "simulator"))
                or pattern == "ibm:least-busy"
            ):
                raise OptionError(
                    f"--devices takes names such as pennylane:lightning.qubit, fake:* or ibm:*, not {pattern!r}."
                )
        if self.uses_ibm and not (
            self.ibm_key and self.ibm_instance.startswith("crn:") and self.lab_allowance is not None
        ):
            raise OptionError(
                "IBM devices need AQML_IBM_KEY, the instance's CRN in AQML_IBM_INSTANCE, and --lab-allowance."
            )
        if self.rehearsal_allowance is not None and not self._enables_provider("fake"):
            raise OptionError(
                "--rehearsal-allowance is for fake: devices. Enable some, as with --devices 'fake:*'."
            )
        if not all(
            math.isfinite(number or 0)
            for number in (
                self.lab_allowance,
                self.user_allowance,
                self.rehearsal_allowance,
                self.period_days,
            )
        ):
            raise OptionError("Allowances and their period must be finite numbers.")
        if self.revoke_tokens_before and self.revoke_tokens_before.timestamp() > time.time():
            raise OptionError(
                f"--revoke-tokens-before {self.revoke_tokens_before.isoformat()} is in the future, "
                "so each restart would revoke the new tokens too."
            )
        token = self.admin_token
        if token and not (len(token) >= 20 and token.isascii() and token.isprintable()):
            raise OptionError("AQML_ADMIN_TOKEN must be at least 20 printable ASCII characters.")
