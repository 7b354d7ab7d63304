"""The few tables of the .tflite schema that we write, so that no runtime is needed to write one."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

_SCHEMA_VERSION = 3
_TENSOR_TYPES = {"float32": 0, "int32": 2, "int8": 9}

# A table's fields in slot order: a scalar as (flatbuffers type, value), or None to leave it out.
Fields = Sequence[tuple[str, int] | None]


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


class File:
    """Tensors and operators are added in running order, and known by their index."""

    def __init__(self, expected_bytes: int) -> None:
        self._builder = flatbuffers.Builder(expected_bytes)
        self._buffers = [self._table([])]  # the first is empty by convention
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
            self._vector(shape, np.int32),
            ("Int8", _TENSOR_TYPES[dtype]),
            ("Uint32", buffer),
            self._string(name),
            self._quantisation(quantisation) if quantisation else None,
        ]
        self._tensors.append(self._table(fields))
        return len(self._tensors) - 1

    def constant(
        self, name: str, array: NDArray[Any], quantisation: Quantisation | None = None
    ) -> int:
        self._builder.Prep(16, array.nbytes)  # the runtime reads weights in place
        data = self._builder.CreateByteVector(array.tobytes())
        self._buffers.append(self._table([_offset(data)]))
        return self.tensor(
            name, array.shape, array.dtype.name, quantisation, len(self._buffers) - 1
        )

    def operator(self, code: Code, inputs: Sequence[int], output: int, options: Fields = ()) -> int:
        if code not in self._codes:
            self._codes.append(code)
        fields = [
            ("Uint32", self._codes.index(code)),
            self._vector(inputs, np.int32),
            self._vector([output], np.int32),
        ]
        if code in _OPTION_TYPES:
            fields += [("Uint8", _OPTION_TYPES[code]), _offset(self._table(options))]
        self._operators.append(self._table(fields))
        return output

    def finish(self, source: int, result: int) -> bytes:
        graph = [
            self._list(self._tensors),
            self._vector([source], np.int32),
            self._vector([result], np.int32),
            self._list(self._operators),
            self._string("main"),
        ]
        signature = [
            self._list([self._table([self._string("input"), ("Uint32", source)])]),
            self._list([self._table([self._string("output"), ("Uint32", result)])]),
            self._string("serving_default"),
        ]
        codes = [self._table([("Int8", code), None, None, ("Int32", code)]) for code in self._codes]
        model = [
            ("Uint32", _SCHEMA_VERSION),
            self._list(codes),
            self._list([self._table(graph)]),
            self._string("lutnas"),
            self._list(self._buffers),
            None,
            None,
            self._list([self._table(signature)]),
        ]
        self._builder.Finish(self._table(model), file_identifier=b"TFL3")
        return bytes(memoryview(self._builder.Bytes)[self._builder.Head() :])

    def _quantisation(self, quantisation: Quantisation) -> tuple[str, int]:
        scales = self._vector(quantisation.scales, np.float32)
        zeros = self._vector(np.full(len(quantisation.scales), quantisation.zero), np.int64)
        fields = [None, None, scales, zeros, None, None, ("Int32", quantisation.axis)]
        return _offset(self._table(fields))

    def _table(self, fields: Fields) -> int:
        self._builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if field:
                getattr(self._builder, f"Prepend{field[0]}Slot")(slot, int(field[1]), 0)
        return int(self._builder.EndObject())

    def _list(self, tables: Sequence[int]) -> tuple[str, int]:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return _offset(self._builder.EndVector())

    def _vector(self, values: Any, dtype: type[np.generic]) -> tuple[str, int]:
        return _offset(self._builder.CreateNumpyVector(np.asarray(values, dtype)))

    def _string(self, text: str) -> tuple[str, int]:
        return _offset(self._builder.CreateString(text))


def _offset(position: int) -> tuple[str, int]:
    return ("UOffsetTRelative", position)
