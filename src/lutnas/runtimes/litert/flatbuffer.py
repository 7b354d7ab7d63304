"""The few tables of the .tflite schema that we write, and of its metadata.

Fields go by slot number. LiteRT's generated schema comes only with the runtime, which a computer
that writes files for phones does not need.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from lutnas.runtimes.model import Card

METADATA = "TFLITE_METADATA"
_LABELS = "labels.txt"
_FEATURES, _IMAGE = 1, 2  # kinds of content
_RGB = 1
NORMALISATION = 1
AXIS_LABELS = 2
_SCHEMA_VERSION = 3
TENSOR_TYPES = {
    "float32": 0,
    "float16": 1,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "text": 5,
    "bool": 6,
    "int16": 7,
    "int8": 9,
    "float64": 10,
    "uint64": 12,
    "uint32": 15,
    "uint16": 16,
    "int4": 17,
}

# A table's fields in slot order: a scalar as (flatbuffers type, value), or None to leave it out.
Field = tuple[str, float]
Fields = Sequence[Field | None]


class Code(IntEnum):
    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEPTH_TO_SPACE = 5
    DEQUANTIZE = 6
    FLOOR = 8
    FULLY_CONNECTED = 9
    L2_NORMALIZATION = 11
    LOCAL_RESPONSE_NORMALIZATION = 13
    LOGISTIC = 14
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU6 = 21
    RESHAPE = 22
    RESIZE_BILINEAR = 23
    SOFTMAX = 25
    TANH = 28
    PAD = 34
    GATHER = 36
    TRANSPOSE = 39
    MEAN = 40
    SUB = 41
    DIV = 42
    STRIDED_SLICE = 45
    EXP = 47
    SPLIT = 49
    CAST = 53
    PRELU = 54
    MAXIMUM = 55
    ARG_MAX = 56
    NEG = 59
    SIN = 66
    TRANSPOSE_CONV = 67
    TILE = 69
    LOG = 73
    SUM = 74
    SQRT = 75
    RSQRT = 76
    POW = 78
    REDUCE_MAX = 82
    RESIZE_NEAREST_NEIGHBOR = 97
    LEAKY_RELU = 98
    SQUARED_DIFFERENCE = 99
    ELU = 111
    QUANTIZE = 114
    HARD_SWISH = 117
    BATCH_MATMUL = 126
    GELU = 150


_OPTION_TYPES = {
    Code.CONV_2D: 1,
    Code.DEPTHWISE_CONV_2D: 2,
    Code.AVERAGE_POOL_2D: 5,
    Code.MAX_POOL_2D: 5,
    Code.FULLY_CONNECTED: 8,
    Code.SOFTMAX: 9,
    Code.CONCATENATION: 10,
    Code.ADD: 11,
    Code.L2_NORMALIZATION: 12,
    Code.LOCAL_RESPONSE_NORMALIZATION: 13,
    Code.RESIZE_BILINEAR: 15,
    Code.MUL: 21,
    Code.PAD: 22,
    Code.GATHER: 23,
    Code.MEAN: 27,
    Code.REDUCE_MAX: 27,
    Code.SUM: 27,
    Code.SUB: 28,
    Code.DIV: 29,
    Code.STRIDED_SLICE: 32,
    Code.SPLIT: 35,
    Code.ARG_MAX: 40,
    Code.TRANSPOSE_CONV: 49,
    Code.RESIZE_NEAREST_NEIGHBOR: 74,
    Code.LEAKY_RELU: 75,
    Code.DEPTH_TO_SPACE: 94,
    Code.BATCH_MATMUL: 101,
    Code.GELU: 116,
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
                value = field[1] if field[0] == "Float32" else int(field[1])
                getattr(self._builder, f"Prepend{field[0]}Slot")(slot, value, 0)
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
        signature: Sequence[int] = (),
    ) -> int:
        fields = [
            self.vector(shape, np.int32),
            ("Int8", TENSOR_TYPES[dtype]),
            ("Uint32", buffer),
            self.string(name),
            self._quantisation(quantisation) if quantisation else None,
        ]
        if signature:
            fields += [None, None, self.vector(signature, np.int32)]
        self._tensors.append(self.table(fields))
        return len(self._tensors) - 1

    def constant(
        self, name: str, array: NDArray[Any], quantisation: Quantisation | None = None
    ) -> int:
        buffer = self._buffer(array.tobytes())
        return self.tensor(name, array.shape, array.dtype.name, quantisation, buffer)

    def operator(
        self, code: Code, inputs: Sequence[int], output: int | list[int], options: Fields = ()
    ) -> int:
        outputs = [output] if isinstance(output, int) else output
        if code not in self._codes:
            self._codes.append(code)
        fields = [
            ("Uint32", self._codes.index(code)),
            self.vector(inputs, np.int32),
            self.vector(outputs, np.int32),
        ]
        if code in _OPTION_TYPES:
            fields += [("Uint8", _OPTION_TYPES[code]), self.child(options)]
        self._operators.append(self.table(fields))
        return outputs[0]

    def finish(
        self, sources: list[int], results: list[int], metadata: Mapping[str, bytes]
    ) -> bytes:
        notes = [
            self.table([self.string(name), ("Uint32", self._buffer(data))])
            for name, data in metadata.items()
        ]
        graph = [
            self.children(self._tensors),
            self.vector(sources, np.int32),
            self.vector(results, np.int32),
            self.children(self._operators),
            self.string("main"),
        ]
        signature = [
            self.children([self.table([self.string("input"), ("Uint32", sources[0])])]),
            self.children([self.table([self.string("output"), ("Uint32", results[0])])]),
            self.string("serving_default"),
        ]
        # The older field for a code ends at 127.
        codes = [self.table([("Int8", min(c, 127)), None, None, ("Int32", c)]) for c in self._codes]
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


class _Metadata(Tables):
    """The fields are in the order of TFLite's metadata_schema.fbs."""

    def of(self, card: Card) -> bytes:
        # MediaPipe refuses a mean or a deviation for each channel, so a card's three are equal.
        figures = [self.vector([255 * each[0]], np.float32) for each in (card.mean, card.std)]
        normalise = self.table([("Uint8", NORMALISATION), self.child(figures)])
        image = self._tensor("image", _IMAGE, [("Int8", _RGB)], steps=[normalise])
        labels = self.table([self.string(_LABELS), None, ("Int8", AXIS_LABELS)])
        logits = self._tensor("logits", _FEATURES, [], files=[labels])
        graph = self.table([None, None, self.children([image]), self.children([logits])])
        about = map(self.string, [card.name, card.description, card.version])
        root = [*about, self.children([graph]), None, None, None, self.string("1.0.0")]
        return self.finished(self.table(root), b"M001")

    def _tensor(
        self,
        name: str,
        kind: int,
        properties: Sequence[Field],
        steps: Sequence[int] = (),
        files: Sequence[int] = (),
    ) -> int:
        content = self.child([("Uint8", kind), self.child(properties)])
        lists = [self.children(steps), None, self.children(files)]
        return self.table([self.string(name), None, None, content, *lists])


def metadata(card: Card) -> bytes:
    """Return the metadata by which MediaPipe's ImageClassifier runs a file with nothing else."""
    return _Metadata(1024).of(card)


def with_labels(model: bytes, card: Card) -> bytes:
    """Append the labels in an uncompressed zip, which is where the format keeps such files."""
    file = io.BytesIO(model)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LABELS), card.labels_file)
    return file.getvalue()
