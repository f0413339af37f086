"""Fetch the dashboard's pages without a browser."""

import asyncio

from aiohttp import test_utils

from mlyard.dashboard import pages, server


def fetched(repo, connect, *paths):
    async def fetch():
        dashboard = server.Dashboard(pages.Pages(repo.resolve(), connect))
        async with test_utils.TestClient(test_utils.TestServer(dashboard.application())) as client:
            return [(answer.status, await answer.text()) for path in paths for answer in [await client.get(path)]]

    return asyncio.run(fetch())
