"""A run's folder, and the description in its run.json. Reading that needs no torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lutnas.errors import InputError
from lutnas.files import write_whole
from lutnas.nas.additive import Domain
from lutnas.nas.matchnas.settings import Settings
from lutnas.spaces import Architecture
from lutnas.spaces.definition import space_from_dict, space_to_dict

FORMAT = "lutnas-run"
VERSION = 1
DESCRIPTION = "run.json"
FROM_RUN = "the run "


@dataclass(frozen=True)
class Run:
    """`family` lists the only subnets that were trained, and is empty when all were."""

    folder: Path
    domain: Domain
    classes: list[str]
    settings: Settings
    data_fingerprint: str
    request: dict[str, Any]  # the options that were given
    family: list[Architecture]
    started_from: str | None

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def samples(self) -> Path:
        return self.folder / "images.safetensors"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def skipped(self) -> Path:
        return self.folder / "skipped.csv"

    @property
    def is_continued(self) -> bool:
        """It began from an earlier run, whose subnets depend on the order of the channels."""
        return (self.started_from or "").startswith(FROM_RUN)

    @property
    def landmarks(self) -> dict[str, Architecture]:
        """The paper's three sizes, or those of the family."""
        space, resolution = self.domain.space, self.domain.resolution
        if family := sorted(self.family, key=lambda arch: arch.macs(self.domain.classes)):
            archs = [family[0], family[len(family) // 2], family[-1]]
        else:
            sizes = (Architecture.smallest, Architecture.medium, Architecture.largest)
            archs = [size(space, resolution) for size in sizes]
        return dict(zip(("smallest", "medium", "largest"), archs, strict=True))

    def write(self) -> None:
        fields = {
            "format": FORMAT,
            "version": VERSION,
            "space": space_to_dict(self.domain.space),
            "resolution": self.domain.resolution,
            "classes": self.classes,
            "settings": asdict(self.settings),
            "data_fingerprint": self.data_fingerprint,
            "request": self.request,
            "family": list(map(str, self.family)),
            "started_from": self.started_from,
        }
        write_whole({self.folder / DESCRIPTION: f"{json.dumps(fields, indent=1)}\n".encode()})

    @classmethod
    def read(cls, folder: Path) -> "Run":
        path = folder / DESCRIPTION
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] == FORMAT and fields["version"] <= VERSION:
                space, known = space_from_dict(fields["space"]), Settings.__annotations__
                return cls(
                    folder,
                    Domain(space, fields["resolution"], len(fields["classes"])),
                    fields["classes"],
                    Settings(**{k: v for k, v in fields["settings"].items() if k in known}),
                    fields["data_fingerprint"],
                    fields["request"],
                    [Architecture.parse(text, space) for text in fields["family"]],
                    fields["started_from"],
                )
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. Give the --out folder of `lutnas train`."
            ) from None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None
        raise InputError(
            f"{path} has format {fields['format']} {fields.get('version')}, and this lutnas reads "
            f"up to {FORMAT} {VERSION}. Upgrade lutnas."
        )
