"""Labels and splits from sheets beside the images, as Kaggle and labelling tools export them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from statistics import median
from urllib.parse import unquote

from lutnas.errors import InputError, about
from lutnas.images.folders import Place, is_note, is_unlabelled
from lutnas.images.labels import SEVERAL, are_hidden, hidden_remark, read_label
from lutnas.images.records import SURPLUS, Record, column_name, read_records
from lutnas.images.split_names import Split, read_name
from lutnas.images.trees import Tree, first_bytes

_SHEET = re.compile(r".*\.(csv|tsv|jsonl?)|.*(annot|label|train|val|test|list).*\.txt", re.I)
_MOST_UNUSED = 100  # After so many sheets with no labels, the rest each describe one image.
_LABELS = (  # the likeliest first
    *("label_name", "class_name", "label", "labels", "class", "choice", "choices", "category"),
    *("target", "breed", "species", "diagnosis", "dx", "tag", "tags", "class_id", "classid"),
    *("label_id", "category_id", "y"),
)
_SPLITS = ("split", "set", "subset", "data_set", "dataset", "partition", "usage")
_FILE_COLUMN = re.compile(r"file|image|img|path|photo|picture|url")
_FILE_HEADING = re.compile(r"(file|image|img)_?(name|path|id)?|path|url|id")
_YES = ("1", "true", "t", "yes", "y")
_VAGUE = ("target", "tag", "tags", "y")  # such a column may as well hold ids, captions or numbers
_FEW_CLASSES = 30
_SAMPLE = 500


def is_sheet(name: str) -> bool:
    """Say whether a file of this name is read as a sheet of labels."""
    base = PurePosixPath(name).name
    return bool(_SHEET.fullmatch(base)) and "submission" not in base.lower()


@dataclass
class Sheets:
    """Reads labels and splits from the sheets in a tree.

    `places` has each image that a row names. `absent` has the rows whose image is missing.
    """

    tree: Tree
    folders: dict[str, Place]
    label_column: str | None
    is_insisted: bool
    places: dict[str, Place] = field(default_factory=dict)
    absent: list[tuple[str, Place]] = field(default_factory=list)
    used: dict[str, str] = field(default_factory=dict)  # each sheet's column of labels
    unclear: dict[str, list[str]] = field(default_factory=dict)  # the columns of those with none
    remarks: list[str] = field(default_factory=list)
    _by_ending: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def read(self) -> None:
        names = sorted(filter(is_sheet, self.tree), key=lambda name: name.count("/"))
        if names:
            self._index_pictures()
        for tried, name in enumerate(self._one_fold(names)):
            if tried - len(self.used) >= _MOST_UNUSED:
                break
            if bytes(8) in first_bytes(self.tree[name]):  # It is not text, and may be very large.
                continue
            with about(name):
                data = self.tree[name]()
                records = read_records(name, data, self._is_picture, self._is_heading)
                self._read_one(name, records)

    def _index_pictures(self) -> None:
        """Index each image by every ending of its path, with and without its suffix."""
        for picture in self.tree:
            if is_note(picture):
                continue
            parts = picture.casefold().split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                for key in {ending, re.sub(r"\.[^./]*$", "", ending)}:
                    self._by_ending[key].append(picture)

    def _one_fold(self, sheets: list[str]) -> list[str]:
        """Return the sheets without those of later folds.

        Of train1.csv, test1.csv, train2.csv and test2.csv, that leaves the first two.
        """
        folds: dict[int, set[Split | None]] = defaultdict(set)
        numbers = {}
        for sheet in sheets:
            stem = PurePosixPath(sheet).stem
            number = re.search(r"[0-9]{1,2}$", stem)
            split = _split_of(stem)
            if number and split:
                numbers[sheet] = int(number[0])
                folds[numbers[sheet]].add(split)
        if sum(len(splits) > 1 for splits in folds.values()) < 2:
            return sheets
        first = min(folds)
        self.remarks.append(f"Its sheets give {len(folds)} folds. Reading fold {first}.")
        return [sheet for sheet in sheets if numbers.get(sheet, first) == first]

    def _read_one(self, sheet: str, records: list[Record]) -> None:
        """Record the label and the split of each image that one sheet names."""
        file_column = self._file_column(records)
        if not file_column:
            return
        columns = [*dict.fromkeys(name for record in records for name in record)]
        if {"guess", "format_version"} <= set(columns):  # our own list of mistakes, or a review
            return
        split_column, splits = _split_column(columns, records)
        if split_column and not any(splits.values()):
            self.remarks.append(
                f"The column {split_column} of {sheet} names no split, and is ignored."
            )
        others = [name for name in columns if name not in (file_column, split_column, SURPLUS)]
        # If the sheet has a header, ignore its unnamed columns, such as pandas' index.
        if not all(name.startswith("#") for name in columns):
            others = [name for name in others if not re.fullmatch("#[0-9]+", name)]
        # Beside folders of classes, a column with no usual name may hold authors or sizes.
        firsts = (self._candidates(record.get(file_column, ""))[:1] for record in records)
        in_folders = {self.folders[name].label for first in firsts for name in first} - {None}
        may_guess = self.is_insisted or len(in_folders) < 2
        column, label_of = self._labelling(others, records, may_guess)
        if column:
            self.used[sheet] = column
        else:
            self.unclear[sheet] = others
        own_split = _split_of(PurePosixPath(sheet).stem) or self.folders[sheet].split
        if own_split == "other":
            own_split = None
        records = [record for record in records if record.get(file_column)]
        if column:
            _refuse_stray_cells(records, file_column, label_of)
        row_splits = [splits.get(record.get(split_column, "")) for record in records]
        labels = [read_label(label_of(record)) for record in records]
        hidden = self._hidden_splits(sheet, row_splits, labels)
        for record, split, label in zip(records, row_splits, labels, strict=True):
            if split in hidden:
                label = None
            listed_split = split or own_split
            picture = self._picture(record[file_column], sheet, listed_split)
            if not picture:
                if label:
                    self.absent.append((record[file_column], Place(label, listed_split)))
                continue
            earlier = self.places.get(picture, Place())
            if label and (SEVERAL in label or earlier.label not in (None, label)):
                raise _two_labels(picture, [earlier.label, *label.split(SEVERAL)])
            if {earlier.split, listed_split} == {"train", "test"}:
                raise InputError(
                    f"{picture} is listed for training and for testing. Keep one list."
                )
            in_folder = self.folders[picture].split
            split = split or earlier.split
            if not split and in_folder in (None, "other", "train"):
                split = own_split
            self.places[picture] = Place(label or earlier.label, split or in_folder)

    def _hidden_splits(
        self, sheet: str, splits: list[Split | None], labels: list[str | None]
    ) -> set[Split | None]:
        """Return the splits of a sheet in which every label is the same placeholder."""
        hidden = set()
        for split in dict.fromkeys(splits):
            own = [label for each, label in zip(splits, labels, strict=True) if each == split]
            if are_hidden(own):
                hidden.add(split)
                self.remarks.append(hidden_remark(sheet, own))
        return hidden

    def _is_heading(self, cell: str) -> bool:
        name = column_name(cell)
        labels = [column_name(self.label_column)] if self.label_column else _LABELS
        return name in labels or name in _SPLITS or bool(_FILE_HEADING.fullmatch(name))

    def _file_column(self, records: Sequence[Record]) -> str | None:
        """Return the column that names the most images, if any does.

        A column named like one of files is preferred, since ids and labels may be numbers that name
        some images too.
        """
        sample = records[:: len(records) // _SAMPLE + 1]
        found = {
            column: sum(map(self._is_picture, {each.get(column, "") for each in sample}))
            for column in dict.fromkeys(name for record in sample for name in record)
            if not re.match(r"unnamed|index$", column_name(column))
        }
        most = max(found.values(), default=0)
        if not most:
            return None
        likely = [column for column, count in found.items() if count > most / 2]
        best = max(likely, key=lambda c: (bool(_FILE_COLUMN.search(c.lower())), found[c]))
        if _FILE_COLUMN.search(best.lower()) or most >= len(sample) / 10:
            return best
        return None

    def _labelling(
        self, columns: list[str], records: Sequence[Record], may_guess: bool
    ) -> tuple[str | None, Callable[[Record], str]]:
        """Return a description of where the labels are, and a function that reads a row's label."""
        by_name = {column_name(column): column for column in columns}
        wanted = [column_name(self.label_column)] if self.label_column else [*_LABELS]
        found = next((by_name[name] for name in wanted if name in by_name), None)
        if may_guess and not found and not self.label_column:
            if len(columns) > 1 and _are_one_hot(columns, records):
                return "a column for each class", lambda record: _one_hot_label(record, columns)
            is_plain = len(columns) == 1 or (columns and columns[0].startswith("#"))
            values = {record.get(columns[0]) for record in records} if is_plain else set()
            found = columns[0] if 0 < len(values) <= len(records) / 2 else None
        if not found:
            return None, lambda record: ""
        is_clearly_labels = column_name(found) in set(_LABELS) - set(_VAGUE)
        if not self.label_column and not is_clearly_labels:
            _refuse_ids(found, records)
        return f"the column {found}", lambda record: record.get(found, "")

    def _is_picture(self, cell: str) -> bool:
        return bool(self._candidates(cell))

    def _candidates(self, cell: str) -> list[str]:
        """Return the images that a cell may name.

        They are matched by the longest ending of the path that fits, since sheets are made on other
        computers.
        """
        # A cell may be a URL. Drop its query, unless that is `?d=`, which holds the path.
        without_query = re.sub(r"\?(?!d=).*", "", cell)
        from_url = unquote(without_query.rpartition("?d=")[2])
        for text in (cell, from_url):
            parts = unicodedata.normalize("NFC", text).casefold().replace("\\", "/").split("/")
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
            endings.append(re.sub(r"^[0-9a-f]{8}-", "", parts[-1]))  # Label Studio's uploads
            endings.append(re.sub(r"^([0-9]+)[.,]0+$", r"\1", parts[-1]))  # an id as a float
            for ending in endings:
                if found := self._by_ending.get(ending):
                    return found
        return []

    def _picture(self, cell: str, sheet: str, split: Split | None) -> str | None:
        """Return the one image that a cell names, if there is one.

        Names recur across splits, so the sheet's own folder and split decide.
        """
        folder = sheet.rpartition("/")[0]
        found = self._candidates(cell)
        if split == "train":
            found = [each for each in found if self.folders[each].split != "test"]
        found = _preferring(found, lambda each: each.startswith(f"{folder}/"))
        found = _preferring(found, lambda each: self.folders[each].split == (split or "train"))
        found = _preferring(found, lambda each: each == f"{folder}/{cell}".lstrip("/"))
        if len(found) > 1:
            raise InputError(
                f"{cell} could be {found[0]} or {found[1]}. Give its folder and suffix too."
            )
        return found[0] if found else None


