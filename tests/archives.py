"""Writers of archives, from the formats' published descriptions, and a web server for them on loopback."""

import re
import shutil
import struct
import threading
import time
import zipfile
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import rarfile


def _encode_vint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_vint(value >> 7)


def _to_bits(values, width):
    return (np.asarray(values, np.uint16)[:, None] >> np.arange(width - 1, -1, -1) & 1).astype(np.uint8).ravel()


def _encode_code_lengths(lengths, table_size):
    """The bits of Huffman tables whose first symbols have `lengths`, and whose others are unused."""
    precode_lengths = [4] * 16 + [0] * 4  # so that each length is its own code
    return _to_bits([*precode_lengths, *lengths, *[0] * (table_size - len(lengths))], 4)


class Rar5:
    SIGNATURE = b"Rar!\x1a\x07\x01\x00"

    def __init__(self, compressed=False, solid=False, blake2=False, empty_last_block=False):
        self.compressed, self.solid = compressed or solid or empty_last_block, solid
        self.blake2, self.empty_last_block = blake2, empty_last_block

    def compress(self, data):
        """Blocks of literals. The first, and an empty last one, hold only the tables."""
        table = np.packbits(_encode_code_lengths([8] * 256, 430)).tobytes(), 0x80 | 7
        blocks = [table, *((data[start : start + 60_000], 7) for start in range(0, len(data), 60_000))]
        blocks += [table] * self.empty_last_block
        packed = []
        for index, (body, flags) in enumerate(blocks, start=1):
            flags |= 0x08 | 0x40 * (index == len(blocks))
            low, high = len(body).to_bytes(2, "little")
            packed += [bytes([flags, 0x5A ^ flags ^ low ^ high, low, high]), body]
        return b"".join(packed)

    def build_block(self, *fields):
        body = b"".join(_encode_vint(field) if isinstance(field, int) else field for field in fields)
        block = _encode_vint(len(body)) + body
        return struct.pack("<I", zlib.crc32(block)) + block

    def build_start(self, volume_index, is_volume):
        flags = is_volume | 2 * bool(volume_index) | 4 * self.solid
        return self.SIGNATURE + self.build_block(1, 0, flags, *[volume_index] * bool(volume_index))

    def build_file(self, index, name, size, part, hashed, split_before, split_after):
        flags = 2 | 8 * split_before | 16 * split_after
        method = self.compressed * (3 << 7 | 3 << 10 | 0x40 * (self.solid and index > 0))
        rest = method, 1, len(name), name
        if self.blake2:
            extra = bytes([34, 2, 0]) + rarfile.Blake2SP(hashed).digest()
            return self.build_block(2, flags | 1, len(extra), len(part), 0, size, 0o100644, *rest, extra)
        return self.build_block(2, flags, len(part), 4, size, 0o100644, struct.pack("<I", zlib.crc32(hashed)), *rest)

    def build_end(self, has_next):
        return self.build_block(5, 0, int(has_next))


class Rar4:
    SIGNATURE = b"Rar!\x1a\x07\x00"

    def __init__(self, compressed=False, old_names=False):
        self.compressed, self.old_names = compressed, old_names

    def compress(self, data):
        """One block of 9-bit literals, and the end-of-file symbol."""
        literals = _to_bits(np.frombuffer(data, np.uint8) + np.uint16(256), 9)
        bits = np.concatenate([[0, 0], _encode_code_lengths([9] * 256 + [1], 404), literals, [0, 0, 1]])
        return np.packbits(bits).tobytes() + bytes(4)

    def build_block(self, block_type, flags, body=b""):
        block = struct.pack("<BHH", block_type, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(block) & 0xFFFF) + block

    def build_start(self, volume_index, is_volume):
        flags = is_volume * (1 | 0x10 * (not self.old_names) | 0x100 * (not volume_index))
        return self.SIGNATURE + self.build_block(0x73, flags, bytes(6))

    def build_file(self, index, name, size, part, hashed, split_before, split_after):
        fields = len(part), size, 3, zlib.crc32(hashed), 0x50210000, 29, 0x30 + 3 * self.compressed, len(name), 0o100644
        flags = 0x8080 | split_before | 2 * split_after
        return self.build_block(0x74, flags, struct.pack("<IIBIIBBHI", *fields) + name.replace(b"/", b"\\"))

    def build_end(self, has_next):
        return self.build_block(0x7B, int(has_next))


def write_rar(path, members, writer, volume_size=None):
    """Write (name, bytes) pairs, with up to `volume_size` packed bytes in each volume. Return the volumes' paths."""
    volumes, capacity = [[]], volume_size or 1 << 60
    for index, (name, data) in enumerate(members):
        packed, start = writer.compress(data) if writer.compressed else data, 0
        while True:
            part = packed[start : start + capacity]
            is_split = start + len(part) < len(packed)
            hashed = part if is_split else data
            volumes[-1] += [writer.build_file(index, name.encode(), len(data), part, hashed, start > 0, is_split), part]
            start, capacity = start + len(part), capacity - len(part)
            if not capacity:
                volumes.append([])
                capacity = volume_size
            if not is_split:
                break
    paths = [path.with_suffix(f".part{index + 1}.rar") if volume_size else path for index in range(len(volumes))]
    if getattr(writer, "old_names", False):
        paths = [path, *(path.with_suffix(f".r{index:02}") for index in range(len(volumes) - 1))]
    for index, (volume_path, blocks) in enumerate(zip(paths, volumes)):
        with volume_path.open("wb") as file:
            start, end = writer.build_start(index, bool(volume_size)), writer.build_end(index + 1 < len(volumes))
            file.writelines([start, *blocks, end])
    return paths


