"""From a path to a catalogue, whichever way the images are laid out."""

import pickle
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from lutnas._util.impostors import true_nature
from lutnas.errors import InputError, about
from lutnas.images import published
from lutnas.images.catalogue import AS_FOUND, Catalogue, Item, Purpose, Reading
from lutnas.images.faults import stop_on_machine_fault
from lutnas.images.folders import Folders, Place, is_note
from lutnas.images.label_sheets import Sheets, is_sheet
from lutnas.images.labels import check_labels, check_spellings
from lutnas.images.masks import find_masks
from lutnas.images.parquet import read_parquet
from lutnas.images.split_names import Split
from lutnas.images.trees import Tree, file_on_disk, first_bytes, is_garbled, open_tree

_PREFERRED: dict[Purpose, list[Split | None]] = {
    "train": ["train", None],
    "test": ["test", "validation", None, "train"],
    "validation": ["validation", "test", None, "train"],
}
_DAMAGE = (
    zipfile.BadZipFile,
    ValueError,
    IndexError,
    TypeError,
    OSError,
    EOFError,
    zlib.error,
    pickle.PickleError,
)
_UNREAD_LIST = re.compile(
    r"(.*[\W_])?(train|test|val|split|setid)[^/]*\.(mat|np[yz]|pkl|xlsx?|ods)", re.I
)
_MAY_HOLD_LABELS = re.compile(
    r".*\.(labels|csv|tsv|jsonl?|xlsx?|ods|xml|mat|np[yz]|pkl|h5|parquet)"
    r"|.*(label|annot).*\.(txt|ya?ml)",
    re.I | re.S,
)


def read_catalogue(
    path: Path, purpose: Purpose, reading: Reading = AS_FOUND, trained: Collection[str] = ()
) -> Catalogue:
    """Return the images at a path, with their labels.

    `purpose` chooses among a set's splits. A folder named like one of the `trained` classes is
    taken as that class.
    """
    tree = _one_idx_file(path) or open_tree(path)
    try:
        with stop_on_machine_fault(path), about(path):
            split: published.Half = "train" if purpose in ("train", "unlabelled") else "test"
            if catalogue := published.read(tree, split):
                return catalogue
            in_parquet = read_parquet(tree, purpose, reading, trained)
            catalogue = _one_split(in_parquet or _files(tree, purpose, reading, trained), purpose)
            if purpose != "unlabelled":
                _refuse_garbled(catalogue.classes)
            if purpose == "train" and not reading.layout:
                check_spellings(catalogue.classes)
            return catalogue
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} lacks {error}. Unpack the whole data set there.") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None


def _one_idx_file(path: Path) -> Tree | None:
    """If the path is an IDX file of images, return a tree of it and its labels."""
    match = published.IDX_IMAGES.fullmatch(path.name)
    if not match or not path.is_file():
        return None
    labels = (file for file in path.parent.iterdir() if file.name.startswith(f"{match[1]}labels"))
    return {file.name: file_on_disk(file) for file in [path, *labels]}


