"""Beyond each limit in docs/formats.md, input is refused before it is taken in."""

import gzip
import io
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from standins import TINY, write_table

import lutnas
from lutnas.images import trees
from lutnas.images.catalogue import Item
from lutnas.images.decode import UnreadableError, decode
from lutnas.lut_data import journal


def sparse(name, size):
    with open(name, "wb") as file:
        file.truncate(size)


@pytest.mark.parametrize(
    ("command", "megabytes"),
    [
        ("import big.csv --device x", 256),
        ("predict --device cpu --archs big.txt", 256),
        ("profile --device cpu --space big.toml", 1),
        ("customize big.toml --out fleet", 1),
    ],
)
def test_a_text_file_that_is_too_large(cli, command, megabytes):
    [name] = [word for word in command.split() if word.startswith("big")]
    sparse(name, megabytes * 2**20 + 1)
    ran = cli(*command.split())
    assert (ran.status, f"{name} is larger than {megabytes} MB" in ran.err) == (2, True)


def test_a_table_that_expands_too_far(store, monkeypatch):
    path = write_table(store, space=TINY)
    (packed := Path("table.jsonl.gz")).write_bytes(gzip.compress(path.read_bytes()))
    monkeypatch.setattr(journal, "MAX_BYTES", 2 * packed.stat().st_size)
    with pytest.raises(lutnas.InputError, match="no profile made it"):
        journal.read_records(packed)


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("suffix", ["png", "webp", "JPG", "heic"])
def test_a_linked_photo_in_a_tar_is_not_dropped_silently(kind, suffix):
    with tarfile.open("linked.tar", "w") as archive:
        for name in ("latest", f"b/1.{suffix}"):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, "a/1.png"
            archive.addfile(entry)
    with pytest.raises(lutnas.InputError, match=rf"b/1\.{suffix} is a link"):
        lutnas.train("linked.tar", out="run")


def test_archives_that_expand_too_far(monkeypatch):
    with tarfile.open("big.tgz", "w:gz") as archive:
        entry = tarfile.TarInfo("a/1.png")
        entry.size = 10**6
        archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    for name, packing in [("big.zip", zipfile.ZIP_DEFLATED), ("honest.zip", zipfile.ZIP_STORED)]:
        with zipfile.ZipFile(name, "w", packing) as archive:
            archive.writestr("a/1.png", bytes(10**6))
    monkeypatch.setattr(trees, "MAX_TAR_BYTES", 1000)
    for name in ("big.tgz", "big.zip"):
        with pytest.raises(lutnas.InputError, match="Unpack it"):
            trees.open_tree(Path(name))
    assert len(trees.open_tree(Path("honest.zip"))["a/1.png"]()) == 10**6


def test_a_file_among_the_images_that_is_too_large():
    with open("scan.png", "wb") as file:
        file.write(saved("PNG", (8, 8)))
        file.truncate(trees.MAX_FILE_BYTES + 1)
    with pytest.raises(UnreadableError, match="larger than 1024 MB"):
        decode(Item("scan.png", trees.open_tree(Path())["scan.png"], None), 32)


def saved(format, size):
    Image.new("L", size, 200).save(file := io.BytesIO(), format)
    return file.getvalue()


def test_a_phones_200_megapixel_photo_is_read():
    photo = saved("JPEG", (16320, 12240))
    assert (decode(Item("photo", lambda: photo, None), 32).pixels == 200).all()


@pytest.mark.parametrize(("format", "layout"), [("JPEG", ">HH"), ("BMP", "<ii")])
def test_an_image_that_claims_too_many_pixels(format, layout):
    sizes = (struct.pack(layout, side, side) for side in (77, 30_000))
    claimed = saved(format, (77, 77)).replace(*sizes, 1)
    with pytest.raises(UnreadableError, match="pixels"):
        decode(Item("bomb", lambda: claimed, None), 32)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("channels = 48", "channels = 8192", {"resolution": 8}, "the limits are 400 M"),
        ("", "", {"resolution": 1024, "batch": 1024}, "the limits are 400 M and 32 GB"),
        ("[0.5, 1]", str([n / 100 for n in range(100, 500)]), {}, "too many to profile"),
    ],
    ids=["parameters", "memory", "blocks"],
)
def test_a_space_that_is_too_large(store, old, new, options, message):
    Path("huge.toml").write_text(TINY.read_text().replace(old, new))
    with pytest.raises(lutnas.InputError, match=message):
        lutnas.profile("cpu", space="huge.toml", **options)
    assert not list(store.glob("*.jsonl"))
