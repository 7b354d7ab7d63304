"""The ways to rewrite one block of a donor, as shapes. `nas.rewriting` gives them weights."""

from dataclasses import replace

from lutnas.graph.ops import Binary, Conv, Pool
from lutnas.spaces.blocks import Block, round_channels
from lutnas.spaces.layers import Layer, layers_of
from lutnas.spaces.space import Choice

SHARES = (0.5, 0.75, 1.0)  # of a block's middle channels
SKIP = Choice(0, 0)
END = Choice(1, 1.0, ends=True)
AFTER_END = Choice(0, 0, ends=True)
_SMOOTH = ("hswish", "silu")

Offer = dict[Choice, Block | None]


def rewrites_of(block: Block) -> Offer:
    """Return the block in every form that keeps its ends, from none at all to the whole block."""
    if block.kind == "encoder":
        return {SKIP: None, Choice(1, 1.0): block}
    offer: Offer = {SKIP: None} if block.residual else {}
    forms = plainer_forms(block)
    plainest = next(iter(forms.values()))
    for form, rewritten in forms.items():
        # To thin the forms in between too would double a table, for choices that lie between.
        is_thinned = rewritten in (plainest, block)
        cuts = _cuts(rewritten) if is_thinned else {form: rewritten}
        for cut, thinned in cuts.items():
            offer[cut._replace(drops_se=form.drops_se, relu=form.relu)] = thinned
    return offer


def plainer_forms(block: Block) -> dict[Choice, Block]:
    """Return the block with and without squeeze-excite and smooth activations, plainest first."""
    forms = {Choice(block.kernel, 1.0): block}
    if _with_relu(block) != block:
        forms = {c._replace(relu=True): _with_relu(each) for c, each in forms.items()} | forms
    if _without_se(block) != block:
        forms = {c._replace(drops_se=True): _without_se(each) for c, each in forms.items()} | forms
    return forms


def endings_of(block: Block) -> Offer:
    """Return the last layers of a network that ends at this block: its expansion, if it has one."""
    layers = layers_of(block.graph)
    for count, (op, inputs) in enumerate(layers, start=1):
        if not isinstance(op, Conv) or inputs != (count - 1,):
            break
        if op.depthwise:
            continue
        if op.kernel != (1, 1) or op.channels <= block.in_channels or op.activation == "none":
            break
        forms = plainer_forms(Block.of_layers(block.size, block.in_channels, layers[:count]))
        return {END._replace(relu=form.relu): last for form, last in forms.items()}
    return {END: None}


def _cuts(block: Block) -> dict[Choice, Block]:
    """Return the block with smaller kernels and fewer middle channels, and at last whole.

    An mbconv whose middle is as wide as its input has no expanding layer, so it cannot narrow.
    """
    if block.kind not in ("mbconv", "basic", "bottleneck"):
        return {Choice(block.kernel, 1.0): block}

    def is_expanded(mid: int) -> bool:
        return block.kind != "mbconv" or mid != block.in_channels

    whole = block.mid_channels
    shares = {round_channels(whole * share): share for share in SHARES[:-1] if is_expanded(whole)}
    shares = {mid: share for mid, share in shares.items() if mid < whole and is_expanded(mid)}
    smaller_kernels = range(3, block.kernel, 2) if block.kernel % 2 else ()
    cuts = {}
    for kernel in [*smaller_kernels, block.kernel]:
        for mid, share in (shares | {whole: 1.0}).items():
            cuts[Choice(kernel, share)] = replace(block, kernel=kernel, mid_channels=mid)
    return cuts


def _with_relu(block: Block) -> Block:
    if not block.layers:
        return replace(block, activation="relu") if block.activation in _SMOOTH else block
    layers = []
    for op, inputs in block.layers:
        if isinstance(op, Conv) and op.norm and op.activation in _SMOOTH:
            op = replace(op, activation="relu")
        layers.append(Layer(op, inputs))
    return Block.of_layers(block.size, block.in_channels, layers)


def _without_se(block: Block) -> Block:
    if not (block.layers and block.se_channels):
        return replace(block, se_channels=0)
    pooled: set[int] = set()
    numbers = {0: 0}  # each kept layer's new number, by its old one
    kept: list[Layer] = []
    for number, (op, inputs) in enumerate(block.layers, start=1):
        if isinstance(op, Pool) or pooled.issuperset(inputs):
            pooled.add(number)
        elif op == Binary("mul") and inputs[1] in pooled:
            numbers[number] = numbers[inputs[0]]
        elif pooled.isdisjoint(inputs):
            kept.append(Layer(op, tuple(numbers[each] for each in inputs)))
            numbers[number] = len(kept)
        else:  # the pooled branch is no gate
            return block
    return Block.of_layers(block.size, block.in_channels, kept) if kept else block