def _files(tree: Tree, purpose: Purpose, reading: Reading, trained: Collection[str]) -> Catalogue:
    """Return a catalogue of image files.

    In each split, labels come from the sheets if they give any, and otherwise from folders.
    """
    are_classes = reading.layout == "classes" and purpose == "train"
    masks = set() if are_classes else find_masks([name for name in tree if not is_note(name)])
    tree = {name: read for name, read in tree.items() if name not in masks}
    folders = Folders(None if are_classes else trained)
    folders.read(list(tree))
    folders.split_by_file_names()
    is_insisted = reading.layout == "sheet" or bool(reading.label_column)
    sheets = Sheets(tree, folders.places, reading.label_column, is_insisted)
    if purpose != "unlabelled" and reading.layout != "classes":
        sheets.read()
    has_folders = len({place.label for place in folders.places.values()} - {None}) > 1
    if not sheets.used and purpose != "unlabelled":
        if not has_folders:
            _refuse_unread_labels(tree, folders, sheets, trained)
        _refuse_unclear(folders, sheets, has_folders, is_insisted and purpose == "train")
    if sheets.absent:  # those rows may well name the garbled files
        _refuse_garbled(name for name in tree if not is_note(name))
    if reading.layout != "sheet":
        in_sheets = [*sheets.places.values(), *(place for _, place in sheets.absent)]
        sure = {*trained, *(place.label for place in folders.places.values() if place.label)}
        with about(" and ".join([*sheets.used][:3])):
            check_labels({place.label for place in in_sheets if place.label}, sure)

    renamed = _folder_names(folders, sheets, is_insisted)
    keeps_folders = bool(renamed)
    by_sheet = {folders.places[name].split for name, place in sheets.places.items() if place.label}

    def item(name: str) -> Item:
        in_folder = folders.places[name]
        in_sheet = sheets.places.get(name, Place(None, in_folder.split))
        label = renamed.get(in_sheet.label, in_sheet.label)
        if in_folder.split not in by_sheet or (keeps_folders and in_folder.label):
            label = in_folder.label
        return Item(name, tree[name], None if is_note(name) else label, in_sheet.split)

    items = [item(name) for name in tree if name not in sheets.used and name not in sheets.unclear]
    for name, place in sheets.absent:
        items.append(Item(name, _no_such_file, renamed.get(place.label, place.label), place.split))
    layout = "a folder for each class" if has_folders else "images in folders"
    remarks = list(sheets.remarks)
    if masks:
        remarks.append(f"Passing over {len(masks):,} segmentation masks, such as {min(masks)}.")
    if not any(each.split for each in items):
        must_ask = purpose == "train" and not reading.layout
        remarks += _unread_splits(tree, must_ask, "sheet" if by_sheet else "classes")
    is_by_sheet = bool(by_sheet) and not keeps_folders
    if is_by_sheet:
        sources = [f"{sheet} ({column})" for sheet, column in sheets.used.items()]
        layout = "labels in " + " and ".join(sources[:3])
    else:
        remarks += folders.remarks
    classes = _in_order((each.label for each in items), by_number=is_by_sheet)
    return Catalogue(items, classes, layout, remarks)


def _folder_names(folders: Folders, sheets: Sheets, is_insisted: bool) -> dict[str | None, str]:
    """Return the folder's name for each class of the sheets, if the two agree.

    Folders then have the better names, and sheets may cover a flat test folder.
    """
    pairs = {(folders.places[name].label, place.label) for name, place in sheets.places.items()}
    in_both = {(in_folder, in_sheet) for in_folder, in_sheet in pairs if in_folder and in_sheet}
    folder_classes = {in_folder for in_folder, _ in in_both}
    sheet_classes = {in_sheet for _, in_sheet in in_both}
    if len(folder_classes) < 2:
        return {}
    if len(folder_classes) == len(sheet_classes) == len(in_both):
        return {in_sheet: in_folder for in_folder, in_sheet in in_both}
    if is_insisted:
        return {}
    raise InputError(
        f"Its folders and {next(iter(sheets.used))} give different classes. Say which are "
        "right, with `train --layout classes` or `--layout sheet`."
    )


def _unread_splits(tree: Tree, must_ask: bool, layout: str) -> list[str]:
    """Return a remark on a list of splits that is not read, or refuse it if `must_ask`."""
    lists = [name for name in tree if _UNREAD_LIST.fullmatch(name)]
    if not lists:
        return []
    doubt = f"{lists[0]} may list a split, but is not read"
    if must_ask:
        raise InputError(
            f"{doubt}, so test images would be trained on. Save the lists as train.csv and "
            f"test.csv. To take all the images, say `train --layout {layout}`."
        )
    return [f"{doubt}, so all the images are taken together."]


def _refuse_garbled(names: Iterable[str]) -> None:
    """Refuse names that are in an unknown encoding."""
    if garbled := next(filter(is_garbled, names), None):
        raise InputError(
            f"Its names, such as {garbled.encode(errors='surrogateescape')!r}, are in a local "
            "code page, and nothing says which. Unpack it on the computer that made it, or with "
            "the code page named, as in `unzip -O GBK`, and give the folder."
        )


