"""Makes a wheel's ELF files use their own copy of libstdc++, and never the one that the process may have loaded.

Two copies clash through their symbols. So this gives their versions other names, and has no symbol be unique.
"""

import argparse
import struct
from collections.abc import Iterator
from pathlib import Path

PREFIXES = {b"GLIBCXX_": b"KVSIFTX_", b"CXXABI_": b"KVSABI_", b"GCC_1": b"KVG_1"}
# From the ELF and GNU specifications: types of sections, and bindings of symbols.
SYMBOLS, DEFINITIONS, NEEDS = 11, 0x6FFFFFFD, 0x6FFFFFFE
WEAK, UNIQUE = 2, 10


def elf_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


def word(data: bytearray, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 4], "little")


def chain(data: bytearray, entry: int, link: int) -> Iterator[int]:
    """Each entry has the distance to the next at `link`."""
    yield entry
    while step := word(data, entry + link):
        entry += step
        yield entry


def rewrite(data: bytearray) -> None:
    table, size, count = struct.unpack_from("<Q10xHH", data, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", data, table + index * size) for index in range(count)]
    for kind, offset, length, link in sections:
        # The places of each version's hash, and of its name's offset.
        versions = []
        if kind == DEFINITIONS:
            versions = [(entry + 8, entry + word(data, entry + 12)) for entry in chain(data, offset, 16)]
        elif kind == NEEDS:
            firsts = [entry + word(data, entry + 8) for entry in chain(data, offset, 12)]
            versions = [(entry, entry + 8) for first in firsts for entry in chain(data, first, 12)]
        elif kind == SYMBOLS:
            for info in range(offset + 4, offset + length, 24):
                if data[info] >> 4 == UNIQUE:
                    data[info] = WEAK << 4 | data[info] & 0xF
        for digest, name in versions:
            begin = sections[link][1] + word(data, name)
            for old, new in PREFIXES.items():
                if data.startswith(old, begin):
                    data[begin : begin + len(old)] = new
            struct.pack_into("<I", data, digest, elf_hash(bytes(data[begin : data.index(0, begin)])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="64-bit and little-endian")
    for path in parser.parse_args().files:
        data = bytearray(path.read_bytes())
        rewrite(data)
        path.write_bytes(data)


if __name__ == "__main__":
    main()
