"""The server's log: one JSON object per line, on standard error."""

import datetime
import json
import logging

_STANDARD_FIELDS = vars(logging.makeLogRecord({})).keys()


class _JsonLinesFormatter(logging.Formatter):
    def __init__(self, secrets: list[str]) -> None:
        super().__init__()
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(
                timespec="milliseconds"
            ),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        line = json.dumps(entry, default=str)
        for secret in self._secrets:  # a library's message may include a request's credentials
            line = line.replace(secret, "…")
        return line


def configure_logging(*secrets: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLinesFormatter(list(filter(None, secrets))))
    logging.captureWarnings(True)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("aqml").setLevel(logging.INFO)
