"""No accuracy is of images that were trained on, or of near shots of them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import QUICK, flags
from PIL import Image
from scenes import write_clips, write_fixed_camera, write_shapes

import lutnas
from lutnas.images.reader import ImageReader
from lutnas.images.seen import Seen
from lutnas.nas.runs import run as kept
from lutnas.pipeline.train import intake
from lutnas.pipeline.train.choices import copies_as_first_found

SHAPES = ("ring", "box")
SEARCH = {"macs": "1G", "score": "macs", "supernet": "run"}


def train(data, out="run", **options):
    """Return the result, and the names of the files that were trained and validated on."""
    names, seen = [], intake.Intake.seen

    def watch(self, data):
        for part in (data.pool, data.validation):
            names.append({name for _, name in self.reader.files(part)})
        return seen(self, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intake.Intake, "seen", watch)
        return lutnas.train(data, out=out, **QUICK | options), *names


@pytest.fixture
def shapes():
    write_shapes(Path("new"), SHAPES, 4, seed=1)
    return write_shapes(Path("shapes"), SHAPES, 20)


def test_copies_of_training_images_are_left_out_by_a_run_and_all_its_winners(shapes, monkeypatch):
    monkeypatch.setattr(kept, "CALIBRATION_IMAGES", 8)  # it keeps only a few as pictures
    train(shapes)
    for number, file in enumerate(shapes.rglob("*.png")):
        altered = [((200, 200), "jpg"), ((56, 56), "webp"), ((120, 80), "png")]
        size, suffix = altered[number] if number < 3 else ((72, 72), "bmp")
        copy = Path("new", file.parent.name, f"copy{number}.{suffix}")
        Image.open(file).resize(size).save(copy, quality=90)
    result = lutnas.search(data="new", out="best", **SEARCH)
    assert (result.accuracy_images, result.accuracy_on) == (8, "test")
    assert lutnas.evaluate("run", "new")[0].images == 8
    shutil.rmtree("run")
    assert lutnas.convert("best", out="lite", runtime="litert", data="new").accuracy_images == 8
    assert [lutnas.evaluate(each, "new")[0].images for each in ("best", "lite")] == [8, 8]
    assert Path("lite/digests.safetensors").stat().st_size < 96 * 40  # no room for a picture


def test_the_training_folder_gives_only_a_validation_accuracy(shapes, cli):
    _, trained, _ = train(shapes)
    result = lutnas.search(data=shapes, out="best", **SEARCH)
    assert (result.accuracy_images, result.accuracy_on) == (4, "validation")
    assert "on 4 validation images" in cli("evaluate", "best", "--data", shapes).out
    for file in shapes.rglob("*.png"):
        if file.relative_to(shapes).as_posix() not in trained:
            file.unlink()
    for folder in ("run", "best"):
        with pytest.raises(lutnas.InputError, match="36 images in shapes were trained on"):
            lutnas.evaluate(folder, shapes)


def test_a_run_with_no_record_is_known_by_the_images_that_it_keeps(shapes, monkeypatch):
    _, trained, _ = train(shapes)
    Path("run/seen.safetensors").unlink()
    assert lutnas.evaluate("run", shapes)[0].images == 4
    monkeypatch.setattr(kept, "CALIBRATION_IMAGES", 36)  # so it may have had more
    assert lutnas.evaluate("run", "new")[0].images == 8
    shutil.copy(Path(shapes, min(trained)), "new/box/old.png")
    with pytest.raises(lutnas.InputError, match="the rest may have been"):
        lutnas.evaluate("run", "new")


def test_the_rest_of_a_set_of_altered_copies_is_not_trusted(shapes):
    train(shapes)
    for number, file in enumerate(shapes.rglob("*.png")):
        Image.open(file).resize((60, 60)).rotate(4 * (number < 5)).save(file)
    assert lutnas.evaluate("run", shapes)[0].on == "validation"


def test_a_fixed_cameras_jpegs_are_known_with_other_metadata():
    for file in [*write_fixed_camera(Path("gate"), 10, seed=1).rglob("*.png")]:
        Image.open(file).save(file, "JPEG")
    train("gate")
    for file in Path("gate").rglob("*.png"):
        file.write_bytes(b"\xff\xd8\xff\xfe\x00\x06note" + file.read_bytes()[2:])
    assert lutnas.evaluate("run", "gate")[0].images == 2


def test_a_winner_with_no_record_uses_its_runs_or_says_that_it_cannot(shapes):
    train(shapes)
    lutnas.search(out="best", **SEARCH)
    Path("best/digests.safetensors").unlink()
    assert lutnas.evaluate("best", shapes)[0].images == 4
    shutil.rmtree("run")
    converted = lutnas.convert("best", out="lite", runtime="litert", data=shapes)
    assert (converted.accuracy_on, "no record" in converted.notes[-1]) == ("unchecked", True)


def test_a_test_sets_interval_counts_its_clips():
    write_shapes(Path("set"), "ab", 5)
    train("set", resolution=48)
    assert lutnas.evaluate("run", write_clips(Path("clips")), "largest")[0].groups == 8


@pytest.mark.parametrize("form", ["tripod", "shuffled names", "two classes in a clip"])
def test_other_forms_of_clip_are_held_out_whole(form):
    clips = write_clips(Path("clips"), frames=[30, 8, 8], step=0 if form == "tripod" else 1)
    files = sorted(clips.rglob("*.png"))
    for place, file in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        if form == "shuffled names":
            file.rename(file.with_name(f"{place:03}-{file.name}"))
        elif form == "two classes in a clip" and file.name[1] == "0" and file.stem[-2:] >= "20":
            file.rename(clips / {"a": "b", "b": "a"}[file.parent.name] / file.name)
    _, trained, validated = train(clips, resolution=48)
    assert len({name[-9:-7] for name in validated}) >= 2
    assert not {name[-9:-7] for name in trained} & {name[-9:-7] for name in validated}


def test_a_run_of_the_first_release_resumes_with_the_copies_that_it_found(monkeypatch):
    write_fixed_camera(Path("gate"), 10, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(ImageReader, "copies", lambda _, images: copies_as_first_found(images))
        first = train("gate")[0]
    Path("run/split.safetensors").unlink()
    assert (first.subnets, lutnas.train("gate", out="run", **QUICK)) == ([], first)


def test_a_run_never_validates_on_what_its_ancestors_trained_on(shapes):
    _, first, _ = train(shapes, "first")
    shutil.copytree("new", "more")
    _, second, _ = train("more", "second", init="first")
    write_shapes(Path("late"), SHAPES, 5, seed=2)
    for file in Path("late").rglob("*.png"):
        shutil.copy(file, shapes / file.parent.name / f"late{file.name}")
    result, _, validated = train(shapes, "third", init="second", seed=5)
    assert (len(validated) >= 4, validated & first) == (True, set())
    assert len(Seen.read(Path("third/seen.safetensors")).trained) >= len(first) + len(second)
    shutil.rmtree("second")
    assert lutnas.train(shapes, out="third", init="second", seed=5, **QUICK) == result


def test_whole_clips_are_held_out_and_the_interval_counts_them():
    result, trained, validated = train(write_clips(Path("clips")), resolution=48)
    assert len(validated) == 20
    assert not {name[:4] for name in trained} & {name[:4] for name in validated}
    largest = result.subnets[-1]
    assert (largest.groups, largest.high - largest.low > 60) == (2, True)
    found = lutnas.search(out="best", **SEARCH)
    assert (found.accuracy_groups, found.accuracy_high - found.accuracy_low > 60) == (2, True)
    assert "as good as 2 separate ones" in Path("best/README.md").read_text()


@pytest.mark.parametrize("option", [{"group_pattern": r"/\d*(\d)\."}, {"group_column": "person"}])
def test_users_name_their_own_groups(shapes, option):
    files = [file.relative_to(shapes) for file in shapes.rglob("*.png")]
    rows = [f"{file.as_posix()},{file.parent},p{file.stem[-1]}" for file in files]
    (shapes / "labels.csv").write_text("\n".join(["file,label,person", *rows]))
    _, trained, validated = train(shapes, **option)
    [person] = {name[-5] for name in validated}
    assert (len(validated), person in {name[-5] for name in trained}) == (4, False)


@pytest.mark.parametrize(("pattern", "cause"), [("(", "no regular"), ("clip", "matches no file")])
def test_a_useless_group_pattern_is_refused(shapes, pattern, cause):
    with pytest.raises(lutnas.InputError, match=cause):
        train(shapes, group_pattern=pattern)


def test_a_fixed_cameras_shots_are_no_copies(cli):
    write_fixed_camera(Path("gate"), 30, seed=1)
    write_fixed_camera(Path("later"), 6, seed=2)
    line = ["train", "--data", "gate", *flags(QUICK), "--json"]
    alone, given = cli(*line, "--out", "run"), cli(*line, "--out", "b", "--validation", "later")
    assert "copies" not in alone.err + given.err
    assert (alone.json["labelled"], alone.json["subnets"][0]["groups"]) == (54, 6)
    assert (given.json["labelled"], given.json["subnets"][0]["images"]) == (60, 12)
    assert lutnas.evaluate("run", "later")[0].images == 12
    assert lutnas.evaluate("run", "gate")[0].images == 6


def test_a_winner_is_scored_against_the_column_that_it_learned():
    for name, seed in [("train", 0), ("test", 1)]:
        files = [*write_shapes(Path(name), SHAPES, 6, seed).rglob("*.png")]
        rows = [f"{number}.png,ring,{file.parent.name}" for number, file in enumerate(files)]
        for number, file in enumerate(files):
            file.rename(f"{name}/{number}.png")
        Path(name, "labels.csv").write_text("\n".join(["file,label,reviewed", *rows]))
    train("train", label_column="reviewed")
    lutnas.search(out="best", **SEARCH)
    lutnas.convert("best", out="lite", runtime="litert")
    for winner in ("best", "lite"):
        assert np.sum(lutnas.evaluate(winner, "test")[0].confusion, axis=1).tolist() == [6, 6]


def test_a_damaged_record_is_named(shapes):
    train(shapes)
    lutnas.search(out="best", **SEARCH)
    Path("best/digests.safetensors").write_bytes(b"cut short")
    with pytest.raises(lutnas.InputError, match=re.escape("digests.safetensors is damaged")):
        lutnas.evaluate("best", "new")
    assert json.loads(Path("best/result.json").read_text())["accuracy_on"] == "validation"
