"""Plays a part of parts.rs on a Linux AF_RDS socket: linux.py PART OWN PEER TOS."""

import ctypes
import errno
import fcntl
import ipaddress
import select
import signal
import socket
import struct
import sys

PORT, SIDE_PORT = 4000, 4001
SIZES = [0, 1, 4096, 4097, 1 << 20]
BURST = [60000, 100000, 1]
REGION, COUNT, LEAD, GUSH = 70001, 2000, 100, 200

SOL_RDS, TRANSPORT, SET_TOS = 276, 8, 0x89E0
SEND_BUFFER, RECEIVE_BUFFER = 32, 33
RDMA_ARGS, RDMA_DEST, RDMA_MAP, RDMA_STATUS = 1, 2, 3, 4
WRITE, FENCE, USE_ONCE, NOTIFY = 0x1, 0x2, 0x8, 0x20

part, own, peer, tos = sys.argv[1:]
libc = ctypes.CDLL(None, use_errno=True)
CYCLE = bytes(range(251))
last_source = []


def pattern(size, start):
    return (CYCLE * (size // 251 + 2))[start % 251 :][:size]


def numbered(number):
    return struct.pack(">I", number) + pattern(number * 37 % 5000, number)


def at_address(call, rds, host, port):
    """Python's own calls know only IPv4 addresses for RDS."""
    host = ipaddress.ip_address(host)
    family, form = (socket.AF_INET, "4s8x") if host.version == 4 else (socket.AF_INET6, "4x16s4x")
    address = struct.pack("H", family) + struct.pack(">H" + form, port, host.packed)
    assert call(rds.fileno(), address, len(address)) == 0, ctypes.get_errno()


def bind(port):
    rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    rds.setsockopt(SOL_RDS, TRANSPORT, 0)
    fcntl.ioctl(rds, SET_TOS, bytes([int(tos)]))
    for buffer in (SEND_BUFFER, RECEIVE_BUFFER):
        rds.setsockopt(socket.SOL_SOCKET, buffer, 2 << 20)
    at_address(libc.bind, rds, own, port)
    return rds


def send(data, port=PORT, control=(), flags=0):
    at_address(libc.connect, main, peer, port)
    assert main.sendmsg([data], control, flags) == len(data)


def receive(port=PORT):
    """The next datagram and its cookie, or else None and the status of a READ."""
    data, control, _, source = main.recvmsg(SIZES[-1], 256)
    control = {kind: value for _, kind, value in control}
    if RDMA_STATUS in control:
        return None, struct.unpack("=Qi", control[RDMA_STATUS][:12])[1]
    # Python leaves room for only the start of an IPv6 address, so the port must do.
    assert port in (None, source[1]), source
    last_source[:] = source
    return data, control.get(RDMA_DEST)


def ping():
    send(b"", 0)
    assert receive(0) == (b"", None)


def serve():
    while True:
        data, cookie = receive(None)
        if cookie is None:
            send(data, last_source[1])
            continue
        writes = data == b"write"
        memory = ctypes.create_string_buffer(pattern(REGION, 1) if writes else b"", REGION)
        vector = (ctypes.c_uint64 * 2)(ctypes.addressof(memory), REGION)
        flags = NOTIFY | (WRITE if writes else FENCE)
        arguments = struct.pack("6Q", 0, REGION, ctypes.addressof(vector), 1, flags, 0)
        send(data, control=[(SOL_RDS, RDMA_ARGS, cookie + arguments)])
        assert receive() == (None, 0)
        send(memory.raw)


def lend(request, contents):
    memory = ctypes.create_string_buffer(contents, REGION)
    arguments = struct.pack("4Q", ctypes.addressof(memory), REGION, 0, USE_ONCE | WRITE)
    send(request, control=[(SOL_RDS, RDMA_MAP, arguments)])
    assert receive()[0] == request
    seen = memory.raw
    assert receive()[0] == seen
    return seen


def exchange():
    for size in SIZES:
        send(pattern(size, size))
        assert receive() == (pattern(size, size), None)
    ping()


def call():
    exchange()
    assert lend(b"write", b"") == pattern(REGION, 1)
    assert lend(b"read", pattern(REGION, 2)) == pattern(REGION, 2)


def follow():
    sent = 0
    for number in range(COUNT):
        assert receive()[0] == numbered(number), number
        while sent < min(COUNT, number + LEAD):
            send(numbered(sent))
            sent += 1


def flood():
    sent = 0
    try:
        while True:
            send(numbered(sent), flags=socket.MSG_DONTWAIT)
            sent += 1
            ping()
    except OSError as refusal:
        assert refusal.errno == errno.ENOBUFS
    send(b"", SIDE_PORT)
    send(b"")
    assert receive()[0] == numbered(sent)


def burst():
    for size in BURST:
        send(pattern(size, size))


def gush():
    for number in range(GUSH):
        send(numbered(number))
    send(b"", SIDE_PORT)
    print("queued", flush=True)
    ping()


def lag():
    select.select([side], [], [])
    for number in range(GUSH):
        assert receive()[0] == numbered(number)


def dawdle():
    select.select([side], [], [])
    number = 0
    while data := receive()[0]:
        assert data == numbered(number)
        number += 1
    send(numbered(number))


main, side = bind(PORT), bind(SIDE_PORT)
if part in ("dawdle", "lag"):
    main.setsockopt(socket.SOL_SOCKET, RECEIVE_BUFFER, 32 << 10)
print("listening", flush=True)
globals()[part]()
print("finished", flush=True)
# Closing the socket would cancel what is still to be sent.
signal.pause()
