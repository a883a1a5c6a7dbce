"""A script that runs one request on the fake IBM server, and prints the job count. Argument: a directory."""

import asyncio
import os
import sys
from pathlib import Path

from aqml_server.store.ledger import Account
from tests.broker.fake_ibm_server import FakeIbmServer
from tests.broker.helpers import create_broker, make_request


async def main(directory):
    with FakeIbmServer(directory) as ibm:
        os.environ.update(ibm.environment)
        async with create_broker(directory, ibm) as broker:
            print((await broker.run(make_request(), Account("ada", "one", 9))).usage.jobs)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
