"""Relay a loopback port of the host into the sandbox's network.

The listening socket was opened on the host and inherited, so the host needs no interface, route or firewall rule.
"""

import contextlib
import random
import socket
import threading

from mlyard.errors import MlyardError

# Below the range that the kernel hands out by itself, and the ports that Kubernetes gives to Services.
_PORTS = range(20_000, 30_000)


def listen(address: str, port: int | None) -> socket.socket:
    """Listen on the port that the sandbox has had before, since image references hold it, or else on a free one."""
    for candidate in [port] if port else random.sample(_PORTS, 50):
        with contextlib.suppress(OSError):
            return socket.create_server((address, candidate))
    raise MlyardError(f"The sandbox's port {port} is in use. End the program that listens there.")


def serve(listener: socket.socket, port: int, host: str = "127.0.0.1") -> None:
    while True:
        with contextlib.suppress(OSError):
            threading.Thread(target=_connect, args=(listener.accept()[0], (host, port)), daemon=True).start()


def _connect(client: socket.socket, address: tuple[str, int]) -> None:
    with client, contextlib.suppress(OSError), socket.create_connection(address) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=_copy, args=(server, client), daemon=True)
        answers.start()
        _copy(client, server)
        answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
