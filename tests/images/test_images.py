import gzip
import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from pictures import COLOURS, write_classes
from PIL import Image
from scipy.io import savemat

from lutnas import InputError, RunError
from lutnas.images import collection
from lutnas.images.collection import Images
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.images.split import split
from lutnas.progress import ignore

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2).reshape(12, -1)
LABELS = [0, 1, 2] * 4
NAMES = ["cat", "ant", "bee"]


def read(path, split="train", resolution=32):
    reader = ImageReader(resolution, ignore)
    images, classes = reader.for_training(Path(path), read_catalogue(Path(path), split))
    return images, [classes[label] if label >= 0 else None for label in images.labels], reader


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(name, "PNG")
    else:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def cifar10_binary():
    rows = np.c_[LABELS, PLANES].astype(np.uint8)
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        write(f"set/bin/{name}.bin", rows[2 * number : 2 * number + 2].tobytes())
    write("set/bin/batches.meta.txt", "cat\nant\nbee\n\n")


def cifar100_binary():
    rows = np.c_[[7] * 12, LABELS, PLANES].astype(np.uint8)
    write("set/train.bin", rows[:10].tobytes())
    write("set/test.bin", rows[10:].tobytes())
    write("set/fine_label_names.txt", "\n".join(NAMES))


def cifar10_python():
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        part = slice(2 * number, 2 * number + 2)
        write(f"set/py/{name}", pickle.dumps({"data": PLANES[part], "labels": LABELS[part]}, 3))
    write("set/as-downloaded.tar.gz", "")
    write("set/py/batches.meta", pickle.dumps({"label_names": NAMES}))


def cifar100_python():
    for name, part in [("train", slice(10)), ("test", slice(10, 12))]:
        write(f"set/{name}", pickle.dumps({"data": PLANES[part], "fine_labels": LABELS[part]}, 3))
    write("set/meta", pickle.dumps({"fine_label_names": NAMES}))


def cub():
    files = [f"{NAMES[label]}/{n}.jpg" for n, label in enumerate(LABELS)]
    columns = {
        "classes": NAMES,
        "images": files,
        "image_class_labels": [label + 1 for label in LABELS],
        "train_test_split": [1] * 10 + [0] * 2,
    }
    for name, values in columns.items():
        write(f"set/CUB/{name}.txt", "".join(f"{n} {v}\n" for n, v in enumerate(values, start=1)))
    for file, image in zip(files, PIXELS, strict=True):
        write(f"set/CUB/images/{file}", image)
    write("set/attributes.txt", "1 has_bill")


def cars_devkit():
    write("set/devkit/README.txt", "")
    savemat("set/devkit/cars_meta.mat", {"class_names": np.array(NAMES, object)})
    for name, folder, numbers in [
        ("devkit/cars_train_annos", "cars_train", range(10)),
        ("cars_test_annos_withlabels", "cars_test", range(10, 12)),
    ]:
        rows = [(LABELS[n] + 1, f"{n % 10}.jpg") for n in numbers]
        savemat(
            f"set/{name}.mat", {"annotations": np.array(rows, [("class", "O"), ("fname", "O")])}
        )
        for n in numbers:
            write(f"set/{folder}/{n % 10}.jpg", PIXELS[n])


def cars_one_file():
    for n, image in enumerate(PIXELS):
        write(f"set/car_ims/{n}.jpg", image)
    rows = [(f"car_ims/{n}.jpg", label + 1, int(n >= 10)) for n, label in enumerate(LABELS)]
    notes = np.array(rows, [("relative_im_path", "O"), ("class", "O"), ("test", "O")])
    savemat("set/cars_annos.mat", {"annotations": notes, "class_names": np.array(NAMES, object)})


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
@pytest.mark.parametrize(
    "layout",
    [
        cifar10_binary,
        cifar100_binary,
        cifar10_python,
        cifar100_python,
        cub,
        cars_devkit,
        cars_one_file,
    ],
)
def test_published_layouts_give_their_pixels_labels_and_splits(layout, packing):
    layout()
    path = shutil.make_archive("packed", packing, ".", "set") if packing else "set"
    for name, part in [("train", slice(10)), ("test", slice(10, 12))]:
        images, labels, _ = read(path, name)
        assert np.array_equal(images.pixels(), PIXELS[part])
        assert labels == [NAMES[label] for label in LABELS[part]]


def test_idx_files_by_folder_or_by_name():
    for name, part in [("train", slice(10)), ("t10k", slice(10, 12))]:
        count = len(LABELS[part])
        images = struct.pack(">4I", 2051, count, 32, 32) + PIXELS[part, :, :, 0].tobytes()
        write(f"set/{name}-images-idx3-ubyte.gz", gzip.compress(images))
        write(
            f"set/{name}-labels-idx1-ubyte", struct.pack(">2I", 2049, count) + bytes(LABELS[part])
        )
    images, labels, _ = read("set")
    assert np.array_equal(images.pixels(), PIXELS[:10, :, :, [0, 0, 0]])
    assert labels == list(map(str, LABELS[:10]))
    assert read("set", "test")[1] == read("set/t10k-images-idx3-ubyte.gz")[1] == ["1", "2"]
    write(
        "set/train-images-idx3-ubyte.gz", Path("set/train-images-idx3-ubyte.gz").read_bytes()[:99]
    )
    with pytest.raises(InputError, match="set is damaged"):
        read("set")


