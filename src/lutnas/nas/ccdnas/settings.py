"""What a fleet's search may set. The paper gives no value for any of these."""

from dataclasses import dataclass

from lutnas.errors import InputError
from lutnas.units import check_choice, check_range

ABLATIONS = [
    "none",
    "no-dataset-features",
    "no-device-features",
    "no-customisation",
    "single-device",
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    steps: int = 300
    finetune_steps: int = 300
    batch: int = 64
    sync_every: int = 1
    supernet: str = "sampled"
    ablation: str = "none"
    extractor: str = "timm/resnet18.a1_in1k"
    learning_rate: float = 3e-3
    consistency_weight: float = 0.01  # lambda 1
    diversity_weight: float = 0.005  # lambda 2
    latency_weight: float = 1.0  # lambda 3
    flip: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name, lowest in [("steps", 1), ("finetune_steps", 0), ("sync_every", 1), ("seed", 0)]:
            check_range(name, getattr(self, name), lowest, 10**7)
        check_range("batch", self.batch, 2, 4096)
        check_choice("supernet", self.supernet, ["sampled", "mixed"])
        check_choice("ablation", self.ablation, ABLATIONS)
        for name in ("learning_rate", "consistency_weight", "diversity_weight", "latency_weight"):
            most = 1 if name == "learning_rate" else 1000
            if type(value := getattr(self, name)) not in (int, float) or not 0 <= value <= most:
                raise InputError(f"{name} is {value!r}. Give a number from 0 to {most}.")
        if not isinstance(self.flip, bool):
            raise InputError(f"flip is {self.flip!r}. Write true or false.")
