"""Data sets as people download them. Each image's colour tells its true class."""

import gc
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pillow_heif
import pyarrow
import pytest
from pictures import QUICK, flags
from PIL import Image
from pyarrow import parquet

import lutnas
from lutnas import InputError
from lutnas.images import collection
from lutnas.images.catalogue import Reading
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.images.split import split
from lutnas.nas.runs.run import Run
from lutnas.pipeline.train import intake
from lutnas.progress import ignore

CLASSES = ["brick", "moss", "slate"]  # red, green and blue
TRAIN = [(number, CLASSES[number % 3]) for number in range(12)]
TEST = [(number, CLASSES[(number + 1) % 3]) for number in range(6)]  # the same names, other classes


def jpeg(kind, seed=0):
    pixels = np.random.default_rng([seed, len(kind)]).integers(0, 60, (16, 16, 3))
    pixels[..., CLASSES.index(kind)] += 180
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def put(name, content):
    (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def lay(train, test=None):
    for pattern, rows in [(train, TRAIN), (test, TEST)]:
        for number, kind in rows if pattern else ():
            put(pattern.format(n=number, kind=kind), jpeg(kind, number))


def lines(header, pattern, rows=TRAIN):
    hot = {kind: ", ".join(str(int(kind == each)) for each in CLASSES) for kind in CLASSES}
    return header + "".join(pattern.format(n=n, kind=k, hot=hot[k]) + "\n" for n, k in rows)


def read(path="set", **reading):
    said = []
    reader = ImageReader(8, lambda each: said.append(each.message), Reading(**reading))
    catalogue = read_catalogue(Path(path), "train", reader.reading)
    return *reader.for_training(Path(path), catalogue), reader, "\n".join(said)


def are_true(images, count):
    return len(images) == count and (images.pixels().mean((1, 2)).argmax(1) == images.labels).all()


def check(has_test, path="set", **reading):
    images, classes, reader, _ = read(path, **reading)
    assert classes == CLASSES
    assert are_true(images, len(TRAIN))
    if has_test:
        assert are_true(reader.for_testing(Path(path), classes), len(TEST))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train/{kind}/{n}.jpg", "seg_test/seg_test/{kind}/{n}.jpg"),
        ("a/b/Training Set/{kind}/{n}.jpg", "a/b/Validation Set/{kind}/{n}.jpg"),
        ("trainingData/images/{kind}/{n}.jpg", "testData/images/{kind}/{n}.jpg"),
        ("train2017/{kind}/{n}.jpg", "val2017/{kind}/{n}.jpg"),
        ("{kind}/train/{n}.jpg", "{kind}/test/{n}.jpg"),
        ("{kind}/train_{n}.jpg", "{kind}/test_{n}.jpg"),
        ("fold{n}/{kind}/1.jpg", None),
    ],
)
def test_splits_however_they_are_spelt_or_nested(train, test):
    lay(train, test)
    put("docs/README.md", "About")
    check(test)


