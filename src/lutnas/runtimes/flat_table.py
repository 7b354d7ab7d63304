"""Reading a flatbuffer's tables by slot, so that no runtime is needed to look into its files."""

import struct
from typing import Any

import numpy as np
from flatbuffers.table import Table

# The errors that reading a damaged flatbuffer may raise.
DAMAGE = (struct.error, ValueError, TypeError, IndexError, OverflowError)


class FlatTable:
    def __init__(self, data: Any, pointer: int = 0) -> None:
        self._data = data
        self._table = Table(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def number(self, slot: int, code: str, default: int = 0) -> int:
        """Return an integer field. `code` is its type, as `struct` spells it."""
        at = self.place(slot)
        return int(struct.unpack_from(f"<{code}", self._data, at)[0]) if at else default

    def numbers(self, slot: int) -> tuple[int, ...]:
        start, length = self.vector(slot)
        return tuple(np.frombuffer(self._data, "<i4", length, start).tolist())

    def floats(self, slot: int) -> tuple[float, ...]:
        start, length = self.vector(slot)
        return tuple(np.frombuffer(self._data, "<f4", length, start).tolist())

    def length(self, slot: int) -> int:
        return self.vector(slot)[1]

    def contents(self, slot: int) -> bytes:
        start, length = self.vector(slot)
        return bytes(self._data[start : start + length])

    def text(self, slot: int) -> str:
        return self.contents(slot).decode(errors="replace")

    def child(self, slot: int) -> "FlatTable | None":
        at = self.place(slot)
        return FlatTable(self._data, at) if at else None

    def children(self, slot: int) -> list["FlatTable"]:
        start, length = self.vector(slot)
        return [FlatTable(self._data, start + 4 * index) for index in range(length)]

    def place(self, slot: int) -> int:
        """Return a field's position in the data, or 0 if the field is absent."""
        offset = self._table.Offset(4 + 2 * slot)
        return int(offset + self._table.Pos) if offset else 0

    def vector(self, slot: int) -> tuple[int, int]:
        """Return a vector's start and length, or zeros if the field is absent."""
        offset = self._table.Offset(4 + 2 * slot)
        if not offset:
            return 0, 0
        start, length = self._table.Vector(offset), self._table.VectorLen(offset)
        if start + length > len(self._data):
            raise ValueError("it ends too soon")
        return start, length
