"""The checksums that archives store for their members."""

import hashlib

import deflate
import numpy as np


class Crc32:
    """An incremental CRC-32, whose digest is big-endian."""

    name = "CRC"

    def __init__(self) -> None:
        self.value = 0

    def update(self, data: bytes) -> None:
        """Append `data` to the message."""
        self.value = deflate.crc32(data, self.value)

    def digest(self) -> bytes:
        """Return the checksum of the message."""
        return self.value.to_bytes(4)


class Blake2sp:
    """RAR5's optional hash: eight BLAKE2s leaves that take 64-byte blocks in turn, and a root over their digests."""

    name = "BLAKE2 hash"
    LEAF_COUNT, BLOCK_SIZE = 8, 64

    def __init__(self) -> None:
        self.leaves = [self._create_node(index, 0, index == self.LEAF_COUNT - 1) for index in range(self.LEAF_COUNT)]
        self.remainder = b""

    def _create_node(self, offset: int, depth: int, is_last: bool) -> hashlib.blake2s:
        return hashlib.blake2s(
            fanout=self.LEAF_COUNT, depth=2, inner_size=32, node_offset=offset, node_depth=depth, last_node=is_last
        )

    def update(self, data: bytes) -> None:
        """Append `data` to the message."""
        data = self.remainder + data
        size = len(data) - len(data) % (self.LEAF_COUNT * self.BLOCK_SIZE)
        blocks = np.frombuffer(data, np.uint8, size).reshape(-1, self.LEAF_COUNT, self.BLOCK_SIZE)
        for index, leaf in enumerate(self.leaves):
            leaf.update(blocks[:, index].tobytes())
        self.remainder = data[size:]

    def digest(self) -> bytes:
        """Return the hash of the message."""
        root = self._create_node(0, 1, True)
        for index, leaf in enumerate(leaf.copy() for leaf in self.leaves):
            leaf.update(self.remainder[index * self.BLOCK_SIZE : (index + 1) * self.BLOCK_SIZE])
            root.update(leaf.digest())
        return root.digest()


Checksum = tuple[type[Crc32 | Blake2sp], bytes]  # an algorithm, and the expected digest
