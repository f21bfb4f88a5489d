"""Lengthens a slot that llama-server or ik_llama.cpp has saved, by repeating its KV entries.

Such a filled cache costs the time and memory of a real one, without hours of prefill. Its answers mean nothing.
It suits models whose layers all attend to every token.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def fill_slot(source: Path, target: Path, tokens: Sequence[int]) -> None:
    with source.open("rb") as old, target.open("wb") as new:

        def take(count: int) -> tuple[int, ...]:
            return struct.unpack(f"<{count}i", old.read(4 * count))

        def copy(count: int) -> tuple[int, ...]:
            values = take(count)
            new.write(words(*values))
            return values

        copy(2)
        prompt = take(*take(1))
        # llama-server marks its prompt with -1, a version and a length, and ends it with a count of images.
        is_stock = prompt[0] == -1
        prompt = (*prompt[:2], len(tokens), *tokens, 0) if is_stock else tuple(tokens)
        new.write(words(len(prompt), *prompt))
        if is_stock and copy(1) != (1,):
            raise ValueError(f"{source} has several streams; save it with -np 1")
        (cells,) = take(1)
        sequences: tuple[int, ...] = ()
        for position in range(cells):
            saved, count = take(2)
            if saved != position:
                raise ValueError(f"{source} does not hold its tokens in order")
            sequences = (count, *take(count))
        new.write(words(len(tokens)) + b"".join(words(position, *sequences) for position in range(len(tokens))))
        is_transposed, layers, *_ = copy(4 if is_stock else 2)
        for index in range(2 * layers):
            _, size, channels = copy(3)
            rows = channels if is_transposed and index >= layers else 1
            entries = np.frombuffer(old.read(rows * cells * size), np.uint8).reshape(rows, cells, size)
            new.write(entries[:, np.arange(len(tokens)) % cells].tobytes())
        new.write(old.read())
