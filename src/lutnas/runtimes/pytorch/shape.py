"""PyTorch's files do not record their input's shape, so ours carry it as an extra file."""

import json
import zipfile
from pathlib import Path

EXTRA_FILE = "input.json"


def recorded_shape(path: Path) -> tuple[int, ...] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            [name] = [name for name in archive.namelist() if name.endswith(f"/extra/{EXTRA_FILE}")]
            with archive.open(name) as file:
                return tuple(int(side) for side in json.loads(file.read(1000)))
    except (zipfile.BadZipFile, OSError, ValueError, TypeError):
        return None
