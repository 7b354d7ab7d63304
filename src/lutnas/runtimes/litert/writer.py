"""A graph as a .tflite file, channels last."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lutnas.graph import INPUT, Shape, ops
from lutnas.runtimes.litert import flatbuffer
from lutnas.runtimes.litert.flatbuffer import Code, Fields, File, Quantisation
from lutnas.runtimes.model import (
    SIGMOID_GRID,
    UNCALIBRATED,
    Array,
    Grid,
    Model,
    Parameters,
    Style,
    before_activation,
    embedding,
)
from lutnas.runtimes.quantise import for_writing, has_own_gate, quantise

# The styles that converters write, and how often probes take each.
PROBE_STYLES = {
    "fp32": {(Style(),): 1},
    "int8": {
        (Style("int8", "int8", ends="int8"),): 8,
        (Style("uint8", "uint8", is_per_channel=False, ends="uint8"),): 4,
        (Style(weights="int8"),): 4,
        (Style(),): 3,
    },
}
_PROBE_GRID = Grid(0.05, 0)
_COARSE_GRID = Grid(1000, 0)
_PRESCRIBED_GRIDS = {
    Code.LOGISTIC: SIGMOID_GRID,
    Code.SOFTMAX: SIGMOID_GRID,
    Code.TANH: Grid(1 / 128, 0),
}
_FEWEST_DYNAMIC_WEIGHTS = 1024  # Converters leave smaller layers in float.
_ROOT_6 = 6**0.5
_SAME, _VALID = 0, 1
_FUSED = {"none": 0, "relu": 1, "relu6": 3}
_KEEP_AXES = [("Bool", True)]
# The operators for `Unary` functions, with their options. The second table's have no int8 kernel.
_FUNCTIONS: dict[str, tuple[Code, Fields]] = {
    "relu": (Code.RELU, ()),
    "relu6": (Code.RELU6, ()),
    "leaky_relu": (Code.LEAKY_RELU, [("Float32", 0.1)]),
    "tanh": (Code.TANH, ()),
    "sigmoid": (Code.LOGISTIC, ()),
    "hswish": (Code.HARD_SWISH, ()),
}
_FLOAT_FUNCTIONS: dict[str, tuple[Code, Fields]] = {
    **{
        name: (Code[name.upper()], ())
        for name in ("gelu", "elu", "exp", "log", "sqrt", "rsqrt", "floor", "neg", "sin")
    },
    "l2_norm": (Code.L2_NORMALIZATION, ()),
    "lrn": (Code.LOCAL_RESPONSE_NORMALIZATION, [("Int32", 2), *[("Float32", 0.75)] * 3]),
}
_BINARY = {"add": Code.ADD, "sub": Code.SUB, "mul": Code.MUL, "div": Code.DIV, "max": Code.MAXIMUM}
_REDUCTIONS = {"mean": Code.MEAN, "sum": Code.SUM, "max": Code.REDUCE_MAX}


class _Tensor(NamedTuple):
    """A tensor by its place in the file. It has a grid if it holds 8-bit values."""

    place: int
    dtype: str
    grid: Grid | None = None


def write(model: Model) -> bytes:
    return _Writer(model).run()


class _Writer:
    """A tensor is named for the current node, and for its `role` in that node."""

    def __init__(self, model: Model) -> None:
        self.style = model.style
        if self.style.maps == "float16":  # only a GPU computes in it, whatever the file says
            self.style = self.style._replace(maps="float32")
        is_static = self.style.has_integer_maps
        self.model, calibration = for_writing(model) if is_static else (model, UNCALIBRATED)
        self.grids, self.factors = calibration
        graph = model.graph
        self.file = File((2 if is_static else 4) * graph.params + 2048 * len(graph.nodes))
        self.node = graph.nodes[0]
        self.dtype = self.style.ends  # of the maps that are being written
        self.shapes = {INPUT: graph.input} | {node.name: node.shape for node in graph.nodes}
        self.values: dict[str, list[_Tensor]] = {}  # each map as it was made, and then converted
        self.more_outputs: list[_Tensor] = []

    def run(self) -> bytes:
        graph = self.model.graph
        for name, shape in graph.inputs.items():
            self.values[name] = [self.tensor(name, self.dims(shape))]
        for node in graph.nodes:
            if isinstance(node.op, ops.Input):
                continue
            self.node = node
            is_float = node.stays_float or _lacks_integer_kernel(node.op, self.style.maps)
            self.dtype = "float32" if is_float else self.style.maps
            self.values[node.name] = [self.operation([*map(self.value, node.inputs)])]
        self.dtype = self.style.ends
        sources = [self.values[name][0].place for name in graph.inputs]
        results = [each.place for each in [self.value(graph.output.name), *self.more_outputs]]
        card = self.model.card
        if card:
            notes = {flatbuffer.METADATA: flatbuffer.metadata(card)}
            return flatbuffer.with_labels(self.file.finish(sources, results, notes), card)
        warning = self.model.warning.encode()
        return self.file.finish(sources, results, {"description": warning} if warning else {})

    def value(self, name: str) -> _Tensor:
        """Return a map in the type that is being written, converted if need be."""
        forms = self.values[name]
        for form in forms:
            if form.dtype in (self.dtype, "int32"):
                return form
        code, suffix = (Code.QUANTIZE, "q") if self.is_integer else (Code.DEQUANTIZE, "float")
        converted = self.tensor(f"{name}.{suffix}", self.dims(self.shapes[name]), self.grid(name))
        forms.append(self.operator(code, forms[:1], converted))
        return converted

    def operation(self, inputs: list[_Tensor]) -> _Tensor:
        node = self.node
        match node.op:
            case ops.Conv() as conv if self.factors and node.stays_float and has_own_gate(node):
                return self.float_stem(conv, inputs[0])
            case ops.Conv() as conv:
                return self.convolution(conv, inputs[0], self.model.weights[node.name])
            case ops.Deconv(stride=stride):
                weight, bias = self.parameters(inputs[0], (0, 2, 3, 1))
                sources = [self.integers("shape", self.dims(node.shape)), weight, inputs[0], bias]
                window = [("Int8", _SAME), ("Int32", stride), ("Int32", stride)]
                return self.emit(Code.TRANSPOSE_CONV, sources, window)
            case ops.Linear() if self.is_integer and self.grids and node.source.layout:
                return self.integer_classifier(inputs[0])
            case ops.Linear():
                sources = [*inputs, *self.parameters(inputs[0], (0, 1))]
                is_dynamic = self.style.weights == "int8" and not self.style.has_integer_maps
                flags = [None, None, ("Bool", not node.source.layout), ("Bool", is_dynamic)]
                return self.emit(Code.FULLY_CONNECTED, sources, flags)
            case ops.Embed():
                return self.embed(inputs[0])
            case ops.Norm() as norm:
                return self.normalise(norm, inputs[0])
            case ops.Unary(function):
                return self.function(function, inputs[0])
            case ops.CoarseBinary(function):
                return self.emit(_BINARY[function], inputs, grid=_COARSE_GRID)
            case ops.Binary(function, activation):
                return self.emit(_BINARY[function], inputs, [("Int8", _FUSED[activation])])
            case ops.Power(exponent):
                return self.emit(Code.POW, [*inputs, self.constant("exponent", [exponent])])
            case ops.MatMul():
                return self.emit(Code.BATCH_MATMUL, inputs)
            case ops.Pool():
                return self.emit(Code.MEAN, [*inputs, self.integers("axes", [1, 2])], _KEEP_AXES)
            case (ops.MaxPool() | ops.AveragePool()) as pool:
                source, options = self.windowed(pool, inputs[0])
                options += [("Int32", side) for side in reversed(pool.kernel)]
                code = Code.MAX_POOL_2D if isinstance(pool, ops.MaxPool) else Code.AVERAGE_POOL_2D
                return self.emit(code, [source], options)
            case ops.Concat(axis=1) if node.source.layout == "NCHW":
                parts = [self.regridded(x, number) for number, x in enumerate(inputs)]
                return self.emit(Code.CONCATENATION, parts, [("Int32", 3)])
            case ops.Constant(shape, value):
                return self.constant("value", np.full(shape.dims, value))
            case ops.Cast() if self.is_integer:  # from one grid to another
                return self.emit(Code.QUANTIZE, inputs, grid=Grid(0.07, 0))
            case ops.Cast():
                return self.emit(Code.CAST, inputs, dtype="int32")
            case ops.Bookkeeping(count):
                x = self.emit(Code.CAST, inputs, dtype="int32")
                for _ in range(count):
                    x = self.emit(Code.SUB, [self.integers("term", [3]), x], dtype="int32")
                return x
        return self.along_axes(inputs)

    def along_axes(self, inputs: list[_Tensor]) -> _Tensor:
        """Write an operation that names axes, which must be in the order that the file has."""
        node = self.node
        if node.source.layout == "NCHW":
            raise NotImplementedError(f"LiteRT's writer has no case for {node.op} on NCHW")
        source, dims = self.dims(node.source), self.dims(node.shape)

        def emit(code: Code, *arguments: ArrayLike, options: Fields = ()) -> _Tensor:
            constants = [self.integers(str(n), each) for n, each in enumerate(arguments)]
            grid = inputs[0].grid if code in (Code.RESHAPE, Code.TRANSPOSE) else None
            return self.emit(code, [*inputs, *constants], options, grid=grid)

        match node.op:
            case ops.Softmax(axis) if axis == len(dims) - 1:
                return emit(Code.SOFTMAX, options=[("Float32", 1)])
            case ops.Reduce("argmax", axis):
                result = self.tensor(node.name, dims[:axis] + dims[axis + 1 :], dtype="int32")
                sources = [*inputs, self.integers("axis", axis)]
                int32 = ("Int8", flatbuffer.TENSOR_TYPES["int32"])
                return self.operator(Code.ARG_MAX, sources, result, [int32])
            case ops.Reduce(function, axis):
                return emit(_REDUCTIONS[function], [axis], options=_KEEP_AXES)
            case ops.Reshape():
                return emit(Code.RESHAPE, dims)
            case ops.Expand():
                return emit(Code.TILE, np.floor_divide(dims, source))
            case ops.Pad():
                return emit(Code.PAD, [[0, more] for more in np.subtract(dims, source)])
            case ops.Resize(_, "nearest"):
                return emit(Code.RESIZE_NEAREST_NEIGHBOR, node.shape.sides)
            case ops.Resize(_, _, aligns_corners):
                corners = [None, None, ("Bool", aligns_corners), ("Bool", not aligns_corners)]
                return emit(Code.RESIZE_BILINEAR, node.shape.sides, options=corners)
            case ops.DepthToSpace():
                return emit(Code.DEPTH_TO_SPACE, options=[("Int32", 2)])
            case ops.Transpose(order):
                return emit(Code.TRANSPOSE, order)
            case ops.Concat(axis):
                return emit(Code.CONCATENATION, options=[("Int32", axis)])
            case ops.Slice(axis, start, length, step):
                bounds = [(0, side, 1) for side in dims]
                bounds[axis] = (start, start + step * (length - 1) + 1, step)
                return emit(Code.STRIDED_SLICE, *zip(*bounds, strict=True))
            case ops.Split(axis):
                first, rest = (self.tensor(name, dims) for name in (node.name, self.name("rest")))
                places = [self.integers("axis", axis).place, inputs[0].place]
                self.file.operator(Code.SPLIT, places, [first.place, rest.place], [("Int32", 2)])
                self.more_outputs.append(rest)
                return first
            case ops.Gather(axis, indices):
                return emit(Code.GATHER, indices, options=[("Int32", axis)])
        raise NotImplementedError(f"LiteRT's writer has no case for {node.op}")

    def regridded(self, x: _Tensor, number: int) -> _Tensor:
        """Return one of the node's inputs on the grid of its output, as joining them requires."""
        if not self.is_integer or x.grid == self.grid(self.node.name):
            return x
        dims = self.dims(self.shapes[self.node.inputs[number]])
        grid = self.grid(self.node.name)
        return self.emit(Code.QUANTIZE, [x], role=f"part{number}", dims=dims, grid=grid)

    def function(self, function: str, x: _Tensor) -> _Tensor:
        match function:
            case "hsigmoid":  # LiteRT has no such operator, so use relu6(x + 3) / 6.
                clamp = [("Int8", _FUSED["relu6"])]
                raised = self.emit(Code.ADD, [x, self.constant("three", [3])], clamp, "raised")
                return self.emit(Code.MUL, [raised, self.constant("sixth", [1 / 6])])
            case "silu":
                gate = self.emit(Code.LOGISTIC, [self.unscaled(x, 8)], role="gate")
                return self.emit(Code.MUL, [x, gate])
            case "prelu":
                slopes = np.full((1, 1, self.node.shape.channels), 0.2)
                return self.emit(Code.PRELU, [x, self.constant("slopes", slopes)])
        code, options = _FUNCTIONS.get(function) or _FLOAT_FUNCTIONS[function]
        return self.emit(code, [x], options)

    def embed(self, x: _Tensor) -> _Tensor:
        batch, tokens, channels = self.dims(self.node.shape)
        dims = (batch, tokens - 1, channels)
        rows = self.emit(Code.RESHAPE, [x, self.integers("shape", dims)], role="rows", dims=dims)
        ends = self.integers("ends", [[0, 0], [0, 1], [0, 0]])
        padded = self.emit(Code.PAD, [rows, ends], role="padded")
        added = self.constant("embedding", embedding(self.model.weights[self.node.name]))
        return self.emit(Code.ADD, [padded, added])

    def normalise(self, norm: ops.Norm, x: _Tensor) -> _Tensor:
        """Build a normalisation from other operators, as converters do."""
        if norm.over != "batch":
            dims = self.dims(self.node.shape)
            axes = [len(dims) - 1] if norm.over == "layer" else [1, 2]
            small = [1 if axis in axes else side for axis, side in enumerate(dims)]

            def mean_of(source: _Tensor, role: str) -> _Tensor:
                sources = [source, self.integers(f"{role}.axes", axes)]
                return self.emit(Code.MEAN, sources, _KEEP_AXES, role, small)

            mean = mean_of(x, "mean")
            squares = self.emit(Code.SQUARED_DIFFERENCE, [x, mean], role="squares")
            terms = [mean_of(squares, "variance"), self.constant("epsilon", [norm.epsilon])]
            positive = self.emit(Code.ADD, terms, role="positive", dims=small)
            factor = self.emit(Code.RSQRT, [positive], role="factor", dims=small)
            centred = self.emit(Code.SUB, [x, mean], role="centred")
            x = self.emit(Code.MUL, [centred, factor], role="standard")
        weight, bias = self.model.weights[self.node.name]
        scaled = self.emit(Code.MUL, [x, self.constant("weight", weight)], role="scaled")
        return self.emit(Code.ADD, [scaled, self.constant("bias", bias)])

    def integer_classifier(self, x: _Tensor) -> _Tensor:
        """Write it as a convolution, since NNAPI has scales by channel only for those."""
        weight, bias = self.model.weights[self.node.name]
        kernels = Parameters(weight[:, :, None, None], bias)
        sources = [x, *self.parameters(x, (0, 2, 3, 1), kernels)]
        window = [("Int8", _VALID), ("Int32", 1), ("Int32", 1)]
        batch, classes = self.dims(self.node.shape)
        grid = self.grid(self.node.name)
        maps = self.emit(Code.CONV_2D, sources, window, "map", (batch, 1, 1, classes), grid)
        return self.emit(Code.RESHAPE, [maps, self.integers("shape", (batch, classes))])

    def float_stem(self, conv: ops.Conv, x: _Tensor) -> _Tensor:
        """Apply equalising's factors after the activation, which must not see them."""
        weight, bias = self.model.weights[self.node.name]
        factors = self.factors[self.node.name]
        unscaled = Parameters(weight / factors[:, None, None, None], bias / factors)
        activated = self.convolution(conv, x, unscaled)
        return self.emit(Code.MUL, [activated, self.constant("factors", factors)], role="scaled")

    def convolution(self, conv: ops.Conv, x: _Tensor, parameters: Parameters) -> _Tensor:
        x, options = self.windowed(conv, x)
        weight, bias = parameters
        raw_name = before_activation(self.node)
        raw_grid = self.grid(raw_name)
        fused = _FUSED.get(conv.activation, 0)
        if conv.activation == "hsigmoid":  # The bias and the fused ReLU6 do most of it.
            bias = bias + np.float32(3)
            raw_grid = Grid.spanning(0, 6)
            fused = _FUSED["relu6"]
        elif conv.activation == "hswish" and self.is_integer:
            weight, bias = weight / _ROOT_6, bias / _ROOT_6
            raw_grid = raw_grid._replace(scale=raw_grid.scale / _ROOT_6)
        code, order = Code.CONV_2D, (0, 2, 3, 1)
        if conv.groups == self.node.source.channels > 1:
            code, order = Code.DEPTHWISE_CONV_2D, (1, 2, 3, 0)
            options.append(("Int32", conv.channels // conv.groups))  # the depth multiplier
        options.append(("Int8", fused))
        if conv.dilation > 1:
            options += [("Int32", conv.dilation)] * 2
        inputs = [x, *self.parameters(x, order, Parameters(weight, bias))]
        raw = self.tensor(raw_name, self.dims(self.node.shape), raw_grid)
        self.operator(code, inputs, raw, options)
        if conv.activation in _FUSED:
            return raw
        if conv.activation == "hsigmoid":
            return self.emit(Code.MUL, [raw, self.constant("sixth", [1 / 6])])
        if conv.activation == "hswish" and self.is_integer:
            return self.integer_hard_swish(raw)
        return self.function(conv.activation, raw)

    def integer_hard_swish(self, u: _Tensor) -> _Tensor:
        """Write a hard-swish from operators that XNNPACK has in int8.

        With u = x / sqrt(6), which the convolution gives, it is u * clamp(u + sqrt(6) / 2, 0,
        sqrt(6)). The ends of the sum's grid are that clamp.
        """
        terms = [self.unscaled(u, _ROOT_6 / 2), self.constant("shift", [_ROOT_6 / 2])]
        gate = self.emit(Code.ADD, terms, role="gate", grid=Grid.spanning(0, _ROOT_6))
        return self.emit(Code.MUL, [u, gate])

    def unscaled(self, raw: _Tensor, reach: float) -> _Tensor:
        """Return a gate's input without equalising's factors, out to where the gate is flat."""
        if not (self.is_integer and has_own_gate(self.node)):
            return raw
        inverses = self.constant("inverses", 1 / self.factors[self.node.name], Grid(1 / 127, 0))
        grid = Grid.spanning(-1.02 * reach, 1.02 * reach)
        return self.emit(Code.MUL, [raw, inverses], role="unscaled", grid=grid)

    def windowed(self, op: ops.Windowed, x: _Tensor) -> tuple[_Tensor, list[flatbuffer.Field]]:
        """Return the input, with a PAD added if need be, and the options for padding and stride.

        At stride 2 on an even size, SAME padding starts a pixel later than PyTorch's.
        """
        source = self.node.source
        mode = _VALID if op.padding == "valid" else _SAME
        totals = op.least_padding(source, self.node.shape)
        if op.padding == "centred" and tuple(total // 2 for total in totals) != op.margins:
            pairs = zip(op.margins, totals, strict=True)
            ends = np.array([(0, 0), *((m, max(total - m, 0)) for m, total in pairs), (0, 0)])
            dims = (self.dims(source) + ends.sum(1)).tolist()
            inputs = [x, self.integers("sides", ends)]
            x = self.emit(Code.PAD, inputs, role="padded", dims=dims, grid=x.grid)
            mode = _VALID
        return x, [("Int8", mode), ("Int32", op.stride), ("Int32", op.stride)]

    def parameters(
        self, x: _Tensor, order: tuple[int, ...], parameters: Parameters | None = None
    ) -> list[_Tensor]:
        """Add the weight, with its axes in `order`, and the bias of a layer that reads `x`."""
        parameters = parameters or self.model.weights[self.node.name]
        if not (self.is_integer or self.has_dynamic_weights()):
            weight = self.float_weights("weight", parameters.weight.transpose(order))
            return [weight, self.float_weights("bias", parameters.bias)]
        integers = quantise(parameters, x.grid or Grid(1, 0), style=self.style)
        axis = order.index(0) if self.style.is_per_channel else 0
        scales = Quantisation(integers.weight_scales, integers.zero, axis)
        weight = self.stored("weight", integers.weight.transpose(order), scales)
        if not self.is_integer:
            return [weight, self.constant("bias", parameters.bias)]
        return [weight, self.stored("bias", integers.bias, Quantisation(integers.bias_scales))]

    def float_weights(self, role: str, values: Array) -> _Tensor:
        """Add float weights. Those in fp16 are widened by an operator, which a delegate removes."""
        if self.style.weights != "float16":
            return self.constant(role, values)
        half = self.stored(f"{role}.half", values.astype(np.float16))
        return self.emit(Code.DEQUANTIZE, [half], role=role, dims=values.shape)

    def has_dynamic_weights(self) -> bool:
        """Return whether the current node has integer weights between float maps."""
        node = self.node
        match node.op:
            case ops.Linear():
                has_kernel = True
            case ops.Conv(groups=groups):
                has_kernel = groups in (1, node.source.channels)
            case _:
                has_kernel = False
        is_wanted = self.style.has_integer_weights(node) and not self.style.has_integer_maps
        return is_wanted and has_kernel and prod(node.weight_shape) >= _FEWEST_DYNAMIC_WEIGHTS

    def constant(self, role: str, values: ArrayLike, grid: Grid | None = None) -> _Tensor:
        """Add numbers in the type that is being written."""
        if not self.is_integer:
            return self.stored(role, np.asarray(values, np.float32))
        fitted = Grid(float(np.abs(values).max()) / 127, 0) if self.grids else _PROBE_GRID
        grid = grid or fitted
        quantisation = self.quantisation(grid)
        steps = np.rint(np.divide(values, grid.scale)).clip(-127, 127) + quantisation.zero
        return self.stored(role, steps.astype(self.dtype), quantisation)._replace(grid=grid)

    def integers(self, role: str, values: ArrayLike) -> _Tensor:
        return self.stored(role, np.asarray(values, np.int32))

    def stored(self, role: str, array: np.ndarray, scales: Quantisation | None = None) -> _Tensor:
        return _Tensor(self.file.constant(self.name(role), array, scales), array.dtype.name)

    def emit(
        self,
        code: Code,
        inputs: Sequence[_Tensor],
        options: Fields = (),
        role: str = "",
        dims: Sequence[int] = (),
        grid: Grid | None = None,
        dtype: str = "",
    ) -> _Tensor:
        """Add an operator and its output, which by default has the node's shape."""
        grid = grid or _PRESCRIBED_GRIDS.get(code)
        result = self.tensor(self.name(role), dims or self.dims(self.node.shape), grid, dtype)
        return self.operator(code, inputs, result, options)

    def operator(
        self, code: Code, inputs: Sequence[_Tensor], result: _Tensor, options: Fields = ()
    ) -> _Tensor:
        self.file.operator(code, [each.place for each in inputs], result.place, options)
        return result

    def tensor(
        self, name: str, dims: Sequence[int], grid: Grid | None = None, dtype: str = ""
    ) -> _Tensor:
        dtype = dtype or self.dtype
        if not dtype.endswith("int8"):
            return _Tensor(self.file.tensor(name, dims, dtype), dtype)
        grid = grid or self.grid(name)
        return _Tensor(self.file.tensor(name, dims, dtype, self.quantisation(grid)), dtype, grid)

    def grid(self, name: str) -> Grid:
        return self.grids[name] if self.grids else _PROBE_GRID

    def quantisation(self, grid: Grid) -> Quantisation:
        return Quantisation([grid.scale], grid.zero + (128 if self.dtype == "uint8" else 0))

    def name(self, role: str) -> str:
        return f"{self.node.name}.{role}" if role else self.node.name

    def dims(self, shape: Shape) -> tuple[int, ...]:
        return shape.stored("NHWC", self.model.batch)

    @property
    def is_integer(self) -> bool:
        return self.dtype != "float32"


def _lacks_integer_kernel(op: ops.Op, dtype: str) -> bool:
    """Return whether converters leave this in float, between a DEQUANTIZE and a QUANTIZE."""
    match op:
        case ops.Unary(function):
            return function in _FLOAT_FUNCTIONS
        case ops.MatMul() | ops.Deconv():
            return dtype == "uint8"
        case ops.Binary("div") | ops.Power() | ops.Reduce("sum") | ops.Bookkeeping():
            return True
    return isinstance(op, ops.Norm) and op.over != "batch"
