"""The manual: its links, its generated reference, and every command and snippet in it.

Tiny random networks stand in for the pretrained ones, and this computer for the phones.
"""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import typer
from pictures import as_onnx, write_classes, write_donor_and_teacher, write_stock_space
from scenes import write_shapes

import lutnas
from lutnas._util.files import read_toml
from lutnas.cli import build_app
from lutnas.nas.ccdnas import photo_matching
from lutnas.nas.pretrained import stock
from lutnas.pipeline import review
from lutnas.pipeline.build.tracks import Tracks
from lutnas.pipeline.fleets import fleet_file, teacher_choice
from lutnas.pipeline.train import donors, plan, recipe_choice
from lutnas.spaces import definition, load_space

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *ROOT.glob("docs/*.md"),
]
NOT_RUN = "# Not run by the tests"
PHONES = {"s23": "cpu", "a12": "cpu"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)


def commands_in(block):
    lines = [shlex.split(line, comments=True) for line in block.splitlines()]
    return [words[words.index("lutnas") + 1 :] for words in lines if "lutnas" in words]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_reference_is_current_and_has_every_public_name():
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    assert page == runpy.run_path(ROOT / "docs/write_reference.py")["page"](), "Run: make reference"
    assert [name for name in lutnas.__all__ if f"`{name}`" not in page] == []
    assert all(getattr(lutnas, name).__name__ == name for name in lutnas.__all__)


def test_every_command_parses_and_none_hides_outside_a_block():
    for page in PAGES:
        assert not re.search(r"^    lutnas ", page.read_text("utf-8"), re.MULTILINE), page.name
        for name, *words in (each for block in blocks(page, "sh") for each in commands_in(block)):
            typer.main.get_command(build_app([name])).commands[name].make_context(name, words)


@pytest.fixture(scope="module")
def stock_networks(tmp_path_factory):
    folder = write_donor_and_teacher(tmp_path_factory.mktemp("stock"))
    write_stock_space(folder)
    fields = read_toml(folder / "stock.toml") | {"name": "donors", "resolutions": [64, 160]}
    builtin = definition._builtin
    tiny = definition.space_from_dict(fields)
    small = stock.STOCK["mobilenetv3_small"]._replace(source=str(folder / "tiny.onnx"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            definition, "_builtin", lambda name: tiny if name == "donors" else builtin(name)
        )
        patch.setitem(stock.STOCK, "mobilenetv3_small", small)
        patch.setattr(donors, "TEACHER", str(folder / "teacher"))
        patch.setattr(review, "_USUAL_BACKBONES", [str(folder / "teacher")])
        patch.setattr(teacher_choice, "_can_have_large", lambda *_: False)
        patch.setattr(Tracks, "of_transformer", lambda *_, **__: None)
        patch.setattr(recipe_choice, "_STEPS", (2, 0))  # no trials
        patch.setattr(plan, "FEWEST_STEPS", 2)
        patch.setattr(donors, "_FROZEN", {"steps": 2, "learning_rate": 1e-7})
        patch.setattr(photo_matching, "STEPS", 20)
        patch.setattr(fleet_file, "ON_PHOTOS", {"steps": 2, "finetune_steps": 2, "batch": 8})
        yield


@pytest.fixture(scope="module")
def project(stock_networks, tmp_path_factory):
    """The files that the manual speaks of."""

    class ByColour(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3))

    folder = tmp_path_factory.mktemp("project")
    names = ["photos", "rest", "test", "s23/labelled", "s23/rest", "a12/labelled"]
    for seed, name in enumerate(names):
        write_classes(folder / name, 10, seed, side=72)
    write_shapes(folder / "others", ["ring"], 4)
    shutil.copy(folder / "test/blue/0.png", folder / "photo.jpg")
    as_onnx(ByColour(), folder / "mine.onnx", labels=["red one", "grün", "blue"])
    store = folder / "lut_data"
    built = lutnas.build(folder / "photos", "cpu", "20ms", out=folder / "best", store=store)
    shutil.copytree(built.training.run, folder / "run")
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_snippets_run(page, project, cli):
    shutil.copytree(project, ".", dirs_exist_ok=True)
    for text in blocks(page, "toml"):
        if "[[sites]]" in text:
            Path("fleet.toml").write_text(
                re.sub(r'device = ("\w+")', r'name = \1\ndevice = "cpu"', text)
            )
        else:
            Path("space.toml").write_text(text)
            assert load_space("space.toml").name == "mine"
    for block in blocks(page, "sh"):
        for words in [] if block.startswith(NOT_RUN) else commands_in(block):
            ran = cli(*(PHONES.get(word, word) for word in words))
            assert ran.status == 0, (words, ran.err)
    for program in blocks(page, "python"):
        exec(program, {})
