"""The few tables of the .tflite schema that we write, so that no runtime is needed to write one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

_SCHEMA_VERSION = 3
_TENSOR_TYPES = {"float32": 0, "int32": 2, "int8": 9}

# A table's fields in slot order: a scalar as (flatbuffers type, value), or None to leave it out.
Field = tuple[str, int]
Fields = Sequence[Field | None]


class Code(IntEnum):
    ADD = 0
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEQUANTIZE = 6
    FULLY_CONNECTED = 9
    LOGISTIC = 14
    MAX_POOL_2D = 17
    MUL = 18
    PAD = 34
    MEAN = 40
    QUANTIZE = 114
    HARD_SWISH = 117


_OPTION_TYPES = {
    Code.CONV_2D: 1,
    Code.DEPTHWISE_CONV_2D: 2,
    Code.MAX_POOL_2D: 5,
    Code.FULLY_CONNECTED: 8,
    Code.ADD: 11,
    Code.MUL: 21,
    Code.PAD: 22,
    Code.MEAN: 27,
}


@dataclass(frozen=True)
class Quantisation:
    scales: Sequence[float] | NDArray[np.float32]
    zero: int = 0
    axis: int = 0


class Tables:
    """Builds a flatbuffer from the inside out."""

    def __init__(self, expected_bytes: int) -> None:
        self._builder = flatbuffers.Builder(expected_bytes)

    def table(self, fields: Fields) -> int:
        self._builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if field:
                getattr(self._builder, f"Prepend{field[0]}Slot")(slot, int(field[1]), 0)
        return int(self._builder.EndObject())

    def children(self, tables: Sequence[int]) -> Field:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return _offset(self._builder.EndVector())

    def vector(self, values: Any, dtype: type[np.generic]) -> Field:
        return _offset(self._builder.CreateNumpyVector(np.asarray(values, dtype)))

    def string(self, text: str) -> Field:
        return _offset(self._builder.CreateString(text))

    def child(self, fields: Fields) -> Field:
        return _offset(self.table(fields))

    def finished(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, file_identifier=identifier)
        return bytes(memoryview(self._builder.Bytes)[self._builder.Head() :])


class File(Tables):
    """Tensors and operators are added in running order, and known by their index."""

    def __init__(self, expected_bytes: int) -> None:
        super().__init__(expected_bytes)
        self._buffers = [self.table([])]  # the first is empty by convention
        self._tensors: list[int] = []
        self._operators: list[int] = []
        self._codes: list[Code] = []

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        quantisation: Quantisation | None = None,
        buffer: int = 0,
    ) -> int:
        fields = [
            self.vector(shape, np.int32),
            ("Int8", _TENSOR_TYPES[dtype]),
            ("Uint32", buffer),
            self.string(name),
            self._quantisation(quantisation) if quantisation else None,
        ]
        self._tensors.append(self.table(fields))
        return len(self._tensors) - 1

    def constant(
        self, name: str, array: NDArray[Any], quantisation: Quantisation | None = None
    ) -> int:
        buffer = self._buffer(array.tobytes())
        return self.tensor(name, array.shape, array.dtype.name, quantisation, buffer)

    def operator(self, code: Code, inputs: Sequence[int], output: int, options: Fields = ()) -> int:
        if code not in self._codes:
            self._codes.append(code)
        fields = [
            ("Uint32", self._codes.index(code)),
            self.vector(inputs, np.int32),
            self.vector([output], np.int32),
        ]
        if code in _OPTION_TYPES:
            fields += [("Uint8", _OPTION_TYPES[code]), self.child(options)]
        self._operators.append(self.table(fields))
        return output

    def finish(self, source: int, result: int, metadata: Mapping[str, bytes]) -> bytes:
        notes = [
            self.table([self.string(name), ("Uint32", self._buffer(data))])
            for name, data in metadata.items()
        ]
        graph = [
            self.children(self._tensors),
            self.vector([source], np.int32),
            self.vector([result], np.int32),
            self.children(self._operators),
            self.string("main"),
        ]
        signature = [
            self.children([self.table([self.string("input"), ("Uint32", source)])]),
            self.children([self.table([self.string("output"), ("Uint32", result)])]),
            self.string("serving_default"),
        ]
        codes = [self.table([("Int8", code), None, None, ("Int32", code)]) for code in self._codes]
        model = [
            ("Uint32", _SCHEMA_VERSION),
            self.children(codes),
            self.children([self.table(graph)]),
            self.string("lutnas"),
            self.children(self._buffers),
            None,
            self.children(notes) if notes else None,
            self.children([self.table(signature)]),
        ]
        return self.finished(self.table(model), b"TFL3")

    def _buffer(self, data: bytes) -> int:
        self._builder.Prep(16, len(data))  # the runtime reads it in place
        self._buffers.append(self.table([_offset(self._builder.CreateByteVector(data))]))
        return len(self._buffers) - 1

    def _quantisation(self, quantisation: Quantisation) -> Field:
        scales = self.vector(quantisation.scales, np.float32)
        zeros = self.vector(np.full(len(quantisation.scales), quantisation.zero), np.int64)
        fields = [None, None, scales, zeros, None, None, ("Int32", quantisation.axis)]
        return self.child(fields)


def _offset(position: int) -> Field:
    return ("UOffsetTRelative", position)
