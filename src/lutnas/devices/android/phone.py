"""One attached phone: what it is, and what it says of its heat and battery."""

from dataclasses import dataclass
from typing import Any

from lutnas.conditions import Hardware
from lutnas.devices.android import reports
from lutnas.devices.android.names import short_name
from lutnas.devices.base import Finding, Health
from lutnas.devices.remote import linux
from lutnas.devices.remote.link import Link
from lutnas.devices.remote.machine import LOW_BATTERY_PERCENT, RemoteMachine

MEMORY_BYTES = 800 * 2**20  # of loaded models, which also bounds the storage that they take


@dataclass
class Phone(RemoteMachine):
    model: str
    soc: str
    release: str
    how_to_cool = "Take off its case, turn off its screen"

    @classmethod
    def describe(cls, link: Link) -> "Phone":
        """Ask the phone behind a link for its model, cores and memory."""
        listed, cpuinfo, clocks, meminfo, boot = link.ask("getprop", *linux.QUESTIONS)
        properties = reports.properties(listed)

        def first(*keys: str) -> str:
            value = next(filter(None, map(properties.get, keys)), "unknown")
            return linux.label(value)

        return cls(
            link=link,
            unit=f"{properties.get('ro.serialno') or link.serial} {boot.strip()}",
            model=first("ro.product.model", "ro.product.vendor.model"),
            soc=first("ro.soc.model", "ro.hardware.chipname", "ro.board.platform"),
            release=first("ro.build.version.release"),
            abi=first("ro.product.cpu.abi"),
            clusters=linux.clusters(cpuinfo, clocks),
            memory_bytes=linux.room_for_models(meminfo, MEMORY_BYTES),
        )

    @property
    def name(self) -> str:
        return short_name(self.model)

    @property
    def hardware(self) -> Hardware:
        # The release is left out, so that `validate` can tell whether an update changed anything.
        return Hardware("android", f"{self.model} ({self.soc})", f"Android {self.abi}")

    @property
    def system(self) -> str:
        return f"Android {self.release}"

    @property
    def details(self) -> dict[str, Any]:
        return super().details | {"serial": self.link.serial, "soc": self.soc}

    @property
    def scratch_prefix(self) -> str:
        return "/data/local/tmp/lutnas-"

    def health(self) -> Health:
        return reports.health(*self.link.ask("dumpsys thermalservice", "dumpsys battery"))

    def examine(self) -> list[Finding]:
        saver = Finding("battery saver", "off")
        if self.run("settings get global low_power").output.strip() == "1":
            saver = saver._replace(
                detail="on, which holds the clocks down", fix="Turn it off in Settings, Battery."
            )
        percent = self.health().battery_percent
        is_low = percent is not None and percent <= LOW_BATTERY_PERCENT
        charge = "it tells no charge" if percent is None else f"{percent}%"
        fix = "Charge it first." if is_low else ""
        battery = Finding("battery", charge, fix, is_fatal=False)
        return [*super().examine(), saver, battery]
