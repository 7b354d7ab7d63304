"""A graph as an ONNX file."""

from lutnas.runtimes.model import Model, Style
from lutnas.runtimes.onnx.float_writers import HalfWriter, ListingWriter, PortableWriter, Writer
from lutnas.runtimes.onnx.int8_writers import DynamicWriter, StaticWriter

_DYNAMIC = tuple(Style(weights=each, is_per_channel=False) for each in ("int8", "uint8"))
# The styles that exporters and quantisers write, and how often probes take each.
PROBE_STYLES = {
    "fp32": {(Style(),): 8, (Style(lists_weights=True),): 1},
    "int8": {
        (Style("uint8", "int8", is_per_channel=False),): 9,
        (Style("uint8", "uint8", is_per_channel=False),): 3,
        _DYNAMIC: 5,
        (Style(),): 2,
    },
}


def write(model: Model) -> bytes:
    style = model.style
    if style.maps == "float16":
        return HalfWriter(model).run()
    if style.has_integer_maps:
        return StaticWriter(model).run()
    if style.weights != "float32":
        return DynamicWriter(model).run()
    if model.is_portable:
        return PortableWriter(model).run()
    return (ListingWriter if style.lists_weights else Writer)(model).run()
