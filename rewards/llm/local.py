"""A model that runs in this process, through transformers."""

import importlib.util
import itertools
import logging
import operator
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from ...core.device import resolve_device
from ...core.errors import ConfigError, missing_extra
from ...core.memory import keep_freed_memory
from ...core.seeding import integer_seed
from ...core.settings import NonNegative, PositiveFraction, PositiveInt, checked
from .model import Message, ModelError, Reply, model_name, without_reasoning

logger = logging.getLogger("scoutrl")

Precision: TypeAlias = Literal["auto", "float32", "bfloat16", "float16"]

_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)
_DEF = re.compile(r"^[ \t]*def\s", re.MULTILINE)


class LocalModel:
    """An instruction-tuned model from the Hugging Face Hub or a folder. It is loaded at the first call.

    Args:
        model: Its name or folder. It needs a chat template and safetensors weights, and no code of its own.
        temperature: 0 always takes the likeliest token.
        max_tokens: The longest reply.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        dtype: `auto` is float32 on a CPU, and the model's own on a GPU.
        top_p: Sample among the likeliest tokens that together have this probability.
        quantize: Round the weights to 8 bits, which generates faster on a CPU and takes less memory.
        stop_after_code: End the reply at the close of the first fenced block that defines a function.
    """

    def __init__(
        self,
        model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        temperature: float = 0.7,
        max_tokens: int = 768,
        device: str = "auto",
        dtype: Precision = "auto",
        top_p: float = 0.95,
        quantize: bool = False,
        stop_after_code: bool = True,
    ) -> None:
        self.model = model_name(model)
        self.temperature: float = checked("llm.temperature", temperature, NonNegative)
        self.max_tokens: int = checked("llm.max_tokens", max_tokens, PositiveInt)
        self.dtype: Precision = checked("llm.dtype", dtype, Precision)
        self.top_p: float = checked("llm.top_p", top_p, PositiveFraction)
        self.quantize: bool = checked("llm.quantize", quantize, bool)
        self.stop_after_code: bool = checked("llm.stop_after_code", stop_after_code, bool)
        if self.quantize and (device not in ("auto", "cpu") or dtype not in ("auto", "float32")):
            raise ConfigError("llm.quantize runs on the CPU, in float32. Leave out llm.device and llm.dtype.")
        self.device = resolve_device("cpu" if self.quantize else device)
        if importlib.util.find_spec("transformers") is None:
            raise missing_extra("llm=local", "local-llm")
        self._network: Any = None
        self._cached: tuple[list[int], Any] = [], None

    def settings(self) -> dict[str, Any]:
        names = ("model", "temperature", "max_tokens", "dtype", "top_p", "quantize", "stop_after_code")
        return {"name": "local"} | {name: getattr(self, name) for name in names}

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        if self._network is None:
            self._load()
        prompt = self._encode(messages)
        context = getattr(self._network.config, "max_position_embeddings", None) or float("inf")
        if len(prompt) >= context:
            raise ModelError(f"The prompt has {len(prompt):,} tokens, and {self.model} reads {context:,}.")
        # Some templates end the prompt with the tag that opens a thought.
        opening = "<think>" if self._tokenizer.decode(prompt[-8:]).rstrip().endswith("<think>") else ""

        def text_of(tokens: Sequence[int]) -> str:
            text = self._tokenizer.decode(tokens, skip_special_tokens=True)
            return without_reasoning(opening + text)

        def is_finished(tokens: Sequence[int]) -> bool:
            has_code = self.stop_after_code and _has_closed_function(text_of(tokens))
            return has_code or tokens[-1] in self._end_tokens

        try:
            tokens = self._generate(prompt, min(self.max_tokens, context - len(prompt)), is_finished, seed)
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"{self.model} ran out of memory on {self.device}. Try llm.device=cpu."
            ) from error
        text = text_of([token for token in tokens if token not in self._end_tokens])
        return Reply(text, not is_finished(tokens), len(prompt), len(tokens))

    def _generate(
        self, prompt: list[int], limit: float, is_finished: Callable[[list[int]], bool], seed: int
    ) -> list[int]:
        sampling = {"do_sample": True, "temperature": self.temperature, "top_p": self.top_p, "top_k": 0}
        inputs = torch.tensor([prompt], device=self.device)
        # `generate` samples from torch's global random state, which belongs to the user.
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if inputs.is_cuda else []):
            (torch.cuda if inputs.is_cuda else torch.default_generator).manual_seed(integer_seed(seed))
            output = self._network.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                cache=self._take_cache(prompt),
                max_new_tokens=int(limit),
                logits_processor=[self._require_finite],
                stopping_criteria=[lambda tokens, _: is_finished(tokens[0, len(prompt) :].tolist())],
                return_dict_in_generate=True,
                **(sampling if self.temperature else {}),
            )
        tokens: list[int] = output.sequences[0].tolist()
        self._cached = tokens[:-1], output.cache
        return tokens[len(prompt) :]

    def _take_cache(self, prompt: list[int]) -> Any:
        """The last exchange's keys and values, cut back to what it shares with `prompt`; None if nothing."""
        # It is kept again only after a whole reply: an interruption leaves its layers at different lengths.
        (tokens, cache), self._cached = self._cached, ([], None)
        matches = map(operator.eq, tokens, prompt[:-1])
        shared = len(list(itertools.takewhile(bool, matches)))
        # Sliding windows and recurrent layers have dropped what cutting back would need.
        if not shared or not cache.is_croppable or any(cache.is_sliding):
            return cache if tokens and shared == len(tokens) else None
        cache.crop(shared - len(tokens))
        return cache

    def _require_finite(self, tokens: Tensor, logits: Tensor) -> Tensor:
        if not logits.max().isfinite():
            raise ModelError(f"{self.model} computed numbers that are not finite. Try llm.dtype=float32.")
        return logits

    def _load(self) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

        keep_freed_memory()
        logger.info("Loading %s on %s.", self.model, self.device)
        source, dtype = os.path.expanduser(self.model), self.dtype
        if self.quantize:
            dtype = "auto"  # as stored, so that a float32 copy of the whole model never exists
        elif dtype == "auto" and self.device.type == "cpu":
            dtype = "float32"  # most CPUs only emulate the 16-bit types
        try:
            with torch.random.fork_rng(devices=[]):  # building a network may draw its first weights
                self._tokenizer: Any = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
                network: Any = AutoModelForCausalLM.from_pretrained(
                    source, dtype=dtype, trust_remote_code=False, use_safetensors=True
                )
            network.to(self.device).eval()
        except Exception as error:  # the hub, the files and the architecture each fail in their own way
            raise ModelError(f"Cannot load llm.model={self.model}: {_first_line(error)}") from error
        if self.quantize:
            from .int8 import quantize_weights

            quantize_weights(network)
        ends = network.generation_config.eos_token_id
        self._end_tokens = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        network.generation_config = GenerationConfig()  # so that only our settings decide the sampling
        self._network = network

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        if not self._tokenizer.chat_template:
            raise ModelError(f"{self.model} has no chat template. Choose an instruction-tuned model.")
        try:
            text = self._tokenizer.apply_chat_template(
                list(messages), add_generation_prompt=True, tokenize=False
            )
        except Exception as error:  # a template may raise anything, for instance at a system message
            raise ModelError(f"{self.model} refuses these messages: {_first_line(error)}") from error
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def _has_closed_function(text: str) -> bool:
    return any(_DEF.search(block) for block in _FENCE.split(text)[1:-1:2])


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
