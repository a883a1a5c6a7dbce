"""A real nginx gRPC proxy on loopback."""

import contextlib
import re
import socket
import subprocess

from tests import support
from tests.servers import find_free_port

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format methods '$uri';
    access_log access.log methods;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen {address} http2;
        grpc_read_timeout {idle_timeout}s;
        {location}
    }}
}}
"""


class NginxProxy:
    """Forwards to `upstream_address` with the location block of docs/deployment.md."""

    def __init__(self, directory, upstream_address, idle_timeout):
        directory.mkdir()
        self._directory, self._port = directory, find_free_port()
        self.address = f"127.0.0.1:{self._port}"
        location = support.read_deployment_example("Behind a proxy")
        location = location.replace("127.0.0.1:50051", upstream_address)
        config = _CONFIG.format(address=self.address, idle_timeout=idle_timeout, location=location)
        (directory / "nginx.conf").write_text(config)

    def count_requests(self, method):
        """Return the number of finished calls of the RPC `method`."""
        return (self._directory / "access.log").read_text().count(f"/{method}\n")

    def count_timeouts(self, method):
        return len(
            re.findall(rf"upstream timed out.*/{method} ", (self._directory / "error.log").read_text())
        )

    def _is_listening(self):
        assert self._process.poll() is None, (self._directory / "error.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def __enter__(self):
        command = [
            support.find_executable("nginx"),
            "-p",
            self._directory,
            "-c",
            "nginx.conf",
            "-e",
            "error.log",
        ]
        with contextlib.ExitStack() as stack:
            self._process = stack.enter_context(subprocess.Popen(command))
            stack.callback(self._process.kill)
            support.wait_until(self._is_listening)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_error):
        self._stack.close()
