"""An HTTP server of known capacity: `python servers.py PORT SECONDS_FOR_EACH [STALL_AT_REQUEST]`.

It prints its port. Requests take their turns on a clock, so its capacity does not depend on the machine's load.
"""

import asyncio
import re
import sys

port, seconds, stall_at = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else None
free_at, count = 0.0, 0


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        global free_at, count
        self.buffer += data
        head, blank, body = self.buffer.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if blank and len(body) >= int(length[1] if length else 0):
            self.buffer, count = b"", count + 1
            free_at = max(free_at, loop.time()) + seconds + (count == stall_at)
            loop.call_at(free_at, self.transport.write, b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")


loop = asyncio.new_event_loop()
server = loop.run_until_complete(loop.create_server(Connection, "127.0.0.1", port, backlog=2000))
print(server.sockets[0].getsockname()[1], flush=True)
loop.run_forever()