SHEETS = {
    "kaggle": ("train/{n}.jpg", "test/{n}.jpg", {
        "train.csv": lines("id,label\n", "{n},{kind}"),
        "sample_submission.csv": lines("id,label\n", "{n},moss", TEST),
        "test.csv": lines("id\n", "{n}", TEST),
    }),
    "pandas": ("images/{n}.jpg", None, {
        "labels.csv": lines(",Image ID,width,Class\n", "1{n},{n}.jpg,16,{kind}"),
    }),
    "hugging-face": ("train/{n}.jpg", "test/{n}.jpg", {
        "train/metadata.csv": lines("file_name,label\n", "{n}.jpg,{kind}"),
        "test/metadata.jsonl": lines("", '{{"file_name": "{n}.jpg", "label": "{kind}"}}', TEST),
    }),
    "roboflow": ("train/{n}.jpg", "valid/{n}.jpg", {
        "train/_classes.csv": lines("filename, brick, moss, slate\n", "{n}.jpg, {hot}"),
        "valid/_classes.csv": lines("filename, brick, moss, slate\n", "{n}.jpg, {hot}", TEST),
    }),
    "label-studio": ("my {n}.jpg", None, {
        "export.json": json.dumps([
            {
                "id": n,
                "data": {"image": f"/data/upload/3/0a1b2c3d-my%20{n}.jpg"},
                "annotations": [{"result": [{"value": {"choices": [kind]}}]}],
                "predictions": [{"result": [{"value": {"choices": ["moss"]}}]}],
            }
            for n, kind in TRAIN
        ]),
    }),
    "split-column": ("all/a{n}.jpg", "all/b{n}.jpg", {
        "data.tsv": lines("path\tspecies\tsplit\n", "C:\\x\\all\\a{n}.jpg\t{kind}\ttrain")
        + lines("", "C:\\x\\all\\b{n}.jpg\t{kind}\ttest", TEST),
    }),
    "parts": ("images_part_{n}/i{n}.jpg", None, {"m.csv": lines("image_id,dx\n", "i{n},{kind}")}),
    "no-header": ("{n}.jpg", None, {"list.txt": lines("", "{n}.jpg {kind}")}),
    "tiny-imagenet": ("train/{kind}/images/{n}.JPEG", "val/images/v{n}.JPEG", {
        "val/val_annotations.txt": lines("", "v{n}.JPEG\t{kind}\t0\t0\t9\t9", TEST),
        "train/moss/moss_boxes.txt": "1.JPEG\t0\t0\t9\t9\n4.JPEG\t0\t0\t9\t9\n",
    }),
    "oxford-pets": ("images/a{n}.jpg", "images/b{n}.jpg", {
        "annotations/trainval.txt": lines("#Image CLASS-ID SPECIES\n", "a{n} {kind} 1"),
        "annotations/test.txt": lines("", "b{n} {kind} 1", TEST),
        "annotations/trimaps/a0.png": jpeg("slate"),
    }),
    "folds": ("images/a{n}.jpg", "images/b{n}.jpg", {
        "train0.csv": lines("file,label\n", "a{n}.jpg,{kind}"),
        "test0.csv": lines("file,label\n", "b{n}.jpg,{kind}", TEST),
        "train1.csv": lines("file,label\n", "b{n}.jpg,{kind}", TEST),
        "test1.csv": lines("file,label\n", "a{n}.jpg,{kind}"),
    }),
    "fastai": ("images/a{n}.jpg", "images/b{n}.jpg", {
        "a.csv": lines("name,label,is_valid\n", "a{n}.jpg,{kind},False")
        + lines("", "b{n}.jpg,{kind},True", TEST),
    }),
    "gtsrb": ("Train/{kind}/{n}.png", "Test/{n}.png", {
        "Train.csv": lines("ClassId,Path\n", "id-{kind},Train/{kind}/{n}.png"),
        "Test.csv": lines("ClassId,Path\n", "id-{kind},Test/{n}.png", TEST),
    }),
    "masks": ("{kind}/images/{n}.jpg", None, {
        "moss/masks/1.png": jpeg("slate"), "moss/images/1_mask.png": jpeg("slate"),
    }),
    "credits": ("{kind}/{n}.jpg", None, {"credits.csv": lines("file,author\n", "{n}.jpg,anon")}),
}  # fmt: skip


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", SHEETS)
def test_labels_in_a_sheet(name, zipped):
    train, test, sheets = SHEETS[name]
    lay(train, test)
    for sheet, text in sheets.items():
        put(sheet, text)
    check(
        test and name != "kaggle", shutil.make_archive("z", "zip", ".", "set") if zipped else "set"
    )


