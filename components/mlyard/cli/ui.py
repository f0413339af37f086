"""Define the command that serves the dashboard."""

import socket
from typing import Annotated

import typer

from mlyard.cli.output import BrowserOption, StackOption, print_url
from mlyard.errors import MlyardError


def ui(
    stack: StackOption = "local",
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free one.")] = 0,
    browser: BrowserOption = True,
) -> None:
    """Serve a read-only dashboard on loopback, and print its URL. Ctrl-C ends it."""
    from aiohttp import web

    from mlyard.dashboard import pages, server
    from mlyard.operations import connection
    from mlyard.repo import Repository

    deployed = Repository.current().stack(stack)
    dashboard = server.Dashboard(pages.Pages(deployed, lambda: connection.connect(deployed)))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        raise MlyardError(f"Port {port} cannot be used. Choose another with --port.") from None
    print_url(f"http://127.0.0.1:{listener.getsockname()[1]}", browser=browser)
    web.run_app(dashboard.application(), sock=listener, print=None, access_log=None, shutdown_timeout=1)
