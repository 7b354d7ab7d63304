"""From ONNX's operators to ours. It is lenient, since the result is checked by its outputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from lutnas.graph import Shape, ops
from lutnas.nas.importer import curves
from lutnas.nas.importer.steps import Step, scaling
from lutnas.nas.importer.trace import CannotLowerError, Trace
from lutnas.runtimes.model import Parameters

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice")
_CHANGES_OF_LAYOUT = ([0, 3, 1, 2], [0, 2, 3, 1])
_NO_PADS = (0, 0, 0, 0)  # top, left, bottom, right


@dataclass(frozen=True, eq=False)
class _Value:
    """A step's output, after any function and padding that are not yet part of a step."""

    step: Step
    curve: curves.Curve
    spelling: tuple[str, ...] = ()  # the operators that made the curve
    pads: tuple[int, ...] = _NO_PADS


def lowered(trace: Trace, image: Shape) -> Step:
    """Return the last step of the traced model."""
    return _Lowering(trace, image).run()


class _Lowering:
    def __init__(self, trace: Trace, image: Shape) -> None:
        self._trace = trace
        self._values = {trace.input: _plain(Step(ops.Input(image), []))}
        self._steps: dict[_Value, Step] = {}

    def run(self) -> Step:
        for node in self._trace.nodes:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            self._values[node.output[0]] = self._result(node, attributes)
        return self._step(self._trace.output)

    def _result(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> _Value:
        source = node.input[0]
        match node.op_type:
            case kind if kind in curves.ELEMENTWISE:
                return self._elementwise(node, attributes)
            case "Identity" | "Dropout" | "Cast":
                return self._values[source]
            case kind if kind in _RESHAPES and self._keeps_its_values(node, attributes):
                return self._values[source]
            case "Pad" if attributes.get("mode", b"constant") == b"constant":
                pads = attributes.get("pads") or self._constant(node, 1).tolist()
                return self._padded(source, pads)
        return _plain(self._layer(node, attributes))

    def _layer(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> Step:
        source = self._step(node.input[0])
        is_global = self._elements(node.output[0]) == source.shape.channels
        match node.op_type:
            case "Conv":
                weight = self._constant(node, 1)
                window = self._window(node, attributes, weight.shape[2:])
                groups = attributes.get("group", 1)
                conv = ops.Conv(len(weight), groups, not source.is_pooled, **window)
                return Step(conv, [source], _parameters(weight, self._constant(node, 2, 0)))
            case "Gemm" | "MatMul" if source.is_pooled:
                matrix = self._constant(node, 1)
                weight = matrix if attributes.get("transB") else matrix.T
                parameters = _parameters(weight[..., None, None], self._constant(node, 2, 0))
                return Step(ops.Conv(len(weight), norm=False), [source], parameters)
            case "BatchNormalization":
                scale, bias, mean, variance = (self._constant(node, n) for n in range(1, 5))
                gain = scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))
                return scaling(source, gain, bias - gain * mean)
            case "GlobalAveragePool" | "AveragePool" | "ReduceMean" if is_global:
                return source if source.is_pooled else Step(ops.Pool(), [source])
            case "MaxPool" | "AveragePool":
                kind = ops.MaxPool if node.op_type == "MaxPool" else ops.AveragePool
                return Step(
                    kind(**self._window(node, attributes, attributes["kernel_shape"])), [source]
                )
            case "Concat" if all(name in self._values for name in node.input):
                sources = list(map(self._step, node.input))
                return Step(ops.Concat(axis=1), sources) if len(sources) > 1 else source
        raise _unknown(node)

    def _elementwise(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> _Value:
        """Follow a function of one map as a curve. Anything else is a scaling, a sum or a gate."""
        function = curves.ELEMENTWISE[node.op_type]
        maps = [self._values[name] for name in node.input if name in self._values]
        constants = [self._trace.values[n] for n in node.input if n and n not in self._values]

        def applied_to(values: list[Any]) -> NDArray[Any]:
            own = iter(values)
            inputs = [
                next(own) if name in self._values else self._vector(name) for name in node.input
            ]
            with np.errstate(all="ignore"):
                return function(*inputs, **attributes)

        if len({each.step for each in maps}) == 1 and all(each.size == 1 for each in constants):
            curve = applied_to([each.curve for each in maps])
            spelling = (*(kind for each in maps for kind in each.spelling), node.op_type)
            return replace(maps[0], curve=curve, spelling=spelling)
        sources = [self._step(name) for name in node.input if name in self._values]
        if len(maps) == 2 and node.op_type in ("Add", "Mul"):
            sources.sort(key=lambda each: each.is_pooled)
            return _plain(Step(ops.Binary("add" if node.op_type == "Add" else "mul"), sources))
        is_by_channel = all(each.size == sources[0].shape.channels for each in constants)
        if len(maps) == 1 and is_by_channel and node.op_type in ("Add", "Sub", "Mul", "Div"):
            shift = applied_to([0.0])
            return _plain(scaling(sources[0], applied_to([1.0]) - shift, shift))
        raise _unknown(node)

    def _step(self, name: str) -> Step:
        """Return the step that gives this tensor, adding one for its curve if need be."""
        value = self._values.get(name)
        if value is None:
            raise CannotLowerError(f"its tensor {name} is not computed from the image by a layer")
        if value not in self._steps:
            self._steps[value] = _with_curve(value)
        return self._steps[value]

    def _padded(self, name: str, pads: list[int]) -> _Value:
        begins, ends = pads[:4], pads[4:]
        is_channels_last = any(pads[1::4])
        sides = slice(1, 3) if is_channels_last else slice(2, 4)
        return replace(_plain(self._step(name)), pads=(*begins[sides], *ends[sides]))

    def _window(
        self, node: onnx.NodeProto, attributes: dict[str, Any], kernel: tuple[int, ...]
    ) -> dict[str, Any]:
        """Return the settings of a `Windowed` that starts at the same pixel and ends as large."""
        value = self._values[node.input[0]]
        strides = set(attributes.get("strides", [1]))
        dilations = set(attributes.get("dilations", [1]))
        if len(kernel) != 2 or len(strides) > 1 or len(dilations) > 1:
            raise _unknown(node, "with a window that differs by direction")
        window = {"kernel": tuple(kernel), "stride": strides.pop(), "dilation": dilations.pop()}
        starts = np.add(value.pads, attributes.get("pads", _NO_PADS))[:2].tolist()
        is_same = attributes.get("auto_pad", b"").startswith(b"SAME")
        source = value.step.shape
        sides = self._trace.values[node.output[0]].shape[2:]
        for padding in ("centred", "same", "valid"):
            op = ops.Windowed(**window, padding=padding)
            starts_alike = padding == "same" if is_same else op.pads(source)[:2] == starts
            if starts_alike and op.shape(source).sides == sides:
                return window | {"padding": padding if kernel != (1, 1) else "centred"}
        raise _unknown(node, "with padding of its own kind")

    def _keeps_its_values(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> bool:
        """Return whether a change of shape leaves a map as it is, or only flattens a pooled one."""
        before, after = (self._trace.values[name] for name in (node.input[0], node.output[0]))
        value = self._values.get(node.input[0])
        if value is None or before.size != after.size:
            return False
        is_relaid = attributes.get("perm") in _CHANGES_OF_LAYOUT
        return value.step.is_pooled or is_relaid or before.shape == after.shape

    def _constant(self, node: onnx.NodeProto, place: int, default: Any = None) -> NDArray[Any]:
        name = node.input[place] if place < len(node.input) else ""
        if name in self._values:
            raise _unknown(node, "on two computed values")
        return self._trace.values[name] if name else np.asarray(default)

    def _vector(self, name: str) -> NDArray[Any] | None:
        return self._trace.values[name].astype(float).ravel() if name else None

    def _elements(self, name: str) -> int:
        """Return how many values the tensor has for one image."""
        return self._trace.values[name].size // len(self._trace.values[self._trace.input])


def _plain(step: Step) -> _Value:
    return _Value(step, curves.POINTS)


def _with_curve(value: _Value) -> Step:
    activation = curves.as_activation(value.curve)
    if activation == "none":
        return value.step
    if activation:
        return Step(ops.Unary(activation), [value.step])
    line = curves.as_line(value.curve)
    if not line:
        operators = ", ".join(dict.fromkeys(value.spelling))
        raise CannotLowerError(f"it has an unknown activation, made of {operators}")
    return scaling(value.step, *line)


def _parameters(weight: NDArray[Any], bias: NDArray[Any]) -> Parameters:
    return Parameters(weight.astype(np.float32), np.resize(bias, len(weight)).astype(np.float32))


def _unknown(node: onnx.NodeProto, detail: str = "") -> CannotLowerError:
    words = filter(None, [node.op_type, detail])
    return CannotLowerError(f"it has the operator {' '.join(words)}, at {node.output[0]!r}")
