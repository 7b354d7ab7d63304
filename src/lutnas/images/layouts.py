"""From a path to a catalogue, whichever way the images are laid out."""

import pickle
import zlib
from dataclasses import replace
from pathlib import Path

from PIL import Image

from lutnas.errors import InputError
from lutnas.images import published
from lutnas.images.catalogue import Catalogue, Item, Purpose
from lutnas.images.decode import FORMATS
from lutnas.images.trees import Tree, inside, open_tree

_TRAIN, _TEST, _VALIDATION = (
    ("train", "training"),
    ("test", "testing"),
    ("val", "valid", "validation"),
)
_SPLIT_FOLDERS = {"train": _TRAIN, "test": _TEST + _VALIDATION, "validation": _VALIDATION + _TEST}
_DAMAGE = (ValueError, IndexError, TypeError, OSError, EOFError, zlib.error, pickle.PickleError)


def read_catalogue(path: Path, purpose: Purpose) -> Catalogue:
    """`purpose` matters only where the data set comes with splits of its own."""
    tree = _one_idx_file(path) or open_tree(path)
    try:
        catalogue = published.read(tree, "train" if purpose in ("train", "unlabelled") else "test")
    except KeyError as error:
        raise InputError(f"{path} lacks {error}. Unpack the whole data set there.") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None
    return catalogue or _folders(_unwrapped(tree), purpose)


def _one_idx_file(path: Path) -> Tree | None:
    if not (match := published.IDX_IMAGES.fullmatch(path.name)) or not path.is_file():
        return None
    labels = (file for file in path.parent.iterdir() if file.name.startswith(f"{match[1]}labels"))
    return {file.name: file.read_bytes for file in [path, *labels]}


def _unwrapped(tree: Tree) -> Tree:
    """Without the folders that merely hold all the others."""
    while len(tops := _top_folders(tree)) == 1 and not _has_loose_images(tree):
        if tops[0].lower() in _TRAIN or not _top_folders(within := inside(tree, tops[0])):
            break
        tree = within
    return tree


def _folders(tree: Tree, purpose: Purpose) -> Catalogue:
    """A folder called train that holds folders is a split, and no class."""
    tops = {top.lower(): top for top in _top_folders(tree)}
    is_split = any(_top_folders(inside(tree, tops[name])) for name in _TRAIN if name in tops)
    if not is_split:
        return _classes(tree)
    if purpose == "unlabelled":  # all but what is kept for testing
        kept = {
            n: read
            for n, read in tree.items()
            if n.split("/")[0].lower() not in _SPLIT_FOLDERS["test"]
        }
        return _classes(kept)
    name = next(each for each in (*_SPLIT_FOLDERS[purpose], *_TRAIN) if each in tops)
    catalogue = _classes(inside(tree, tops[name]))
    remark = f"Reading only its folder {tops[name]}." if len(tops) > 1 else None
    return replace(catalogue, remark=remark, is_for_training=name in _TRAIN)


def _classes(tree: Tree) -> Catalogue:
    """A file's label is its top folder. A file outside every folder has none."""
    items = [
        Item(name, read, name.partition("/")[0] if "/" in name else None)
        for name, read in tree.items()
    ]
    return Catalogue(items, _top_folders(tree))


def _top_folders(tree: Tree) -> list[str]:
    return sorted({name.partition("/")[0] for name in tree if "/" in name})


def _has_loose_images(tree: Tree) -> bool:
    formats = (
        Image.registered_extensions().get(Path(n).suffix.lower()) for n in tree if "/" not in n
    )
    return any(each in FORMATS for each in formats)
