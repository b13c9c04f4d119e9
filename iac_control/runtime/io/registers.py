"""Modbus registers: where a value lies, and how its bytes are ordered."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_MAX_REGISTER_COUNT = 120  # in a request; the protocol allows 125 to be read, and 123 written


@dataclass(frozen=True)
class Register:
    table: str
    start: int
    kind: np.dtype
    order: str

    @staticmethod
    def parse(address: str, kind: str, order: str) -> Register:
        if match := re.fullmatch(r"(holding|input|coil|discrete):(\d{1,5})", address.lower()):
            bit = match[1] in ("coil", "discrete")
            register = Register(match[1], int(match[2]), np.dtype(bool if bit else kind), order)
            if register.end <= 65_536:
                return register
        raise ValueError(
            "it is not a Modbus address. Write holding, input, coil or discrete, a colon, and the "
            'number on the wire, from 0 to 65535: the manuals\' 40001 is "holding:0".'
        )

    @property
    def end(self) -> int:
        return self.start + max(1, self.kind.itemsize // 2)

    def decode(self, words: Sequence[int]) -> float:
        if self.kind.kind == "b":
            return float(words[0])
        big_endian = self._reordered(np.array(words, dtype=">u2")).tobytes()
        return float(np.frombuffer(big_endian, self.kind.newbyteorder(">"))[0])

    def encode(self, value: float) -> list[int]:
        if self.kind.kind == "b":
            return [bool(value)]
        big_endian = np.array(value, dtype=self.kind.newbyteorder(">")).tobytes()
        return self._reordered(np.frombuffer(big_endian, ">u2")).tolist()

    def _reordered(self, words: np.ndarray) -> np.ndarray:
        words = words[::-1] if self.order in ("cdab", "dcba") else words
        return words.byteswap() if self.order in ("badc", "dcba") else words


def group_adjacent(registers: Iterable[Register]) -> list[list[Register]]:
    """Group `registers` into blocks for one request each. A device may refuse a gap in a block."""
    blocks: list[list[Register]] = []
    for register in registers:
        if (
            blocks
            and (blocks[-1][-1].table, blocks[-1][-1].end) == (register.table, register.start)
            and register.end - blocks[-1][0].start <= _MAX_REGISTER_COUNT
        ):
            blocks[-1].append(register)
        else:
            blocks.append([register])
    return blocks