def test_a_pickle_cannot_run_anything():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    cifar10_python()
    write("set/py/data_batch_2", pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"asks to run \w+\.mkdir"):
        read("set")
    assert not Path("ran").exists()


@pytest.mark.parametrize("zipped", [False, True])
def test_a_real_folder_gives_what_is_an_image_and_lists_the_rest(zipped):
    for folder in ("photos/Café au lait/2024", "photos/b", "photos/empty", "photos/__MACOSX/b"):
        Path(folder).mkdir(parents=True)
    red = Image.new("RGB", (60, 40), "red")
    red.convert("CMYK").save("photos/b/1.JPG", quality=95)
    red.convert("P").save("photos/b/2.gif")
    red.save("photos/b/3 no suffix", "WEBP", lossless=True)
    Image.new("RGBA", (9, 90), (0, 0, 0, 0)).save("photos/b/4.png")
    Image.new("L", (5, 5), 90).save("photos/b/5.bmp")
    Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)).save("photos/b/6.png")
    sideways, exif = Image.new("RGB", (40, 40), "white"), Image.Exif()
    sideways.paste("black", (0, 0, 20, 40))
    exif[0x0112] = 6  # to be turned clockwise, which puts its left half on top
    sideways.save("photos/Café au lait/2024/é.jpeg", exif=exif)
    red.save("photos/loose.png")
    write("photos/b/cut.jpg", Path("photos/b/1.JPG").read_bytes()[:-40])
    for name in ("b/notes.txt", "b/.DS_Store", "b/zero.png", "__MACOSX/b/._1.JPG"):
        write(f"photos/{name}", "")

    path = shutil.make_archive("all", "zip", ".", "photos") if zipped else "photos"
    images, labels, reader = read(path, resolution=8)
    assert labels == ["Café au lait", *"bbbbbb", None]
    upright, *others = images.pixels().astype(int)
    assert upright[:3].max() < 20 < 235 < upright[5:].min()
    colours = [(255, 0, 0)] * 3 + [(255,) * 3, (90,) * 3, (90,) * 3, (255, 0, 0)]
    assert np.abs(np.array(others) - np.array(colours)[:, None, None]).max() <= 3
    assert [Path(each.file).name for each in reader.skipped] == [
        "cut.jpg",
        "notes.txt",
        "zero.png",
    ]


def test_train_and_test_folders_are_splits_and_links_do_not_loop():
    write_classes(Path("set/train"), 3)
    write_classes(Path("set/Test"), 1)
    Path("set/train/blue/again").symlink_to(Path("set").absolute())
    write("set/docs/notes.txt", "")
    assert (len(read("set")[0]), len(read("set", "test")[0])) == (9, 3)
    write_classes(Path("set/val"), 2)
    write("set/loose.png", PIXELS[0])
    reader = ImageReader(8, ignore)
    assert len(reader.for_testing(Path("set"), list(COLOURS), "validation")) == 6
    assert len(reader.unlabelled(Path("set"))) == 10


def test_training_images_are_never_taken_for_test_images():
    write_classes(Path("set/train"), 1)
    with pytest.raises(InputError, match="only its training split"):
        ImageReader(8, ignore).for_testing(Path("set"), list(COLOURS))


def test_a_wrapping_folder_is_no_class_but_a_lone_class_is():
    write_classes(Path("set/photos"), 1)
    write("set/README.txt", "")
    assert read("set")[1] == list(COLOURS)
    write("one/blue/1.png", PIXELS[0])
    assert ImageReader(8, ignore).for_testing(Path("one"), ["red", "blue"]).labels.tolist() == [1]


def test_a_set_larger_than_memory_streams_the_same_images(monkeypatch):
    folder = write_classes(Path("set"), 4)
    held, _, _ = read(folder)
    monkeypatch.setattr(collection, "MEMORY_BYTES", 100)
    streamed, _, _ = read(folder)
    rows = np.array([23, 2, 12, 7])
    assert np.array_equal((streamed + held)[rows].pixels(), held[rows % 12].pixels())
    shutil.rmtree(folder)
    with pytest.raises(RunError, match="any more"):
        streamed.pixels()


def numbered(labels):
    pixels = np.zeros((len(labels), 1, 1, 3), np.uint8)
    pixels[:, 0, 0, 0] = np.arange(len(labels))
    return Images.of(pixels, np.array(labels))


def test_hidden_labels_leave_a_balanced_few_and_validation_stays_out_of_the_pool():
    images = numbered([0] * 100 + [1] * 40 + [2] * 3 + [-1] * 7)
    data = split(images, 23, None, np.random.default_rng(0))
    assert np.bincount(data.labelled.labels).tolist() == [10, 10, 3]
    labelled, pool, validation = (
        set(p.digests) for p in (data.labelled, data.pool, data.validation)
    )
    assert labelled < pool
    assert (len(validation), pool & validation, len(pool | validation)) == (24, set(), 150)
    assert set(data.pool.labels) == {-1}


def test_a_tenth_of_each_class_validates_unless_that_is_too_few():
    data = split(numbered([0] * 100 + [1] * 20 + [2] * 2), None, None, np.random.default_rng(0))
    assert np.bincount(data.validation.labels).tolist() == [10, 2]
    assert np.bincount(data.labelled.labels).tolist() == [90, 18, 2]
