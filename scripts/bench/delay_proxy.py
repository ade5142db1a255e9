"""An HTTP proxy on loopback that holds every request back: delay_proxy.py PORT SERVER SECONDS"""

import contextlib
import os
import re
import socket
import sys
import threading
import time

STEP = 1 << 20


def relay(source: socket.socket, target: socket.socket, count: float) -> None:
    """Moves bytes inside the kernel, so that the proxy takes little of the cores."""
    out, into = os.pipe()
    try:
        while count and (taken := os.splice(source.fileno(), into, int(min(count, STEP)))):
            count -= taken
            while taken:
                taken -= os.splice(out, target.fileno(), taken)
    finally:
        os.close(out)
        os.close(into)


def answer(server: socket.socket, client: socket.socket) -> None:
    with contextlib.suppress(OSError):
        relay(server, client, float("inf"))
        client.shutdown(socket.SHUT_RDWR)


def serve(client: socket.socket, port: int, seconds: float) -> None:
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answering = threading.Thread(target=answer, args=(server, client))
        answering.start()
        with contextlib.suppress(OSError):
            while start := client.recv(1 << 14, socket.MSG_PEEK):
                if b"\r\n\r\n" not in start:
                    continue
                head = client.recv(start.index(b"\r\n\r\n") + 4)
                time.sleep(seconds)
                server.sendall(head)
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                relay(client, server, int(length[1]) if length else 0)
            server.shutdown(socket.SHUT_RDWR)
        answering.join()


def main() -> None:
    port, server, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    with socket.create_server(("127.0.0.1", port), backlog=512) as listener:
        while True:
            client, _ = listener.accept()
            threading.Thread(target=serve, args=(client, server, seconds), daemon=True).start()


if __name__ == "__main__":
    main()