def test_a_test_folder_with_no_labels_is_not_tested_on():
    lay(*SHEETS["kaggle"][:2])
    put("train.csv", SHEETS["kaggle"][2]["train.csv"])
    with pytest.raises(InputError, match="only its training split"):
        ImageReader(8, ignore).for_testing(Path("set"), CLASSES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_sheet_as_a_spreadsheet_saves_it(encoding):
    lay("é{n}.jpg")
    text = (
        lines("My photos;;\n\nFile Name; Label ;\n", '"é{n}.JPG"; {kind} ;') + "gone.jpg;moss;\n;;"
    )
    put("labels.csv", text.replace("\n", "\r\n").encode(encoding))
    check(has_test=False)
    assert [Path(each.file).name for each in read()[2].skipped] == ["gone.jpg"]


@pytest.mark.parametrize(
    ("train", "test", "sheet", "message", "answer"),
    [
        ("train/{n}.jpg", "test/{n}.jpg", None, "look like splits", None),
        ("a/train/{kind}/{n}.jpg", "b/test/{kind}/{n}.jpg", None, "look like splits", None),
        ("{n}.jpg", None, ("id,shade,size\n", "{n},{kind},9"), "id|shade, size", "shade"),
        ("f{n}/{n}.jpg", None, ("id,label\n", "{n},{kind}"), "different classes", "label"),
        ("{n}.jpg", None, ("id,label\n0,slate\n", "{n},{kind}"), "slate and brick", None),
    ],
)
def test_what_is_in_doubt_is_asked_and_never_learnt(train, test, sheet, message, answer):
    lay(train, test)
    if sheet:
        put("labels.csv", lines(*sheet))
    with pytest.raises(InputError, match=message):
        read()
    if answer:
        check(has_test=False, label_column=answer)


@pytest.mark.parametrize("grey", ["grey/{kind}/{n}.jpg", "grey/{kind}/copy/{n}.jpg"])
def test_versions_of_a_set_are_not_taken_for_its_classes(grey):
    lay("colour/{kind}/{n}.jpg")
    lay(grey)
    for extra in ("colour/moss/99.jpg", "colour/only_in_colour/1.jpg"):
        put(extra, jpeg("moss"))
        with pytest.raises(InputError, match="colour, grey hold the same folders"):
            read()
    assert read(layout="classes")[1] == ["colour", "grey"]


def test_numbered_folders_are_classes_only_where_they_are_many():
    for clip in ("clip1", "clip2"):
        lay(f"{{kind}}/{clip}/{{n}}.jpg")
    assert read()[1] == CLASSES
    shutil.rmtree("set")
    lay("colour/c{n}/1.jpg")
    lay("grey/c{n}/1.jpg")
    with pytest.raises(InputError, match="hold the same folders"):
        read()


def test_classes_may_be_named_like_splits():
    for name in ("bullet_train", "test_tube", "train", "test"):
        put(f"{name}/1.jpg", jpeg("moss"))
    assert len(classes := read(layout="classes")[1]) == 4
    assert len(ImageReader(8, ignore).for_testing(Path("set"), classes)) == 4
    shutil.rmtree("set/test")
    for name in ("mask", "no_label"):
        put(f"{name}/1.jpg", jpeg("moss"))
    assert read()[1] == ["bullet_train", "mask", "test_tube", "train"]


def test_parquet_as_hugging_face_serves_it():
    features = {"label": {"_type": "ClassLabel", "names": CLASSES}}
    for name, rows in [
        ("train-00000-of-00002", TRAIN[:5]),
        ("train-00001-of-00002", TRAIN[5:]),
        ("test-00000-of-00001", TEST),
    ]:
        table = pyarrow.Table.from_pylist(
            [
                {"image": {"bytes": jpeg(k, n), "path": None}, "label": CLASSES.index(k)}
                for n, k in rows
            ]
        ).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        parquet.write_table(table, file := io.BytesIO())
        put(f"data/{name}.parquet", file.getvalue())
    put("README.md", "A card")
    check(has_test=True)
    put("data/test-00000-of-00001.parquet", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="Git LFS pointer"):
        read()


def test_heic_is_read():
    lay("{kind}/{n}.jpg")
    for path in Path("set/moss").iterdir():
        pillow_heif.from_pillow(Image.open(path)).save(path.with_suffix(".HEIC"))
        path.unlink()
    check(has_test=False)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("1.jpg", "<!DOCTYPE html><title>Sign in</title>", "a web page"),
        ("1.jpg", b"\0" * 5000, "all zeros"),
        ("1.jpg", b"%PDF-1.7\n", r"really a \.pdf"),
        ("1.jpg", jpeg("moss")[:-40], "cut short"),
        (".1.HEIC.icloud", b"bplist00\xd3 NSURLNameKey", "iCloud"),
    ],
    ids=range(5),
)
def test_a_class_that_loses_all_its_images_is_an_error_with_the_true_cause(name, content, reason):
    lay("{kind}/{n}.jpg")
    put(f"sand/{name}", content)
    with pytest.raises(InputError, match=f"the class 'sand' has no readable image.*{reason}"):
        read()


