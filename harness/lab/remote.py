"""Runs commands in a guest: `serve ADDRESS READY_FILE` there, `run ADDRESS COMMAND...` on the host.

Each command has a TCP connection, on which a frame is a kind, a length and that many bytes.
"""

import os
import queue
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

PORT = 7000
HEADER = struct.Struct("!BI")
# The first three are also the streams' descriptors.
STDIN, STDOUT, STDERR, COMMAND, SIGNAL, STATUS = range(6)


class Channel:
    """One command's connection, on which any thread may send."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Probes reveal a guest that has crashed or been stopped.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        self.connection = connection
        self.sending = threading.Lock()

    def send(self, kind: int, data: bytes) -> None:
        # The reader of `frames` is the one to notice a broken connection.
        with self.sending, suppress(OSError):
            self.connection.sendall(HEADER.pack(kind, len(data)) + data)

    def send_stream(self, kind: int, descriptor: int) -> None:
        """Sends all that the descriptor yields, then an empty frame."""
        while data := os.read(descriptor, 65536):
            self.send(kind, data)
        self.send(kind, b"")

    def frames(self) -> Iterator[tuple[int, bytes]]:
        with self.connection.makefile("rb") as stream, suppress(OSError):
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                kind, length = HEADER.unpack(header)
                yield kind, stream.read(length)


def background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def execute(channel: Channel) -> None:
    """Runs the command that the channel asks for. Its process group ends with it."""
    frames = channel.frames()
    folder, *command = next(frames)[1].split(b"\0")
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            command, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        channel.send(STDERR, f"guest: {error}\n".encode())
        channel.send(STATUS, bytes([127]))
        for _ in frames:
            pass
        return
    stdin, stdout, stderr = child.stdin, child.stdout, child.stderr
    assert stdin and stdout and stderr
    # Input is queued, so that a command that does not read it can still be signalled.
    pending: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, number)

    def feed() -> None:
        with suppress(BrokenPipeError), stdin:
            while data := pending.get():
                stdin.write(data)
                stdin.flush()

    def report() -> None:
        with stdout, stderr:
            output = background(lambda: channel.send_stream(STDOUT, stdout.fileno()))
            errors = background(lambda: channel.send_stream(STDERR, stderr.fileno()))
            status = child.wait()
            signal_group(signal.SIGKILL)
            output.join()
            errors.join()
        channel.send(STATUS, bytes([status if status >= 0 else 128 - status]))

    background(feed)
    background(report)
    for kind, data in frames:
        if kind == SIGNAL:
            signal_group(data[0])
        else:
            pending.put(data)
    pending.put(b"")
    if child.returncode is None:
        signal_group(signal.SIGKILL)


def serve(address: str, ready_file: str) -> None:
    local = socket.getaddrinfo(address.encode(), PORT)[0][4]
    with socket.create_server(local, family=socket.AF_INET6) as server:
        open(ready_file, "w").close()
        while True:
            threading.Thread(target=execute, args=[Channel(server.accept()[0])]).start()


def run(address: str, command: list[str]) -> int:
    channel = Channel(socket.create_connection((address, PORT)))
    channel.send(COMMAND, b"\0".join(map(os.fsencode, [os.getcwd(), *command])))
    signal.signal(signal.SIGINT, lambda *_: channel.send(SIGNAL, bytes([signal.SIGINT])))
    signal.signal(signal.SIGTERM, lambda *_: channel.send(SIGNAL, bytes([signal.SIGKILL])))
    background(lambda: channel.send_stream(STDIN, STDIN))
    for kind, data in channel.frames():
        if kind == STATUS:
            return data[0]
        try:
            with open(kind, "wb", closefd=False) as stream:
                stream.write(data)
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
    print("guest: the connection to the guest was lost", file=sys.stderr)
    return 255


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2], sys.argv[3])
    else:
        sys.exit(run(sys.argv[2], sys.argv[3:]))
