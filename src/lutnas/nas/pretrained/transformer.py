"""Whatever image model `transformers` loads without running code from its folder."""

import inspect
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lutnas.errors import InputError
from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.pretrained.hub import locate, quietly, read_config

_PATCHES_ACROSS = 12  # on a CPU: half the time of the usual 16
_SIGLIP = "siglip_vision_model"


class Transformer:
    def __init__(self, source: str, device: torch.device) -> None:
        self._device = device
        preparation = read_config(source, "preprocessor_config.json")
        self._mean, self._std = (
            torch.tensor(preparation.get(key) or usual, device=device).view(-1, 1, 1)
            for key, usual in [("image_mean", views.MEAN), ("image_std", views.STD)]
        )
        try:
            self._model = _load(source).to(device).eval()
            self._is_siglip = self._model.config.model_type == _SIGLIP
            self._side, self._options = self._side_and_options()
            self._is_bfloat16 = self._is_siglip and _has_bfloat16(device)
            if self._is_siglip and not self._is_bfloat16 and _has_int8(device):
                _round_to_int8(self._model)
            self.features(Images.of(np.zeros((1, 8, 8, 3), np.uint8)))
        except Exception as error:  # each family of models fails in its own way
            reason = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{source} cannot be a teacher ({reason}). Give an "
                "image backbone, such as facebook/dinov2-small, or a timm ResNet."
            ) from None

    @torch.no_grad()
    def features(self, images: Images) -> Tensor:
        """Return the model's summary of each image, beside the mean of its patches."""
        pixels = views.to_tensor(views.resized(images.pixels(), self._side), self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_bfloat16):
            output = self._model(pixel_values=(pixels - self._mean) / self._std, **self._options)
        hidden: Tensor = output.last_hidden_state.float()
        if hidden.ndim == 4:
            return hidden.mean((2, 3)).cpu()
        if self._is_siglip:  # which has no class token
            return torch.cat([output.pooler_output.float(), hidden.mean(1)], 1).cpu()
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1).cpu()

    def _side_and_options(self) -> tuple[int, dict[str, bool]]:
        config = self._model.config
        side = getattr(config, "image_size", 224)
        if self._is_siglip:  # which loses all its lead at a lower resolution
            return side, {}
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters:
            options["interpolate_pos_encoding"] = True
        patch = getattr(config, "patch_size", 0)
        if patch in (14, 16) and (options or config.model_type.startswith("dino")):
            side = min(side, patch * (_PATCHES_ACROSS if self._device.type == "cpu" else 16))
        return side, options


def _load(source: str) -> Any:
    """Load the model's part for images. SigLIP's far larger part for text is not read."""
    with quietly():
        from transformers import AutoConfig, AutoModel, logging

        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        folder = locate(source).parent
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type == "siglip":
            config = config.vision_config
        model = AutoModel.from_pretrained(
            folder, config=config, trust_remote_code=False, dtype=torch.float32
        )
    return getattr(model, "vision_model", model)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and "fbgemm" in torch.backends.quantized.supported_engines


def _round_to_int8(model: nn.Module) -> None:
    """Give the encoder's matrices dynamic int8. `fc2` reads outliers, and would spoil it."""
    from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

    rounded = {
        name: per_channel_dynamic_qconfig
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and name.startswith("encoder") and "fc2" not in name
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is deprecated for torchao, whose int8 needs a compiler
        quantize_dynamic(model, rounded, inplace=True)  # type: ignore[no-untyped-call]