def _refuse_ids(column: str, records: Sequence[Record]) -> None:
    """Refuse a column that was only guessed to be the labels, if most of its values occur once."""
    counts = Counter(record[column] for record in records if record.get(column))
    if len(counts) > _FEW_CLASSES and median(counts.values()) == 1:
        raise InputError(
            f"The column {column} has {len(counts):,} values, most with one image, such as "
            f"{next(iter(counts))!r}. Name the column of classes as --label-column, "
            "even if it is this one."
        )


def _refuse_stray_cells(
    records: Sequence[Record], file_column: str, label_of: Callable[[Record], str]
) -> None:
    """Refuse a row with a second label in a column that has no name, or with too many cells."""
    labels = set(map(label_of, records)) - {""}
    unnamed = {name for record in records for name in record if name.startswith("#")}
    sparse = [name for name in unnamed if not all(record.get(name) for record in records)]
    for record in records:
        label = label_of(record)
        for name in sparse:
            if label and record.get(name) in labels and record[name] != label:
                raise _two_labels(record[file_column], [label, record[name]])
        if SURPLUS in record:
            raise InputError(
                f"The row of {record[file_column]} has more cells than the header. Give it one "
                "label, and put quotes around any cell that holds the separator."
            )
        if "\n" in label.strip():
            raise InputError(
                f"The label of {record[file_column]} runs over several lines. Give it one label, "
                "and close any open quote."
            )


