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
from ...core.kernels.threads import torch_threads
from ...core.memory import keep_freed_memory
from ...core.seeding import integer_seed
from ...core.settings import NonNegative, PositiveFraction, PositiveInt, checked
from .model import Message, ModelError, Reply, first_line, model_name, without_reasoning
from .pictures import enlarged, with_parts

logger = logging.getLogger("scoutrl")

Precision: TypeAlias = Literal["auto", "float32", "bfloat16", "float16"]

_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)
_DEF = re.compile(r"^[ \t]*def\s", re.MULTILINE)


class LocalModel:
    """An instruction-tuned model from the Hugging Face Hub or a folder. It is loaded at the first call.

    Args:
        model: Its name or folder. It needs a chat template and safetensors weights, and no code of its own.
            It may be a vision model.
        temperature: 0 always takes the likeliest token.
        max_tokens: The longest reply.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        dtype: `auto` is float32 on a CPU, and the model's own on a GPU.
        top_p: Sample among the likeliest tokens that together have this probability.
        quantize: Round the weights to 8 bits, which generates faster on a CPU and takes less memory.
        stop_after_code: End the reply at the close of the first fenced block that defines a function.
    """

    answers_by = "logits"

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

    def score(self, messages: Sequence[Message]) -> Reply:
        """For a question: the log-odds that the reply begins with yes rather than no."""
        prompt, pictures = self._encode(messages)
        firsts: list[Tensor] = []
        self._generate(prompt, pictures, 1, lambda tokens: True, None, firsts.append)
        yes, no = (
            firsts[0][0, self._first_tokens(word)].float().logsumexp(0).item() for word in ("Yes", "No")
        )
        return Reply("Yes" if yes > no else "No", False, len(prompt), 1, score=yes - no)

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        prompt, pictures = self._encode(messages)
        # Some templates end the prompt with the tag that opens a thought.
        opening = "<think>" if self._tokenizer.decode(prompt[-8:]).rstrip().endswith("<think>") else ""

        def text_of(tokens: Sequence[int]) -> str:
            text = self._tokenizer.decode(tokens, skip_special_tokens=True)
            return without_reasoning(opening + text)

        def is_finished(tokens: Sequence[int]) -> bool:
            has_code = self.stop_after_code and _has_closed_function(text_of(tokens))
            return has_code or tokens[-1] in self._end_tokens

        limit = min(self.max_tokens, self._context - len(prompt))
        tokens = self._generate(prompt, pictures, limit, is_finished, seed if self.temperature else None)
        text = text_of([token for token in tokens if token not in self._end_tokens])
        return Reply(text, not is_finished(tokens), len(prompt), len(tokens))

    def _generate(
        self,
        prompt: list[int],
        pictures: dict[str, Tensor],
        limit: float,
        is_finished: Callable[[list[int]], bool],
        seed: int | None,
        watch: Callable[[Tensor], None] = lambda logits: None,
    ) -> list[int]:
        """Without a seed, it takes the likeliest tokens. `watch` is shown the logits of each."""

        def checked_logits(tokens: Tensor, logits: Tensor) -> Tensor:
            if not logits.max().isfinite():
                raise ModelError(f"{self.model} computed numbers that are not finite. Try llm.dtype=float32.")
            watch(logits)
            return logits

        sampling = {"do_sample": True, "temperature": self.temperature, "top_p": self.top_p, "top_k": 0}
        inputs = torch.tensor([prompt], device=self.device)
        devices = range(torch.cuda.device_count()) if inputs.is_cuda else []
        # `generate` samples from torch's global random state, which belongs to the user.
        with torch.random.fork_rng(devices, enabled=seed is not None), torch_threads(is_needed=True):
            if seed is not None:
                (torch.cuda if inputs.is_cuda else torch.default_generator).manual_seed(integer_seed(seed))
            try:
                output = self._network.generate(
                    inputs,
                    attention_mask=torch.ones_like(inputs),
                    cache=self._take_cache([] if pictures else prompt),
                    max_new_tokens=int(limit),
                    logits_processor=[checked_logits],
                    stopping_criteria=[lambda tokens, _: is_finished(tokens[0, len(prompt) :].tolist())],
                    return_dict_in_generate=True,
                    **pictures,
                    **({} if seed is None else sampling),
                )
            except torch.OutOfMemoryError as error:
                raise ModelError(
                    f"{self.model} ran out of memory on {self.device}. Try llm.device=cpu."
                ) from error
        tokens: list[int] = output.sequences[0].tolist()
        if not pictures:  # all pictures have the same tokens
            self._cached = tokens[:-1], output.cache
        return tokens[len(prompt) :]

    def _first_tokens(self, word: str) -> list[int]:
        forms = (space + form for space in ("", " ") for form in (word, word.lower()))
        encoded = [self._tokenizer.encode(form, add_special_tokens=False) for form in forms]
        return list({tokens[0] for tokens in encoded if len(tokens) == min(map(len, encoded))})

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

    def _load(self) -> None:
        from transformers import (
            AutoConfig,
            AutoModelForCausalLM,
            AutoModelForImageTextToText,
            AutoTokenizer,
            GenerationConfig,
        )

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
                config = AutoConfig.from_pretrained(source, trust_remote_code=False)
                self._sees = hasattr(config, "vision_config")
                kind: Any = AutoModelForImageTextToText if self._sees else AutoModelForCausalLM
                self._processor = _processor(source, config) if self._sees else None
                network = kind.from_pretrained(
                    source, dtype=dtype, trust_remote_code=False, use_safetensors=True
                )
            network.to(self.device).eval()
        except Exception as error:  # the hub, the files and the architecture each fail in their own way
            raise ModelError(f"Cannot load llm.model={self.model}: {first_line(error)}") from error
        if self.quantize:
            from .int8 import quantize_weights

            quantize_weights(network)
        ends = network.generation_config.eos_token_id
        self._end_tokens = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        network.generation_config = GenerationConfig()  # so that only our settings decide the sampling
        self._context = getattr(config.get_text_config(), "max_position_embeddings", None) or float("inf")
        self._network = network

    def _encode(self, messages: Sequence[Message]) -> tuple[list[int], dict[str, Tensor]]:
        """The prompt's tokens, and what else the network needs for its pictures."""
        if self._network is None:
            self._load()
        images = [enlarged(each) for message in messages for each in message.get("images", ())]
        if images and not self._sees:
            raise ModelError(f"{self.model} cannot see pictures. Choose a vision model with llm.model.")
        formatter, turns = (
            self._processor or self._tokenizer,
            [with_parts(each, lambda _: {"type": "image"}) for each in messages],
        )
        if not formatter.chat_template:
            raise ModelError(f"{self.model} has no chat template. Choose an instruction-tuned model.")
        for turn in turns if self._sees else ():
            if isinstance(turn["content"], str):
                turn["content"] = [{"type": "text", "text": turn["content"]}]
        try:
            text = formatter.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # a template may raise anything, for instance at a system message
            raise ModelError(f"{self.model} refuses these messages: {first_line(error)}") from error
        if images:
            pictures = dict(
                formatter(text=text, images=images, add_special_tokens=False, return_tensors="pt").to(
                    self.device, self._network.dtype
                )
            )
            prompt = pictures.pop("input_ids")[0].tolist()
            pictures.pop("attention_mask", None)
        else:
            prompt, pictures = list(self._tokenizer.encode(text, add_special_tokens=False)), {}
        if len(prompt) >= self._context:
            raise ModelError(
                f"The prompt has {len(prompt):,} tokens, and {self.model} reads {self._context:,}."
            )
        return prompt, pictures


def _processor(source: str, config: Any) -> Any:
    from transformers import AutoProcessor, Idefics3Processor

    # SmolVLM's own needs torchvision for videos, and treats pictures as its predecessor's does.
    kind: Any = Idefics3Processor if config.model_type == "smolvlm" else AutoProcessor
    processor = kind.from_pretrained(source, trust_remote_code=False)
    if hasattr(processor.image_processor, "do_image_splitting"):  # a frame is too small to gain from tiles
        processor.image_processor.do_image_splitting = False
    return processor


def _has_closed_function(text: str) -> bool:
    return any(_DEF.search(block) for block in _FENCE.split(text)[1:-1:2])
