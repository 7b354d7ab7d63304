"""The report, in a real browser with no network."""

import re
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image
from standins import (
    CHAIN,
    CONDITIONS,
    FEW,
    TINY,
    block_ms,
    lone_block_ms,
    rewrite,
    scale_times,
    write_table,
)

import lutnas
from lutnas.lut_data import journal
from lutnas.lut_data.records import Reading
from lutnas.lut_data.searches import Contender
from lutnas.report.choice import choice_chart
from lutnas.report.figures import styled

HOSTILE = '_$x^$ <img src=x onerror=alert(1)> id="a" {{7*7}} 手机 ' + "w" * 40
TITLES = {
    "Where the time goes",
    "Kernel \N{MULTIPLICATION SIGN} expansion",
    "Predicted against measured",
    "Drift and temperature",
    "What each can run",
    "Cheap on one, dear on another",
    "Latency and score on plain",
    "Validation accuracy",
    "Pseudo-labels",
}


def dear_k5(block):
    return (4 if block.kernel == 5 else 1) * block_ms(block)


@pytest.fixture(scope="module")
def written(tmp_path_factory, trained):
    """Two stand-in devices, one hot and slow at large kernels, and a search of a real run."""
    folder = tmp_path_factory.mktemp("report")
    store, common = folder / "lut_data", {"space": TINY, "resolution": 16, "classes": 3}
    write_table(store, "plain", lone=lambda block: block_ms(block) + 1e-5, **common)
    hot = write_table(
        store,
        HOSTILE,
        lone=lambda block: dear_k5(block) + 1e-5,
        whole=lambda arch: sum(map(dear_k5, arch.blocks(3).values())),
        pace=lambda moment: 1.3 if moment > 0.6 else 1,
        **common,
    )
    journal.append(hot, [Reading(0, 100 * n, n // 4, 35 + 2 * n, 30 + n / 2) for n in range(10)])
    options = {"supernet": trained[0].run, "score": "macs", "store": store}
    winner = lutnas.search(["plain", HOSTILE], [0.03, 0.05], out=folder / "<b>best", **options)
    return lutnas.write_report(out=folder / "report.html", store=store), winner


@pytest.fixture
def visit(browser):
    """Opens a report, which must ask for nothing, run nothing and log nothing."""
    events, context = [], browser.new_context(offline=True)

    def open_page(path, width=1366, is_unfolded=True):
        page, address = context.new_page(), Path(path).resolve().as_uri()
        page.set_viewport_size({"width": width, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda request: request.url == address or events.append(request.url))
        page.goto(address)
        if is_unfolded:
            page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        return page

    yield open_page
    context.close()
    assert events == []


@pytest.mark.parametrize("width", [1366, 360])
def test_every_plot_is_drawn_and_legible_with_nothing_cut_off(written, visit, width):
    page = visit(written[0].path, width)
    assert set(page.locator("h3").all_inner_texts()) >= TITLES
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    plots = page.locator("figure svg").evaluate_all("""svgs => svgs.map(svg => {
        const box = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
        const outside = own => own.left < box.left - 2 || own.right > box.right + 2
            || own.top < box.top - 2 || own.bottom > box.bottom + 2;
        return {
            left: box.left,
            cut: texts.filter(t => outside(t.getBoundingClientRect())).map(t => t.textContent),
            pixels: svg.getScreenCTM().a
                * Math.min(...texts.map(t => parseFloat(t.style.fontSize))),
        };
    })""")
    assert len(plots) == page.locator("figure").count()
    assert [plot["cut"] for plot in plots if plot["cut"]] == []
    assert 8 < min(plot["pixels"] for plot in plots) < 20
    assert (len({plot["left"] for plot in plots}) == 1) == (width == 360)


def test_the_contents_lead_to_their_sections(written, visit):
    page = visit(written[0].path, 360)
    page.get_by_role("link", name="plain", exact=True).click()
    assert page.locator("section:target h2").inner_text() == "plain"
    ids = page.locator("[id]").evaluate_all("all => all.map(each => each.id)")
    assert len(ids) == len(set(ids))


def test_users_names_stay_text(written, visit):
    page = visit(written[0].path)
    assert page.locator("img, script, b").count() == 0
    assert HOSTILE in page.locator("h2").all_inner_texts()
    assert page.locator("svg text", has_text="_$x^$ <img").count() == 2


def test_it_says_what_is_true_of_the_stand_ins(written, visit):
    page, winner = visit(written[0].path), written[1]
    assert page.locator("code").all_inner_texts() == [winner.arch]
    assert page.locator(".note", has_text="Unverified on plain").count() == 1
    operators = page.locator("figure", has_text="Cheap on one").locator("p").inner_text()
    [(kernel, dear, cheap)] = re.findall(r"k(\d).* takes (\S+) times .* (\S+) times", operators)
    assert (kernel, f"On {HOSTILE}" in operators) in [("5", True), ("3", False)]
    assert float(dear) / float(cheap) == pytest.approx(4, rel=0.1)
    drifts = page.locator("figure", has_text="Drift and temperature")
    hot, calm = (drifts.filter(has_text=text) for text in ("temperature (°C)", "no temperature"))
    assert "moved by +29" in hot.inner_text() or "moved by +30" in hot.inner_text()
    assert "thermal status rose to 2" in hot.inner_text()
    assert "slowed for 0%" in calm.inner_text()


def test_a_real_profiles_error_is_the_one_that_it_printed(profiled, first_profile, visit, cli):
    result = first_profile[0]
    ran = cli("report", "--device", "cpu", "--arch", result.fastest_arch, "--json")
    text = visit(ran.json["path"]).inner_text("main")
    assert f"off by {result.mape:.1f}% on average" in text
    assert f"MACs by {result.macs_baseline_mape:.1f}%" in text
    assert f"The network above, predicted at {result.fastest_ms:#.3g} ms" in text


@pytest.mark.parametrize("format", ["png", "svg"])
def test_plots_on_request_have_names_of_their_own_inside_their_folder(store, format):
    for name in ("../手", "../机"):
        write_table(store, name, FEW, 16)
    result = lutnas.write_report(plots="plots", format=format)
    assert sorted(Path("plots").iterdir()) == sorted(result.plots)
    assert len(result.plots) == Path("report.html").read_text("utf-8").count("<figure>")
    for path in result.plots:
        if format == "png":
            assert len(Image.open(path).getcolors(2**20)) > 20
        else:
            assert ElementTree.parse(path).getroot().tag.endswith("svg")


def test_chains_imports_and_namesakes_are_shown_and_what_cannot_be_is_named(store, visit):
    write_table(store, "phone", CHAIN, 16)
    write_table(store, "phone", CHAIN, 16, replace(CONDITIONS, runtime="litert"), lone_block_ms)
    lutnas.export("phone", runtime="litert", csv="phone.csv")
    lutnas.import_table("phone.csv", "copy")
    lutnas.search("copy", 1, space=CHAIN, out="best")
    rewrite(write_table(store, "half", FEW, 16), lambda line: line.get("type") != "done")
    (store / "junk.jsonl").write_text("junk")
    page = visit(lutnas.write_report().path)
    titles = set(page.locator("h2").all_inner_texts())
    assert titles >= {"phone onnxruntime", "phone litert", "copy", "Search: best"}
    assert (
        page.locator("svg text", has_text="time, imported").count() == 1
    )  # a searched table shows only its winner
    notes = page.inner_text("header")
    assert "junk.jsonl is damaged" in notes
    assert "The table half lacks" in notes


def test_a_search_says_what_else_held_it_and_when_its_table_has_changed(store, visit, tmp_path):
    path = write_table(store, space=TINY, resolution=128)
    lutnas.search("standin", 3, space=TINY, macs="30M", out=tmp_path / "best")
    text = visit(lutnas.write_report().path).inner_text("main")
    assert "also held to 30,000,000 MACs" in text
    assert ("has changed" in text, str(tmp_path) in text) == (False, False)
    scale_times(path, 3)
    assert "has changed since this search" in visit(lutnas.write_report().path).inner_text("main")


def test_a_runs_newer_metrics_are_refused_by_name(trained):
    metrics = shutil.copytree(trained[0].run, Path("run")) / "metrics.csv"
    metrics.write_text(metrics.read_text().replace(",1\n", ",2\n"))
    with pytest.raises(lutnas.InputError, match=r"metrics\.csv has metrics format 2"):
        lutnas.write_report(supernet="run")


def test_a_run_alone_has_its_curves_and_a_moved_one_is_named(trained, store):
    shutil.copytree(trained[0].run, "run")
    assert lutnas.write_report(supernet="run").tables == []
    assert "Pseudo-labels" in Path("report.html").read_text("utf-8")
    write_table(store, space=TINY, resolution=16, classes=3)
    lutnas.search("standin", 0.03, supernet="run", out="best")
    Path("run").rename("elsewhere")
    assert "Give its folder as --supernet" in lutnas.write_report().notes[0]
    assert "networks that the search scored" in Path("report.html").read_text("utf-8")


def test_close_points_have_numbers_that_do_not_overlap():
    places = [(0.82, 97.2), (0.85, 97.5), (0.8, 98), (0.94, 97.2), (0.25, 90)]
    rivals = [Contender.tested("rival", ms, True, a, images=400, on="test") for ms, a in places]
    search = SimpleNamespace(
        accuracy=98,
        accuracy_on="test",
        tested=SimpleNamespace(independent_images=400),
        held_ms=0.88,
        budget_ms=1,
        donor=None,
        rivals=rivals,
    )
    with styled():
        figure = choice_chart("cpu", search).figure
        figure.draw_without_rendering()
    [axes] = figure.axes
    boxes = [Text.get_window_extent(number) for number in axes.texts]  # without their lines
    dots = axes.transData.transform([(0.88, 98), *places])
    assert len(boxes) == len(dots)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert not any(box.contains(*dot) for box in boxes for dot in dots)


@pytest.mark.parametrize("width", [1366, 360])
def test_it_opens_with_one_chart_and_the_verdict_and_the_mistakes_follow(
    trained, photos, store, visit, cli, width
):
    test = Path(shutil.copytree(photos / "test", "test"))
    (test / "blue/0.png").rename(test / "red one/blue.png")
    write_table(store, space=TINY, resolution=16, classes=3)
    lutnas.search("standin", 1, supernet=trained[0].run, score="macs", data=test, out="best")
    page = visit(lutnas.write_report(photos=True).path, width, is_unfolded=False)
    assert page.locator("figure:visible").count() == 2  # the chart, and the photos' matrix
    assert page.locator("#choice svg text", has_text="the winner: 96.7%").count() == 1
    box, text = page.locator("#verdict").bounding_box(), page.locator("#verdict").inner_text()
    chart = page.locator("#choice").bounding_box()
    assert chart["y"] + chart["height"] <= box["y"] < 640
    assert all(
        words in text for words in ("Not yet", "of 1 ms", "only predicted", "96.7% (83 to 99%)")
    )
    assert page.locator(".photos p").inner_text().startswith("red one, taken for blue")
    assert page.locator(".photos img").evaluate("image => image.naturalWidth") == 16
    for words, has_photos in [([], False), (["--photos"], True), (["--no-photos"], False)]:
        assert cli("report", *words).status == 0
        html = Path("report.html").read_text("utf-8")
        assert "Confusion matrix" in html
        assert ("<img" in html) == has_photos
    assert "<img" not in lutnas.write_report().path.read_text("utf-8")


def test_a_runs_last_validation_is_that_of_its_summary(trained):
    last = pd.read_csv(trained[0].run / "metrics.csv").iloc[-1]
    smallest, _, largest = (each.accuracy for each in trained[0].subnets)
    assert (last.smallest_accuracy_percent, last.largest_accuracy_percent) == (smallest, largest)