def _refuse_unread_labels(
    tree: Tree, folders: Folders, sheets: Sheets, trained: Collection[str]
) -> None:
    """If nothing that we read gives classes, raise an error naming the file that may."""
    is_one_known_class = any(place.label in trained for place in folders.places.values())
    unread = [
        name
        for name in filter(_MAY_HOLD_LABELS.fullmatch, tree)
        if name not in sheets.unclear and "submission" not in name.lower()
    ]
    if is_one_known_class or any(sheets.unclear.values()) or not unread:
        return
    name = min(unread, key=lambda each: ("label" not in each.lower(), each.count("/")))
    cause = "is not read"
    if is_sheet(name):
        if nature := true_nature(first_bytes(tree[name])):
            raise InputError(f"{name} is {nature[0]}. {nature[1]}")
        cause = "is not a well-formed list of these images with their labels"
    raise InputError(
        f"{name} may hold its labels, but {cause}. Save the labels as a CSV with the columns "
        "file and label, or put each class's images in a folder named for the class."
    )


def _refuse_unclear(folders: Folders, sheets: Sheets, has_folders: bool, is_insisted: bool) -> None:
    """Refuse a layout in which the column of labels, or the class folders, are in doubt."""
    unclear = [(sheet, columns) for sheet, columns in sheets.unclear.items() if columns]
    if unclear and (is_insisted or not has_folders):
        sheet, columns = unclear[0]
        raise InputError(
            f"{sheet} has the columns {', '.join(columns[:20])}. Name that of the labels with "
            "`train --label-column NAME`."
        )
    if is_insisted:
        raise InputError("No sheet there names its images. Leave out --layout and --label-column.")
    if folders.alike:
        raise InputError(
            f"Its folders {', '.join(folders.alike[:6])} hold the same folders, so they may be "
            "versions of one set. If so, give one of them. If they are the classes, say so with "
            "`train --layout classes`."
        )
    if folders.doubtful:
        raise InputError(
            f"Its folders {', '.join(folders.doubtful[:6])} look like splits or parts, and nothing "
            "gives their classes. Add the sheet of labels, or give the folder that holds the "
            "classes. If its top folders are the classes, say so with `train --layout classes`."
        )


def _one_split(whole: Catalogue, purpose: Purpose) -> Catalogue:
    """Return the part of a catalogue that best suits the purpose."""
    pictures = [item for item in whole.items if not is_note(item.name)]
    splits = {item.split for item in pictures}
    if purpose == "unlabelled":  # all but what is kept for testing
        has_more = splits - {"test", "validation"}
        items = [i for i in whole.items if not has_more or i.split not in ("test", "validation")]
        return replace(whole, items=items)
    labelled = {item.split for item in pictures if item.label}
    order = list(_PREFERRED[purpose])
    if len(labelled) == 1 and len(splits) == 1:  # The only split serves any purpose.
        order.extend(labelled)
    if labelled and not labelled.intersection(order):
        raise InputError("It has no labelled training split. Give the folder to train on itself.")
    available = labelled or splits
    fallback = next(iter(splits), None)
    chosen = next((each for each in order if each in available), fallback)
    # An image that a sheet of training labels leaves out is an unlabelled one.
    items = [i for i in whole.items if i.split == chosen or (chosen, i.split) == ("train", None)]
    remarks = list(whole.remarks)
    if len(splits) > 1:
        remarks.append(_splits_remark(pictures, chosen))
    present = {item.label for item in items}
    classes = [name for name in whole.classes if name in present]
    classes += _in_order(present - set(classes), by_number=True)
    return Catalogue(items, classes, whole.layout, remarks, chosen == "train")


def _splits_remark(pictures: list[Item], chosen: Split | None) -> str:
    """Return the remark that gives each split's size, and says which is read."""
    counts = Counter(item.split for item in pictures)
    sizes = [f"{split or 'unsplit'} {counts[split]:,}" for split in sorted(counts, key=str)]
    read: str = chosen or "unsplit"
    if chosen == "train" and None in counts:
        read += " and unsplit"
    return f"Its splits are {', '.join(sizes)}. Reading {read}."


def _in_order(labels: Iterable[str | None], by_number: bool) -> list[str]:
    """Return the distinct labels, sorted. With `by_number`, numbers sort by their value."""
    names = sorted(set(filter(None, labels)))
    are_numbers = by_number and all(re.fullmatch(r"[0-9]{1,9}", name) for name in names)
    return sorted(names, key=int) if are_numbers else names


def _no_such_file() -> bytes:
    raise ValueError("a sheet names it, but there is no such image")
