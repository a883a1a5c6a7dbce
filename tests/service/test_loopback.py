"""Ray, as the product starts it, listens on and contacts loopback only.

The server runs in a network namespace of its own. That has a second interface and a default route,
which are not connected to any network, so that the trace shows any attempt to use them.
"""

import sys

import pytest

from tests.network import trace_network_calls

SEARCH_SCRIPT = """
import pathlib, sys
from tests import servers, support

with servers.Server(pathlib.Path(sys.argv[1])) as server:
    print(server.create_client().submit(*support.load_iris(), n_trials=3).wait().state)
"""


@pytest.mark.slow
def test_ray_uses_only_loopback_addresses(tmp_path):
    output, calls = trace_network_calls(tmp_path, sys.executable, "-c", SEARCH_SCRIPT, tmp_path)
    assert output == "succeeded\n"
    assert {call for call, _, _ in calls} >= {"bind", "connect"}
    assert not [call for call in calls if not call[1].is_loopback]
