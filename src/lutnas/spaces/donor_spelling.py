"""How a rewritten donor is spelled: a word for each block of its body, then any of three flags."""

from lutnas.spaces.donor_chain import DonorChain
from lutnas.spaces.rewrites import AFTER_END, END, SKIP
from lutnas.spaces.space import Architecture, Choice, allowed

_RELU_STEM = "relu-stem"
_RELU_HEAD = "relu-head"
_NO_DENSE = "no-dense"
_FLAGS = (_RELU_STEM, _RELU_HEAD, _NO_DENSE)


def spelled_parts(chain: DonorChain, arch: Architecture) -> list[str]:
    """Return the parts of the architecture's string that follow the donor's name."""
    [choices] = arch.stages
    body = [choices[number] for number in chain.body]
    parts = []
    depth = len(body) - body.count(SKIP)
    if body != [chain.whole.stages[0][number] for number in chain.body]:
        is_shallow = _is_transformer(chain) and arch.stages == chain.first_blocks(depth).stages
        words = [str(choice) for choice in body if choice != AFTER_END]
        parts.append(f"d{depth}" if is_shallow else "-".join(words))
    head = choices[-1] if len(choices) > chain.body.stop else SKIP
    marks = (choices[0].relu, head.relu, head.ends and head != AFTER_END)
    return parts + [flag for flag, is_set in zip(_FLAGS, marks, strict=True) if is_set]


def parsed_parts(chain: DonorChain, parts: list[str]) -> Architecture:
    if _is_transformer(chain) and parts and parts[0].startswith("d"):
        depths = [f"d{depth}" for depth in range(len(chain.body))]
        return chain.first_blocks(depths.index(allowed("the depth", "/".join(parts), depths)))
    choices = list(chain.whole.stages[0])
    body = [part for part in parts if part not in _FLAGS]
    if body:
        words = "/".join(body).split("-")
        if not (words[-1].startswith("end") and len(words) <= len(chain.body)):
            allowed("the number of blocks", len(words), [len(chain.body)])
        for number, word in enumerate(words, start=1):
            ends = chain.ends[number] if number == len(words) else {}
            offer = {str(choice): choice for choice in chain.options[number] | ends}
            choices[number] = offer[allowed(f"block {number}", word, offer)]
    flags = [
        allowed("a flag", part, _offered_flags(chain, choices)) for part in parts if part in _FLAGS
    ]
    choices[0] = choices[0]._replace(relu=_RELU_STEM in flags)
    if _NO_DENSE in flags:
        is_relu = _RELU_HEAD in flags and len(chain.ends[-1]) > 1
        choices[-1] = END._replace(relu=is_relu)
    elif _RELU_HEAD in flags:
        choices[-1] = choices[-1]._replace(relu=True)
    return chain.architecture(choices)


def _offered_flags(chain: DonorChain, choices: list[Choice]) -> list[str]:
    reaches_head = len(choices) > chain.body.stop and not any(each.ends for each in choices)
    heads = [*chain.options[-1], *chain.ends[-1]] if reaches_head else []
    marks = (
        any(each.relu for each in chain.options[0]),
        any(each.relu for each in heads),
        any(each.ends for each in heads),
    )
    return [flag for flag, is_offered in zip(_FLAGS, marks, strict=True) if is_offered]


def _is_transformer(chain: DonorChain) -> bool:
    return chain.stem.kind == "patches"