def read_members(directory):
    """(name, bytes) pairs of the files in `directory`, whose own name starts each."""
    files = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return ((path.relative_to(directory.parent).as_posix(), path.read_bytes()) for path in files)


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as file:
        for name, data in members:
            file.writestr(name, data)
    return path


def split_zip(path, volume_size):
    """Turn the zip at `path` into .z01, .z02 and so on, with the central directory in the .zip. Return all volumes."""
    data = bytearray(b"PK\x07\x08" + path.read_bytes())
    directory_start = position = 4 + int.from_bytes(data[-6:-2], "little")
    last_index = directory_start // volume_size
    while data[position : position + 4] == b"PK\x01\x02":
        volume_index, offset = divmod(4 + struct.unpack_from("<I", data, position + 42)[0], volume_size)
        struct.pack_into("<H", data, position + 34, volume_index)
        struct.pack_into("<I", data, position + 42, offset)
        position += 46 + sum(struct.unpack_from("<3H", data, position + 28))
    struct.pack_into("<HH", data, position + 4, last_index, last_index)
    struct.pack_into("<I", data, position + 16, directory_start % volume_size)
    paths = [path.with_suffix(f".z{index + 1:02}") for index in range(last_index)]
    for index, volume_path in enumerate(paths):
        volume_path.write_bytes(data[index * volume_size : (index + 1) * volume_size])
    path.write_bytes(data[last_index * volume_size :])
    return [*paths, path]


def split_file(path, piece_size):
    """Replace `path` with the pieces .001, .002 and so on, and return those."""
    data, paths = path.read_bytes(), []
    for start in range(0, len(data), piece_size):
        paths.append(path.with_name(f"{path.name}.{len(paths) + 1:03}"))
        paths[-1].write_bytes(data[start : start + piece_size])
    path.unlink()
    return paths


RAR_WRITERS = {"rar": Rar5(), "rar5": Rar5(compressed=True), "solid": Rar5(solid=True), "rar4": Rar4(compressed=True)}


def pack(directory, stem, kind):
    """Archive `directory`, itself included, as a key of `RAR_WRITERS` or any format of `shutil.make_archive`."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if kind in RAR_WRITERS:
        return write_rar(stem.with_suffix(".rar"), read_members(directory), RAR_WRITERS[kind])[0]
    return type(stem)(shutil.make_archive(str(stem), kind, directory.parent, directory.name))


class Server(ThreadingHTTPServer):
    sent = 0  # bytes of all bodies
    drop_after = None  # bytes of each body
    fail_after = None  # bytes in all, after which it answers 503
    stall_after = None  # bytes in all, after which it sends nothing until `released` is set
    mode = "ranges"
    etag = None
    delay_s = 0  # before each body of over 100 kB
    connection_count = peak_connection_count = 0

    def __init__(self, data):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.data, self.lock, self.released = data, threading.Lock(), threading.Event()
        self.requests = []  # (time, path, first byte, last byte)
        self.refusals = []  # (status, Retry-After) for the next requests

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}/download?id=1"


class _Handler(BaseHTTPRequestHandler):
    def build_response(self):
        server, data = self.server, self.server.data
        if "/download" in self.path:
            return 302, {"Location": "/file"}, b""
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        server.requests.append((time.time(), self.path, first, last))
        if server.refusals:
            status, retry_after = server.refusals.pop(0)
            return status, {"Retry-After": retry_after}, b""
        if server.fail_after is not None and server.sent > server.fail_after:
            return 503, {}, b""
        body = data[first : last + 1]
        headers = {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(data)}"}
        return {
            "ranges": (206, headers | ({"ETag": server.etag()} if server.etag else {}), body),
            "whole": (200, {}, data[:1000]),
            "login": (200, {"Content-Type": "text/html; charset=utf-8"}, b"<html>Log in"),
            "forbidden": (403, {}, b""),
        }[server.mode]

    def do_GET(self):
        server = self.server
        with server.lock:
            server.connection_count += 1
            server.peak_connection_count = max(server.peak_connection_count, server.connection_count)
            status, headers, body = self.build_response()
        time.sleep(server.delay_s * (len(body) > 100_000))
        with server.lock:  # before the response, after which the client may connect again at once
            server.connection_count -= 1
            headers |= {"Content-Length": len(body)}
            body = body[: server.drop_after]
            is_stalled = server.stall_after is not None and server.sent + len(body) > server.stall_after
            body = body[: server.stall_after - server.sent] if is_stalled else body
            server.sent += len(body)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        if is_stalled:
            server.released.wait()

    def log_message(self, *_):
        pass


@contextmanager
def serve_file(path):
    with Server(path.read_bytes()) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
