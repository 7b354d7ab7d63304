"""From a path to a catalogue, whichever way the images are laid out."""

import pickle
import zlib
from pathlib import Path

from lutnas.errors import InputError
from lutnas.images import published
from lutnas.images.catalogue import Catalogue, Item, Split
from lutnas.images.trees import Tree, inside, open_tree

_SPLIT_FOLDERS = {"train": ("train", "training"), "test": ("test", "testing", "val", "validation")}
_DAMAGE = (ValueError, IndexError, TypeError, OSError, EOFError, zlib.error, pickle.PickleError)


def read_catalogue(path: Path, split: Split) -> Catalogue:
    """`split` matters only where the data set comes with splits of its own."""
    tree = _one_idx_file(path) or open_tree(path)
    for read in published.READERS:
        try:
            if catalogue := read(tree, split):
                return catalogue
        except KeyError as error:
            raise InputError(f"{path} lacks {error}. Unpack the whole data set there.") from None
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged: {error}. Download it again.") from None
    return _class_folders(_own_split(tree, split))


def _one_idx_file(path: Path) -> Tree | None:
    if not (match := published.IDX_IMAGES.fullmatch(path.name)) or not path.is_file():
        return None
    labels = (file for file in path.parent.iterdir() if file.name.startswith(f"{match[1]}labels"))
    return {file.name: file.read_bytes for file in [path, *labels]}


def _own_split(tree: Tree, split: Split) -> Tree:
    """Folders called train and test are splits, not two classes."""
    folders = {top.lower(): top for top in _top_folders(tree)}
    known = {"valid", *_SPLIT_FOLDERS["train"], *_SPLIT_FOLDERS["test"]}
    if folders.keys() <= known:
        for name in (*_SPLIT_FOLDERS[split], "valid"):
            if name in folders:
                return inside(tree, folders[name])
    return tree


def _class_folders(tree: Tree) -> Catalogue:
    """A file's label is its top folder. A file outside every folder has none."""
    items = [
        Item(name, read, name.partition("/")[0] if "/" in name else None)
        for name, read in tree.items()
    ]
    return Catalogue(items, _top_folders(tree))


def _top_folders(tree: Tree) -> list[str]:
    return sorted({name.partition("/")[0] for name in tree if "/" in name})
