"""A client that does what gRPC's never would: it leaves calls unfinished and takes no reply."""

import socket
import struct

from harness import PATIENCE

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
ACK = END_STREAM = 1
END_HEADERS = 4
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 3, 4
LARGEST_FRAME = 16384


def dial(server):
    host, _, port = server.address.rpartition(":")
    connection = socket.create_connection((host, int(port)), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def is_closed_by_server(connection):
    """Reads until the end, and fails if none comes."""
    try:
        while connection.recv(1 << 16):
            pass
    except ConnectionResetError:
        pass
    return True


def _text(text):
    """An HPACK string, without Huffman's code."""
    if len(text) < 127:
        return bytes([len(text)]) + text.encode()
    length, rest = bytearray([127]), len(text) - 127
    while rest >= 128:
        length.append(rest & 127 | 128)
        rest >>= 7
    return bytes(length) + bytes([rest]) + text.encode()


class Connection:
    """`open` has the window of each call that the server has not ended."""

    def __init__(self, server):
        self.socket = dial(server)
        self.settings, self.open, self._window, self._last = {}, {}, 65535, -1
        self._input = self.socket.makefile("rb")
        try:
            self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            # With no window for them, replies stay with the server.
            self._send(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 0))
            while not self.settings:
                self._receive()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._input.close()
        self.socket.close()

    def start(self, path, headers=()):
        self._last += 2
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        fields |= {"content-type": "application/grpc", "te": "trailers", **dict(headers)}
        block = b"".join(b"\0" + _text(key) + _text(value) for key, value in fields.items())
        for at in range(0, len(block), LARGEST_FRAME):
            last = END_HEADERS * (at + LARGEST_FRAME >= len(block))
            self._send(9 if at else HEADERS, last, self._last, block[at : at + LARGEST_FRAME])
        self.open[self._last] = self.settings.get(INITIAL_WINDOW_SIZE, 65535)
        return self._last

    def push(self, call, most, compressed=False):
        """Sends the start of a message of 200 MiB, as far as the server lets it or up to `most`."""
        sent, refused = 0, 0
        while call in self.open and sent < most and refused < 2:
            size = min(self.open[call], self._window, LARGEST_FRAME, most - sent)
            if size < 5:
                refused += 1
                self.catch_up()
                continue
            prefix = b"" if sent else struct.pack(">?I", compressed, 200 << 20)
            self._send(DATA, 0, call, prefix.ljust(size, b"\1"))
            self.open[call] -= size
            self._window -= size
            sent, refused = sent + size, 0
        return sent

    def send(self, call, message, last):
        """Sends a whole message that fits in one frame."""
        self._send(DATA, END_STREAM * last, call, struct.pack(">?I", False, len(message)) + message)

    def catch_up(self):
        """Returns once the server has read all that was sent."""
        self._send(PING, 0, 0, bytes(8))
        while self._receive() != (PING, ACK):
            pass

    def _send(self, kind, flags, call, payload=b""):
        head = len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, call)
        self.socket.sendall(head + payload)

    def _receive(self):
        if len(head := self._input.read(9)) < 9:
            raise ConnectionResetError("the server closed the connection")
        kind, flags, call = struct.unpack(">BBI", head[3:])
        payload = self._input.read(int.from_bytes(head[:3], "big"))
        if kind in (SETTINGS, PING) and not flags & ACK:
            if kind == SETTINGS:
                self.settings |= dict(struct.iter_unpack(">HI", payload))
            self._send(kind, ACK, 0, payload if kind == PING else b"")
        elif kind == WINDOW_UPDATE and call == 0:
            self._window += int.from_bytes(payload, "big")
        elif kind == WINDOW_UPDATE and call in self.open:
            self.open[call] += int.from_bytes(payload, "big")
        elif kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
            self.open.pop(call, None)
        return kind, flags
