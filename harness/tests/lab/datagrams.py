"""Numbered datagrams.

`send ADDRESS PORT COUNT` sends them in GSO batches.
`receive ADDRESS PORT` prints their numbers, until a short one arrives.
"""

import socket
import sys

UDP_SEGMENT = 103
BATCH = 10
SIZE = 8

udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
if sys.argv[1] == "send":
    udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, SIZE)
    for first in range(0, int(sys.argv[4]), BATCH):
        batch = b"".join(number.to_bytes(SIZE, "big") for number in range(first, first + BATCH))
        udp.sendto(batch, (sys.argv[2], int(sys.argv[3])))
else:
    udp.bind((sys.argv[2], int(sys.argv[3])))
    while len(datagram := udp.recv(SIZE)) == SIZE:
        print(int.from_bytes(datagram, "big"))