def _two_labels(picture: str, labels: Iterable[str | None]) -> InputError:
    return InputError(
        f"{picture} is labelled {' and '.join(filter(None, labels))}, and an image can have one "
        "class. Keep one label for it, in one row, or name another column as --label-column."
    )


def _preferring(names: list[str], is_better: Callable[[str], bool]) -> list[str]:
    """Return the names that pass `is_better`, or all of them if none does."""
    return [*filter(is_better, names)] or names


def _split_of(text: str) -> Split | None:
    found = read_name(text)
    return found.split if found else None


def _split_column(
    columns: Iterable[str], records: Sequence[Record]
) -> tuple[str, dict[str, Split | None]]:
    """Return the column of splits, or "", and the split that each of its values means."""
    for column in columns:
        name = column_name(column)
        if name not in _SPLITS and not re.fullmatch(r"is_(train|val|test)\w*", name):
            continue
        values = {record.get(column, "") for record in records}
        if name in _SPLITS and values == {"0", "1", "2"}:  # as CelebA and WILDS number them
            return column, {"0": "train", "1": "validation", "2": "test"}
        if name in _SPLITS:
            return column, _named_splits(column, values)
        own = _split_of(name)
        otherwise: Split = "test" if own == "train" else "train"
        is_yes = {value: (read_label(value) or "").lower() in _YES for value in values}
        return column, {value: own if is_yes[value] else otherwise for value in values}
    return "", {}


def _named_splits(column: str, values: set[str]) -> dict[str, Split | None]:
    """Return the split that each value names.

    Refuse a value that names no split, since it may be the test set by another name.
    """
    splits = {value: _split_of(value) for value in values if value}
    unknown = sorted(value for value in splits if not splits[value] and not is_unlabelled(value))
    is_of_splits = any(splits.values()) or column_name(column) in ("split", "partition")
    if unknown and is_of_splits and len(splits) > 1:
        raise InputError(
            f"The column {column} holds {unknown[0]!r}, which names no split. "
            "Write train, validation or test there, or remove the column."
        )
    return splits


def _one_hot_label(record: Record, columns: Sequence[str]) -> str:
    """Return the names of the columns that hold a 1 in this row, joined by SEVERAL."""
    return SEVERAL.join(column for column in columns if read_label(record.get(column, "")) == "1")


def _are_one_hot(columns: Sequence[str], records: Iterable[Record]) -> bool:
    cells = (record.get(column, "") for record in records for column in columns)
    return all(read_label(cell) in ("0", "1") for cell in cells)
