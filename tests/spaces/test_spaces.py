import json

import pytest
from standins import LARGE_ARCH, TINY

from lutnas import InputError
from lutnas.spaces import Architecture, Block, builtin_names, load_space
from lutnas.spaces.blocks import round_channels
from lutnas.spaces.definition import space_from_dict


def uniform(name, depth, width, expansion, kernel, resolution=32):
    space = load_space(name)
    stages = "/".join(["-".join([f"k{kernel}e{expansion}"] * depth)] * len(space.stages))
    return Architecture.parse(f"{name}/r{resolution}/w{width}/{stages}", space)


@pytest.mark.parametrize(
    ("subnet", "macs", "params"),
    [
        (("mbv3-large", 2, 0.5, 3, 3), 14_615_040, 1_522_018),
        (("mbv3-large", 4, 0.5, 6, 5), 60_288_000, 2_634_402),
        (("mbv3-large", 4, 1, 6, 7), 179_706_624, 6_396_570),
        (("mbv3-small", 2, 0.5, 3, 3), 4_125_824, 699_618),
        (("mbv3-small", 4, 1, 6, 5), 34_688_768, 2_161_618),
        (("mbv3-small", 4, 1.5, 6, 5), 74_867_456, 4_042_242),
    ],
)
def test_reference_counts(subnet, macs, params):
    arch = uniform(*subnet)
    # The reference leaves out the head's bias and the squeeze-excite of Small's first block.
    uncounted_macs, uncounted_params = (256, 1024 + 280) if "small" in subnet[0] else (0, 1280)
    assert arch.macs(10) == arch.graph(10).macs == macs + uncounted_macs
    assert arch.params(10) == arch.graph(10).params == params + uncounted_params


def test_full_strides_above_32_pixels():
    assert round(uniform("mbv3-large", 2, 0.5, 3, 3, 224).macs(200) / 1e6, 1) == 57.3
    assert round(uniform("mbv3-large", 4, 1, 6, 7, 224).macs(200) / 1e6, 1) == 565.1


def test_sizes_of_the_spaces():
    assert load_space("mbv3-large").size == 2 * 7371**5
    assert load_space("mbv3-small").size == 3 * 1548**4


def test_ofa_has_the_published_widths():
    blocks = uniform("ofa-mbv3", 2, 1.2, 3, 3, 224).blocks(1000).values()
    widths = list(dict.fromkeys(block.out_channels for block in blocks))
    assert widths == [24, 32, 48, 96, 136, 192, 1152, 1536, 1000]


def test_rounding():
    assert [round_channels(c) for c in (1, 12, 18, 20, 36, 60)] == [8, 16, 24, 24, 40, 64]


def test_a_first_block_has_no_residual_even_where_shapes_agree():
    block = uniform("mbv3-large", 2, 0.5, 3, 3).blocks(10)["stage1.0"]
    assert (block.in_channels, block.out_channels, block.stride) == (16, 16, 1)
    assert not block.residual


@pytest.mark.parametrize("key", ["", "conv-r8-i3-o8", "mbconv-r8-i8-o8-k3-s1", "pool-r7-i8-o8-x"])
def test_keys_are_strict(key):
    with pytest.raises(InputError, match="not a block"):
        Block.from_key(key)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("k7e6", "k9e6", "kernel of stage 2, block 1 is 9; allowed: 3, 5, 7"),
        ("k5e4", "k5e5", "expansion of stage 1, block 2 is 5; allowed: 3, 4, 6"),
        ("w1", "w2", "width is 2; allowed: 0.5, 1"),
        ("w1/", "", "width must follow"),
        ("k3e3-k5e4", "k3e3", "depth of stage 1 is 1; allowed: 2, 3, 4"),
        ("/k3e4-k3e4", "", "number of stages is 4; allowed: 5"),
        ("k7e6", "7x6", "write it like k3e3"),
        ("r224", "r4", "8 to 1024"),
        ("r224", "224", "not an architecture"),
    ],
)
def test_an_outsider_is_told_the_field_and_its_values(old, new, message):
    with pytest.raises(InputError, match=message):
        Architecture.parse(LARGE_ARCH.replace(old, new), load_space("mbv3-large"))


@pytest.mark.parametrize("name", [*builtin_names(), TINY])
def test_a_definition_survives_json(name):
    space = load_space(name)
    assert space_from_dict(json.loads(json.dumps(space.to_dict()))) == space


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_space_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "tiny.toml"
    path.write_bytes(f"# café\n{TINY.read_text()}".replace("\n", "\r\n").encode(encoding))
    assert load_space(path) == load_space(TINY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kernels", "kernel", "unknown key 'kernel'. Known: .*kernels"),
        ("[3, 5]", "[3, 4]", "odd numbers"),
        ("[3, 5]", "[]", "a list of"),
        ("channels = 32", "", "stage 1 lacks channels"),
        ("channels = 32", "channels = true", "whole number"),
        ("se = true", 'se = "yes"', "in stage 2, se is 'yes'; it must be true or false"),
        ("[head]", "[head", "not valid TOML"),
        ("widths", 'name = "mbv3-large"\nwidths', "built-in"),
        ("widths", 'name = "a/b"\nwidths', "letters, digits"),
        ("widths", "version = 2\nwidths", "newer lutnas"),
        ("[2, 6]", str([n / 100 for n in range(10, 900)]), "too many to profile"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_definition_names_the_cause(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(TINY.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        load_space(path)
