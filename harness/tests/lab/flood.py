"""Usage: flood.py DEVICE SOURCE TARGET

Sends the rping server at TARGET 500 connection requests, and 5,000 damaged copies of them.
"""

import random
import socket
import struct
import subprocess
import sys
import time
import zlib

device, source, target = sys.argv[1], *map(socket.inet_aton, sys.argv[2:])
rng = random.Random(1)


def request(number, port=7174):
    """A REQ whose sender never answers, and is given up on after about a second."""
    gids = b"".join(bytes(10) + b"\xff\xff" + address for address in (source, target))
    return b"".join(
        [
            struct.pack(">BBHII", 0x64, 0x40, 0xFFFF, 1, number),
            struct.pack(">II", 0x80010000, 1),
            struct.pack(">4B4xQH6x", 1, 7, 2, 3, number, 0x10),
            struct.pack(">I4xQQ8x", number, 0x01060000 | port, 1),
            struct.pack(">4IHBB", number << 8 | 1, 1, 16 << 3, 16 << 3 | 7, 0xFFFF, 0x37, 0x20),
            b"\xff" * 4 + gids + struct.pack(">5xBxB44x", 64, 14 << 3),
            struct.pack(">xBH12x4s12x4s56x", 0x40, 40000, source, target),
        ]
    )


def frame(macs, payload):
    """The frame around a RoCE packet, with a good checksum and ICRC."""
    udp = struct.pack(">3H", 49152, 4791, len(payload) + 12)

    def ip(tos, ttl, checksum):
        fields = (0x45, tos, len(payload) + 32, 0, 0x4000, ttl, 17, checksum, source, target)
        return struct.pack(">BBHHHBBH4s4s", *fields)

    masked = ip(0xFF, 0xFF, 0xFFFF) + udp + b"\xff\xff" + payload[:4] + b"\xff" + payload[5:]
    icrc = struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))
    checksum = 0xFFFF - sum(struct.unpack(">10H", ip(0, 64, 0))) % 0xFFFF
    return macs + b"\x08\x00" + ip(0, 64, checksum) + udp + bytes(2) + payload + icrc


def damage(data, keep):
    """Changes a few bytes after the first `keep`, and may cut the rest short."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        end = rng.choice([keep + 12, keep + 60, len(data)])
        data[rng.randrange(keep, end)] = rng.randrange(256)
    return bytes(data[: rng.choice([len(data), rng.randrange(keep + 2, len(data))])])


subprocess.run(["ping", "-c1", "-w60", sys.argv[3]], check=True, stdout=subprocess.DEVNULL)
neighbour = subprocess.check_output(["ip", "neighbour", "show", sys.argv[3]], text=True).split()
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind((device, 0))
macs = bytes.fromhex(neighbour[neighbour.index("lladdr") + 1].replace(":", ""))
macs += link.getsockname()[4]

for number in range(100, 600):
    link.send(frame(macs, request(number)))
    # For another port, so that no damaged timeout holds a slot for long.
    other = request(number + 1000, port=1)
    for _ in range(5):
        link.send(damage(frame(macs, other), keep=12))
        link.send(frame(macs, damage(other, keep=0)))
    time.sleep(0.004)
