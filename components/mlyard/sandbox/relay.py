"""Relay a loopback port of the host into the sandbox's network.

The listening socket was opened on the host and inherited, so the host needs no interface, route or firewall rule.
"""

import contextlib
import socket
import threading


def serve(listener: socket.socket, port: int) -> None:
    while True:
        with contextlib.suppress(OSError):
            threading.Thread(target=_connect, args=(listener.accept()[0], port), daemon=True).start()


def _connect(client: socket.socket, port: int) -> None:
    with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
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
