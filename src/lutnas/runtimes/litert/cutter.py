"""Single operators of a .tflite model, each as a model of its own."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from numpy.typing import NDArray

from lutnas.graph.operator import Operator
from lutnas.runtimes.description import Feed, Piece
from lutnas.runtimes.litert.reader import subgraphs
from lutnas.runtimes.litert.tracer import prepared, traced_nodes

_HANDLES = (schema.TensorType.RESOURCE, schema.TensorType.VARIANT, schema.TensorType.STRING)
_LEFT_OUT = -1  # in place of an optional input


def cut(
    model: bytes | Path, feeds: Sequence[Feed], is_blocked: bool, wanted: Sequence[Operator]
) -> list[Piece | None]:
    """Return a piece for each wanted operator. A loop or a branch keeps its subgraphs."""
    data = model.read_bytes() if isinstance(model, Path) else model
    _, layers = traced_nodes(data, feeds)
    places = {layer.operator: place for place, layer in layers.items()}
    whole = _Whole(data, set(layers))
    chosen = [places.get(op) for op in wanted]
    sources = {place: whole.sources(place) for place in chosen if place is not None}
    fed = {place: tensors for place, tensors in sources.items() if whole.can_feed(tensors)}
    values = whole.values(feeds, sorted({x for tensors in fed.values() for x in tensors}))
    pieces = {place: whole.piece(place, {x: values[x] for x in own}) for place, own in fed.items()}
    return [None if place is None else pieces.get(place) for place in chosen]


class _Whole:
    """A model's main graph. `running` has the places of the nodes that work in every call."""

    def __init__(self, data: bytes, running: set[int]) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(data, 0)
        self._model.signatureDefs = None
        self._model.metadata = None
        self._graph = self._model.subgraphs[0]
        self._stored = {x for x, each in enumerate(subgraphs(data)[0].tensors) if each.is_constant}
        # Weights in fp16 or sparse ones are made by a node, once.
        self._unpackers: dict[int, Any] = {}
        for place, node in enumerate(self._graph.operators):
            if place not in running and len(node.inputs) == 1 and self._is_fixed(node.inputs[0]):
                self._unpackers[int(node.outputs[0])] = node

    def sources(self, place: int) -> list[int]:
        """Return the tensors that a node must be fed."""
        inputs = dict.fromkeys(map(int, self._graph.operators[place].inputs))
        return [x for x in inputs if not self._is_fixed(x)]

    def can_feed(self, tensors: list[int]) -> bool:
        return bool(tensors) and all(self._graph.tensors[x].type not in _HANDLES for x in tensors)

    def values(self, feeds: Sequence[Feed], tensors: list[int]) -> dict[int, NDArray[Any]]:
        """Run the model, and return what these tensors held."""
        graph = copy(self._graph)
        graph.outputs = list(dict.fromkeys([*map(int, graph.outputs), *tensors]))
        interpreter = prepared(self._packed(graph), feeds, OpResolverType.AUTO)
        for spec, feed in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.set_tensor(spec["index"], feed.filled().array())
        interpreter.invoke()
        return {x: interpreter.get_tensor(x) for x in tensors}

    def piece(self, place: int, values: dict[int, NDArray[Any]]) -> Piece:
        graph = schema.SubGraphT()
        graph.tensors = []
        numbers = {_LEFT_OUT: _LEFT_OUT}

        def renumbered(tensors: Sequence[int] | None) -> list[int]:
            own = [] if tensors is None else list(map(int, tensors))
            for x in own:
                if x not in numbers:
                    numbers[x] = len(graph.tensors)
                    graph.tensors.append(copy(self._graph.tensors[x]))
            return [numbers[x] for x in own]

        graph.operators = list(map(copy, self._with_unpackers(self._graph.operators[place])))
        for node in graph.operators:
            node.inputs = renumbered(node.inputs)
            node.outputs = renumbered(node.outputs)
            node.intermediates = renumbered(node.intermediates)
        graph.inputs = renumbered(list(values))
        graph.outputs = graph.operators[-1].outputs
        for x, array in values.items():
            graph.tensors[numbers[x]].shape = list(array.shape)
        feeds = tuple(Feed.of(f"tensor{x}", array) for x, array in values.items())
        return Piece(self._packed(graph), feeds)

    def _is_fixed(self, x: int) -> bool:
        """Return whether a tensor needs no feeding: weights, a layer's own state, or none."""
        if x == _LEFT_OUT or x in self._stored or x in self._unpackers:
            return True
        return bool(self._graph.tensors[x].isVariable)

    def _with_unpackers(self, node: Any) -> list[Any]:
        makers = [self._unpackers[x] for x in dict.fromkeys(node.inputs) if x in self._unpackers]
        return [*(each for maker in makers for each in self._with_unpackers(maker)), node]

    def _packed(self, graph: Any) -> bytes:
        """Return the model's file with this main graph, and without the weights that it lacks."""
        model = copy(self._model)
        model.subgraphs = [graph, *model.subgraphs[1:]]
        used = {tensor.buffer for each in model.subgraphs for tensor in each.tensors or ()}
        model.buffers = [
            buffer if number in used else schema.BufferT()
            for number, buffer in enumerate(model.buffers)
        ]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