@pytest.mark.parametrize(("brightest", "white"), [(48_000, 65535), (4_000, 4095)])
def test_deep_images_share_one_scale_which_the_run_and_the_winner_keep(brightest, white):
    for name, level in {"dark": brightest // 20, "light": brightest}.items():
        for number in range(5):
            Path("set", name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.full((8, 8), level - number, np.uint16)).save(
                f"set/{name}/{number}.png"
            )
    images = read()[0]
    assert images.pixels().mean((1, 2, 3))[[0, -1]] == pytest.approx(
        255 * np.array([brightest // 20, brightest]) / white, abs=1
    )
    lutnas.train("set", out="run", **QUICK)
    assert lutnas.search(macs="1G", supernet="run", score="macs").input.white_level == white
    shutil.copytree("set/dark", "night/dark")
    reader = ImageReader(8, ignore, Run.read(Path("run")).reading)
    assert reader.for_testing(Path("night"), ["dark"]).digests[0] == images.digests[0]


def test_copies_are_reported_and_stay_on_one_side_of_the_split():
    rng = np.random.default_rng(0)
    for number in range(60):
        picture = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((96, 96))
        for copy, (side, format) in enumerate([(96, "PNG"), (96, "JPEG"), (70, "WEBP")]):
            picture.resize((side, side)).save(file := io.BytesIO(), format, quality=85)
            put(f"{number % 2}/{number:02}-{copy}", file.getvalue())
    said = []
    reader = ImageReader(32, lambda each: said.append(each.message))
    images, _ = reader.for_training(Path("set"), read_catalogue(Path("set"), "train"))
    truth = dict(zip(images.digests, np.arange(180) // 3, strict=True))
    copies = reader.copies(images)
    assert "120 of the images are copies" in said[-1]
    for labels in (None, 20):
        data = split(replace(images, groups=copies), labels, None, rng, copies)
        held, trained = ({truth[d] for d in part.digests} for part in (data.validation, data.pool))
        assert len(held) == len(data.validation) >= 6
        assert (held & trained, len(held | trained)) == (set(), 60)


def test_a_run_that_was_begun_with_copies_on_both_sides_resumes(monkeypatch):
    for copy in "ab":
        lay(f"{{kind}}/{copy}{{n}}.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(ImageReader, "copies", lambda _, images: np.arange(len(images)))
        patch.setattr(intake, "near_pairs", lambda *_: np.empty((0, 2), int))
        first = lutnas.train("set", out="run", **QUICK)
    Path("run/split.safetensors").unlink()
    assert lutnas.train("set", out="run", **QUICK).labelled == first.labelled


def test_the_cap_on_memory_is_for_all_the_sets_together(monkeypatch):
    lay("{kind}/{n}.jpg")
    gc.collect()
    in_use = sum(each.nbytes for each in collection._HELD.values())
    monkeypatch.setattr(collection, "MEMORY_BYTES", in_use + 1.5 * len(TRAIN) * 8 * 8 * 3)
    held, streamed = read()[0], read()[0]
    shutil.rmtree("set")
    assert are_true(held, len(TRAIN))
    with pytest.raises(lutnas.RunError, match="any more"):
        streamed.pixels()


def test_train_says_what_it_read(cli):
    lay("seg_train/{kind}/{n}.jpg", "seg_test/{kind}/{n}.jpg")
    said = cli("train", "--data", "set", "--out", "run", *flags(QUICK)).err
    assert "Its splits are test 6, train 12. Reading train." in said
    assert "a folder for each class. 3 classes: brick 4, moss 4, slate 4." in said
    assert said.index("Split into 12 labelled") < said.index("Expected time")
    assert "trained on" not in cli("evaluate", "run", "--data", "set", "smallest").err
    assert (
        "All 12 images in set/seg_train were trained on"
        in cli("evaluate", "run", "--data", "set/seg_train").err
    )


def test_classes_that_are_filed_by_letter():
    for number, kind in TRAIN:
        put(f"SUN/{kind[0]}/{kind}/{number}.jpg", jpeg(kind, number))
    check(has_test=False)


def test_a_label_in_a_plain_list_may_have_spaces():
    lay("images/{n}.jpg")
    put("variant_train.txt", lines("", "{n} Type {kind}"))
    assert read()[1] == [f"Type {kind}" for kind in CLASSES]


@pytest.mark.parametrize(
    ("endings", "classes"),
    [
        (["Cessna 172", "Cessna 208", "Boeing 747"], ["Boeing 747", "Cessna 172", "Cessna 208"]),
        (["cat 0", "cat 1", "dog 0", "dog 1"], ["cat", "dog"]),
        (["cat 0", "dog 1"], ["cat", "dog"]),
    ],
)
def test_a_number_that_ends_a_row_is_a_label_only_where_it_tells_labels_apart(endings, classes):
    lay("images/{n}.jpg")
    put("labels.txt", "".join(f"{n}.jpg {endings[n % len(endings)]}\n" for n, _ in TRAIN))
    assert read()[1] == classes


def test_fiftyones_export():
    lay("train/data/{n}.jpg", "test/data/{n}.jpg")
    for folder, rows in [("train", TRAIN), ("test", TEST)]:
        labels = {str(number): CLASSES.index(kind) for number, kind in rows}
        put(f"{folder}/labels.json", json.dumps({"classes": CLASSES, "labels": labels}))
    check(has_test=True)


def test_ids_that_were_saved_as_floats():
    lay("train/{n}.jpg")
    put("train.csv", lines("id,label\n", "{n}.0,{kind}"))
    check(has_test=False)


def test_a_class_that_takes_in_folders_is_said_to():
    lay("{kind}/{n}.jpg")
    for name in ("moss/dry/1.jpg", "moss/wet/1.jpg"):
        put(name, jpeg("moss", 99))
    assert "moss takes in its folders dry, wet" in read()[3]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("Brick./1.jpg", "'Brick.' and 'brick' would be two classes"),
        ("test_list.mat", "test_list.mat may list a split"),
        ("lists/train_list.mat", "train_list.mat may list a split"),
    ],
)
def test_what_may_have_been_meant_otherwise_is_asked(extra, words):
    lay("{kind}/{n}.jpg")
    put("latest.xlsx", "no list")
    check(has_test=False)
    put(extra, jpeg("moss", 99))
    with pytest.raises(InputError, match=f"{words}.*--layout classes"):
        read()
    assert set(CLASSES) <= set(read(layout="classes")[1])


@pytest.mark.parametrize(
    ("column", "options", "is_read"),
    [
        ("label", {}, True),
        ("who", {"label_column": "who"}, True),
        ("who", {}, False),
        ("y", {}, False),
    ],
)
def test_classes_of_one_image_are_read_where_something_says_they_are_labels(
    column, options, is_read
):
    labels = [f"animal{n}" for n in range(40)] + ["common"] * 50
    for number in range(len(labels)):
        put(f"{number}.jpg", jpeg("moss", number))
    put("a.csv", f"file,{column}\n" + "".join(f"{n}.jpg,{each}\n" for n, each in enumerate(labels)))
    if is_read:
        assert len(read(**options)[1]) == 41
    else:
        with pytest.raises(InputError, match=f"column {column} has 41 values, most with one image"):
            read(**options)
