"""The TFRecord container and its `tf.train.Example` messages, read without TensorFlow.

Only a file's first checksum is verified, as Python is too slow for the rest.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that
MAX_RECORD = 2**30  # bytes
BYTES_LIST, FLOAT_LIST = 1, 2


def starts_with_record(start: bytes) -> bool:
    """Whether these are the first bytes of an uncompressed TFRecord file."""
    crc = 0xFFFFFFFF
    for byte in start[:8]:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return start[8:12] == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def records(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each record's offset and content."""
    offset, size = 0, os.fstat(file.fileno()).st_size
    while offset < size:
        yield offset, (record := record_at(file, offset))
        offset += HEADER.size + len(record) + 4


def record_at(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    length, _ = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size, b"\xff"))
    if length > MAX_RECORD or len(content := file.read(length + 4)) < length + 4:
        raise ValueError(f"the record at byte {offset:,} is cut short or damaged")
    return content[:-4]


def features(example: bytes) -> dict[str, bytes]:
    """An Example's features by key, each still encoded."""
    entries = (dict(_fields(entry)) for _, body in _fields(example) for _, entry in _fields(body))
    return {entry.get(1, b"").decode(): entry.get(2, b"") for entry in entries}


def values(feature: bytes) -> list[bytes | int | float]:
    found: list[bytes | int | float] = []
    for kind, items in _fields(feature):
        for _, item in _fields(items):
            if kind == BYTES_LIST:
                found.append(item)
            elif kind == FLOAT_LIST:
                found += struct.unpack(f"<{len(item) // 4}f", item[: len(item) // 4 * 4])
            else:
                at = 0
                while at < len(item):
                    number, at = _varint(item, at)
                    found.append(number - 2**64 * (number >= 2**63))
    return found


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the bytes of each field of a protocol buffer."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 2:
            length, at = _varint(message, at)
            end = at + length
        else:  # one number of a list that is not packed
            end = _varint(message, at)[1] if tag & 7 == 0 else at + 4
        if end > len(message) or tag & 7 not in (0, 2, 5):
            raise ValueError("a record is damaged, or not a tf.train.Example")
        yield tag >> 3, message[at:end]
        at = end


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise ValueError("a record is damaged, or not a tf.train.Example")
