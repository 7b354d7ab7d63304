"""What a fleet's search may set. The paper gives no value for any of these."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from lutnas._util.toml_schema import Strict

Ablation = Literal[
    "none", "no-dataset-features", "no-device-features", "no-customisation", "single-device"
]
ABLATIONS = get_args(Ablation)
Text = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]+\Z", description="text, in single quotes")]
_Steps = Annotated[int, Meta(ge=1, le=10**7, description="a whole number from 1 to 10000000")]
_Count = Annotated[int, Meta(ge=0, le=10**7, description="a whole number from 0 to 10000000")]
_Weight = Annotated[float, Meta(ge=0, le=1000, description="a number from 0 to 1000")]


class Settings(Strict, kw_only=True):
    steps: _Steps = 300
    finetune_steps: _Count = 300
    batch: Annotated[int, Meta(ge=2, le=4096, description="a whole number from 2 to 4096")] = 64
    sync_every: _Steps = 1
    supernet: Annotated[Literal["sampled", "mixed"], Meta(description="sampled or mixed")] = (
        "sampled"
    )
    ablation: Annotated[Ablation, Meta(description=" or ".join(ABLATIONS))] = "none"
    extractor: Text = "timm/resnet18.a1_in1k"
    learning_rate: Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")] = 3e-3
    consistency_weight: _Weight = 0.01  # lambda 1
    diversity_weight: _Weight = 0.005  # lambda 2
    latency_weight: _Weight = 1.0  # lambda 3
    flip: bool = True
    seed: _Count = 0

    @property
    def sees_data(self) -> bool:
        return self.ablation not in ("no-dataset-features", "no-customisation")

    @property
    def sees_device(self) -> bool:
        return self.ablation not in ("no-device-features", "no-customisation")


ON_PHOTOS = {
    "steps": 200,
    "finetune_steps": 50,
    "batch": 24,
    "sync_every": 25,
    "learning_rate": 8e-4,
}
