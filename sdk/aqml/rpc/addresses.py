"""HOST:PORT addresses."""

import ipaddress
import urllib.parse

from aqml.errors import OptionError


def split_address(address: str) -> tuple[str, int]:
    try:
        parts = urllib.parse.urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise OptionError(f"{address!r} is not an address. Write HOST:PORT, such as 127.0.0.1:50051.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
