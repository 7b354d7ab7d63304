"""Reviews of drawn classes with planted errors, by a tiny random teacher."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import write_classes, write_donor_and_teacher

import lutnas
from lutnas import InputError
from lutnas.images.collection import Images
from lutnas.nas.frozen.labelling import doubted_labels, worth_labelling

ODD_NAME = "=<img src=x onerror=alert(1)>.png"


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    for seed, name in enumerate(["photos", "rest", "test"]):
        write_classes(folder / name, 14, seed, side=96)
    write_donor_and_teacher(folder)
    return folder


def planted(given, name):
    """Return a copy of a set in which one photo lies in the wrong class, and that photo."""
    root = Path(shutil.copytree(given / name, Path(name).resolve()))
    first, second, _ = sorted(root.iterdir())
    return root, min(first.iterdir()).rename(second / ODD_NAME), first.name


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_wrong_label_comes_first_and_only_unlabelled_photos_are_chosen(cli, given):
    photos, wrong, truth = planted(given, "photos")
    words = ["--unlabelled", given / "rest", "--teacher", given / "teacher", "--count", 6]
    found = cli("review", photos, *words, "--csv", "all.csv", "--json").json
    first = found["suspects"][0]
    assert (first["file"], first["label"], first["guess"]) == (str(wrong), wrong.parent.name, truth)
    assert len(found["suspects"]) < 5
    chosen = {Path(each["file"]) for each in found["to_label"]}
    assert len(chosen) == 6
    assert all(each.is_file() and each.is_relative_to(given / "rest") for each in chosen)
    assert found["mistakes"] is None
    listed = [(row["list"], row["file"]) for row in rows_of("all.csv")]
    assert (listed[0], listed[-1][0]) == (("suspect", str(wrong)), "to_label")


def test_of_two_copies_the_one_in_the_wrong_class_is_named(given):
    photos = Path(shutil.copytree(given / "photos", "photos"))
    first, _, last = sorted(photos.iterdir())
    copy = shutil.copy(min(first.iterdir()), last / "copy.png")
    assert lutnas.review(photos, teacher=given / "teacher").suspects[0].file == str(copy)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_shows_photos_and_names_as_text_at_any_width(given, browser, width):
    photos, _, _ = planted(given, "photos")
    result = lutnas.review(photos, unlabelled=given / "rest", teacher=given / "teacher", count=9)
    page = browser.new_page(viewport={"width": width, "height": 700})
    page.goto(result.path.resolve().as_uri())
    assert "holds your photos" in page.inner_text("body")
    assert page.inner_text("#suspects samp").endswith(ODD_NAME)
    widths = page.eval_on_selector_all("img", "images => images.map(each => each.naturalWidth)")
    assert widths == [96] * (len(result.suspects) + 9)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert str(Path.cwd()) not in page.content()
    assert str(given) not in page.content()


def test_a_winners_mistakes_are_named_by_review_and_by_evaluate(cli, given):
    models = {"init": given / "tiny.onnx", "teacher": given / "teacher"}
    lutnas.train(given / "photos", steps=20, out="run", **models)
    lutnas.search(macs="1G", supernet="run", out="best")
    test, wrong, truth = planted(given, "test")
    [tested] = cli("evaluate", "best", "--data", test, "--csv", "wrong.csv", "--json").json
    mistakes = tested["mistakes"]
    assert len(mistakes) == round(tested["images"] * (1 - tested["accuracy"] / 100))
    assert (str(wrong), truth) in [(each["file"], each["guess"]) for each in mistakes]
    assert [row["file"] for row in rows_of("wrong.csv")] == [each["file"] for each in mistakes]
    assert str(wrong) in [each.file for each in lutnas.evaluate("run", test)[-1].mistakes]
    found = lutnas.review(given / "photos", winner="best", test=test, teacher=given / "teacher")
    assert [vars(each) for each in found.mistakes] == mistakes
    assert f"mistakes ({len(mistakes)})" in found.path.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "test"}, "Give the winner"),
        ({"count": 0}, "count"),
        ({"csv": "review.html"}, "two outputs"),
    ],
)
def test_a_wrong_option_is_refused_before_any_download(given, options, message, monkeypatch):
    monkeypatch.setattr("lutnas.pipeline.review._backbones", None)
    with pytest.raises(InputError, match=message):
        lutnas.review(given / "photos", **options)


def test_a_class_of_one_photo_is_not_doubted():
    labels = np.array([0] * 10 + [1] * 10 + [2])
    noise = torch.randn(21, 3, generator=torch.Generator().manual_seed(0))
    images = Images.of(np.arange(21, dtype=np.uint8).reshape(21, 1, 1, 1), labels)
    assert doubted_labels(torch.eye(3)[labels] + noise / 20, images, classes=3) == []


def test_a_wrong_label_in_a_class_of_two_is_doubted():
    labels = np.array([0] * 10 + [1] * 10 + [2, 2])
    noise = torch.randn(22, 3, generator=torch.Generator().manual_seed(0))
    looks = torch.eye(3)[[0] * 10 + [1] * 10 + [1, 0]] + noise / 20
    images = Images.of(np.arange(22, dtype=np.uint8).reshape(22, 1, 1, 1), labels)
    assert {each.row for each in doubted_labels(looks, images, classes=3)} == {20, 21}


def test_its_own_csv_among_the_photos_is_no_sheet_of_labels(given):
    photos, _, _ = planted(given, "photos")
    options = {"teacher": given / "teacher", "csv": photos / "review.csv"}
    first = lutnas.review(photos, **options)
    assert lutnas.review(photos, **options) == first


def test_the_choice_goes_to_unsure_photos_and_to_each_kind_of_them():
    places = torch.tensor([0.0] * 20 + [10.0] * 5 + [20.0] * 3)[:, None] + torch.rand(28, 1) / 10
    chances = torch.tensor([[1.0, 0.0]] * 20 + [[0.5, 0.5]] * 8)
    first, second = worth_labelling(places, chances, count=2)
    assert 20 <= first < 25 <= second
