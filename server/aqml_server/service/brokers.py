"""Creates the broker that a shared server's configuration describes."""

from aqml._utils.imports import import_optional
from aqml_server.broker.broker import Broker
from aqml_server.broker.devices.registry import Registry
from aqml_server.broker.ibm.job_monitor import IbmJobMonitor
from aqml_server.broker.ibm.queue import IbmQueue
from aqml_server.broker.ibm.types import IbmLimits
from aqml_server.broker.rehearsal import RehearsalBroker
from aqml_server.service.config import ServerConfig
from aqml_server.store.database import Database
from aqml_server.store.ledger import Allowances, Ledger
from aqml_server.store.measurements import MeasurementStore


def create_broker(config: ServerConfig, database: Database) -> Broker:
    def create_ledger(lab_allowance: float, is_rehearsal: bool) -> Ledger:
        allowances = Allowances(lab_allowance, config.user_allowance, config.period_days)
        return Ledger(database, allowances, is_rehearsal=is_rehearsal)

    ledger, measurements = create_ledger(config.lab_allowance or 0, False), MeasurementStore(database)
    account = ibm_queue = None
    if config.uses_ibm:
        account_module = import_optional("aqml_server.broker.ibm.account", "An IBM device", "'aqml[ibm]'")
        account = account_module.IbmAccount(config.ibm_key, config.ibm_instance, config.ibm_url)
        limits = IbmLimits(config.ibm_submissions_per_minute, config.ibm_max_pending, config.ibm_max_sessions)
        ibm_queue = IbmQueue(IbmJobMonitor(account, ledger, measurements, limits))
    arguments = Registry(config.devices or (), account), ledger, measurements, ibm_queue
    if config.rehearsal_allowance is None:
        return Broker(*arguments)
    return RehearsalBroker(create_ledger(config.rehearsal_allowance, True), *arguments)
