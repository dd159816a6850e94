"""Frozen models of pictures, through transformers: one that matches them to sentences, and an encoder."""

import functools
import importlib.util
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.device import resolve_device
from ...core.errors import missing_extra
from ...core.kernels.threads import torch_threads
from .model import Message, ModelError, Reply, first_line, model_name
from .pictures import checked_picture, name_of

logger = logging.getLogger("scoutrl")
_PICTURES_AT_ONCE = 8


class _Pretrained:
    """It is loaded at its first use. It needs safetensors weights, and no code of its own."""

    def __init__(self, model: str, device: str | torch.device, setting: str) -> None:
        self.model, self.device, self._setting = model_name(model, setting), resolve_device(device), setting
        if importlib.util.find_spec("transformers") is None:
            raise missing_extra(f"{setting}={model}", "local-llm")

    def _loaded(self, kind: str, **options: Any) -> Any:
        import transformers

        try:
            with torch.random.fork_rng(devices=[]):  # building a network may draw its first weights
                source = os.path.expanduser(self.model)
                return getattr(transformers, kind).from_pretrained(source, trust_remote_code=False, **options)
        except Exception as error:  # the hub, the files and the architecture each fail in their own way
            raise ModelError(f"Cannot load {self._setting}={self.model}: {first_line(error)}") from error

    @functools.cached_property
    def _network(self) -> Any:
        logger.info("Loading %s on %s.", self.model, self.device)
        return self._loaded("AutoModel", use_safetensors=True, dtype=torch.float32).to(self.device).eval()

    @functools.cached_property
    def _processor(self) -> Any:
        return self._loaded("AutoImageProcessor")

    def _pixels(self, pictures: Sequence[np.ndarray], **options: Any) -> Tensor:
        images = [checked_picture(each) for each in pictures]
        pixels: Tensor = self._processor(
            images, return_tensors="pt", input_data_format="channels_last", **options
        )["pixel_values"]
        return pixels.to(self.device)


class ImageTextModel(_Pretrained):
    """A model such as SigLIP or CLIP. It cannot write, only say how well a picture matches a sentence.

    Args:
        model: Its name on the Hugging Face Hub, or its folder.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """

    answers_by = "similarity"

    def __init__(self, model: str = "google/siglip-base-patch16-224", device: str = "auto") -> None:
        super().__init__(model, device, "llm.model")
        self._sentences: dict[str, Tensor] = {}
        self._latest: dict[str, Tensor] = {}

    def settings(self) -> dict[str, Any]:
        return {"name": "image_text", "model": self.model}

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        raise ModelError(
            f"llm=image_text only matches pictures to sentences. To write, use another llm than {self.model}."
        )

    @torch.inference_mode()
    def score(self, messages: Sequence[Message]) -> Reply:
        """The cosine between the last message's picture and its text."""
        sentence, (picture,) = messages[-1]["content"], messages[-1]["images"]
        with torch_threads(is_needed=True):
            if sentence not in self._sentences:
                self._sentences[sentence] = _pooled(self._network.get_text_features(self._words(sentence)))
            if (name := name_of(picture)) not in self._latest:
                self._latest = {name: _pooled(self._network.get_image_features(self._pixels([picture])))}
        return Reply("", score=torch.cosine_similarity(self._sentences[sentence], self._latest[name]).item())

    def _words(self, sentence: str) -> Tensor:
        """Padded as in training, which SigLIP depends on. This tokenizer needs no sentencepiece."""
        length = self._network.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "truncation": True, "max_length": length, "return_tensors": "pt"}
        words: Tensor = self._loaded("PreTrainedTokenizerFast")(sentence, **options)["input_ids"]
        return words.to(self.device)


class FrozenEncoder(_Pretrained):
    """A vision model's last hidden state."""

    def __init__(self, model: str, device: str | torch.device = "cpu") -> None:
        super().__init__(model, device, "reward.encoder")

    @torch.no_grad()
    def encode(self, pictures: Sequence[np.ndarray]) -> Tensor:
        """Shape (pictures, places, features), on the CPU. No edge of a picture is cut off."""
        network, crop = (
            getattr(self._network, "vision_model", self._network),
            getattr(self._processor, "crop_size", None),
        )
        whole = (
            {"size": {"height": crop["height"], "width": crop["width"]}, "do_center_crop": False}
            if crop
            else {}
        )
        with torch_threads(is_needed=True):
            states = [
                network(
                    self._pixels(pictures[start : start + _PICTURES_AT_ONCE], **whole)
                ).last_hidden_state.cpu()
                for start in range(0, len(pictures), _PICTURES_AT_ONCE)
            ]
        features = torch.cat(states)
        return features if features.ndim == 3 else features.flatten(2).mT


def _pooled(output: Any) -> Tensor:
    features: Tensor = getattr(output, "pooler_output", output)
    return features
