"""Rewrites as choices in a space of donors: their shapes, and their spelling."""

from random import Random

import pytest

from lutnas import InputError
from lutnas.graph.ops import Pool
from lutnas.spaces import Architecture, Block, load_space
from lutnas.spaces.rewrites import END, SKIP, endings_of, rewrites_of

DONORS = load_space("donors")
SMALL = "donors/r128/mobilenetv3_small"
GATED = "conv32.silu_conv32.k3.same.g32.silu_mean_conv8.bias.silu_conv32.bias.sigmoid"
GATED = Block.from_key(f"layers-r8-i8-{GATED}_mul.of2.of5_conv8_add.of7.of0")


def test_the_plain_form_has_only_relu_and_one_mean():
    plain = DONORS.chain("mobilenetv3_small", 128).plain
    assert str(plain) == (
        f"{SMALL}/k3e1n-k3e1-k3e1-{'-'.join(['k5e1nr'] * 8)}/relu-stem/relu-head/no-dense"
    )
    nodes = plain.graph(5).nodes
    assert {node.activation for node in nodes} == {"none", "relu"}
    assert [node.name for node in nodes if isinstance(node.op, Pool)] == [nodes[-2].name]


def test_an_early_end_keeps_the_next_expansion():
    arch = Architecture.parse(f"{SMALL}/k3e1-k3e1-k3e1-k5e1-k5e1-k5e1-k5e1-k5e1-endr", DONORS)
    assert [block.key for block in arch.blocks(5).values()][-4:] == [
        "mbconv-r8-i48-m144-o48-k5-s1-se40-hswish-res",
        "conv-r8-i48-o288-k1-s1-relu",
        "pool-r8-i288-o288",
        "classifier-r1-i288-o5",
    ]
    assert endings_of(Block.from_key("basic-r8-i64-m64-o64-k3-s1-relu-res")) == {END: None}


def test_a_block_of_no_named_kind_is_rewritten_by_its_layers():
    keys = {str(choice): block and block.key for choice, block in rewrites_of(GATED).items()}
    assert list(keys) == [str(SKIP), "k3e1nr", "k3e1n", "k3e1r", "k3e1"]
    assert keys["k3e1nr"] == "layers-r8-i8-conv32.relu_conv32.k3.same.g32.relu_conv8_add.of3.of0"


def test_every_network_is_read_back_from_its_string():
    rng = Random(0)
    archs = [Architecture.sample(DONORS, 288, rng, rng.uniform(-1, 1)) for _ in range(300)]
    assert [Architecture.parse(str(arch), DONORS) for arch in archs] == archs
    for mark in ("end", "skip", "n-", "r-", "no-dense", "relu-stem", "relu-head"):
        assert any(mark in str(arch).split("/", 3)[-1] for arch in archs), mark
    known = set(DONORS.blocks(288, 5))
    assert all(known.issuperset(arch.blocks(5).values()) for arch in archs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{SMALL}/k3e1-end", "block 2 is end; allowed: k3e0.5"),
        (f"{SMALL}/k3e1-k3e1-k3e1-k5e1-end/no-dense", "a flag is no-dense; allowed: relu-stem"),
        ("donors/r128/efficientnet_b0/no-dense", "allowed: relu-stem, relu-head"),
    ],
)
def test_a_rewrite_that_is_not_offered_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Architecture.parse(text, DONORS)


@pytest.mark.parametrize("layers", ["conv8.of2", "conv", "tanh", "conv8.relu.k3", "add.silu"])
def test_layers_that_make_no_block_are_refused(layers):
    with pytest.raises(InputError, match="is not a block"):
        Block.from_key(f"layers-r8-i8-{layers}")
