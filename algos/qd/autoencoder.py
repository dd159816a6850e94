"""Descriptors that are learned from images: an autoencoder's codes, and its errors as surprise."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ...core.errors import ConfigError, TrainingError
from ...core.nn.networks import seeded_initialization
from ...core.nn.optim import Adam
from ...core.seeding import branch
from ...core.settings import Positive, PositiveInt, Range, Widths
from .novelty import NoveltyArchive, Table, take
from .search import Array, SearchSettings

_BATCH = 128
_PATIENCE = 4  # epochs in a row without a better validation error


@dataclass(frozen=True, kw_only=True)
class FrameSettings(SearchSettings):
    frames: Annotated[int, Range(1, 100)] = 1
    """Images of each episode, spread evenly up to its end."""
    frame_size: Annotated[int, Range(8, 512)] = 64
    """Their height and width in pixels."""
    channels: Widths = (32, 64, 32, 16)
    """The autoencoder's convolutions, each of which halves the image; the decoder mirrors them."""
    code_size: PositiveInt = 10
    """The numbers that describe each image."""
    lr: Positive = 1e-3
    """The autoencoder's learning rate."""
    frame_megabytes: Positive = 512
    """The most memory that kept images may take. Beyond it, archives forget entries at random."""

    def checked_frames(self, frames: ArrayLike, count: int) -> Array:
        array = np.array(frames.numpy(force=True) if isinstance(frames, Tensor) else frames)
        shape = (count, self.frames, self.frame_size, self.frame_size, 3)
        shapes = [shape, (count, *shape[2:])] if self.frames == 1 else [shape]
        if array.dtype != np.uint8 or array.shape not in shapes:
            raise ConfigError(
                f"This search reads uint8 images of shape {shape}, got {array.dtype} {array.shape}."
            )
        return array.reshape(shape)

    def spare_room(self, in_use: int) -> int:
        """How many more solutions than `in_use` can keep their images."""
        each = self.frames * self.frame_size**2 * 3 / 2**20
        if (spare := int(self.frame_megabytes / each) - in_use) < in_use:
            raise ConfigError(
                f"algo.frame_megabytes must be at least {2 * in_use * each + 0.05:.1f} for this population."
            )
        return spare


class Autoencoder(nn.Module):
    """It models an image's difference from the mean one, or its first epochs would all go on the scenery."""

    background: Tensor
    spread: Tensor
    """The standard deviation of that difference; 0 until the first training, which sets both."""

    def __init__(self, config: FrameSettings, seed: int, device: torch.device) -> None:
        super().__init__()
        self.device = device
        if config.frame_size % 2 ** len(config.channels):
            raise ConfigError(
                f"algo.frame_size must be a multiple of {2 ** len(config.channels)}, since each of "
                f"algo.channels halves it; got {config.frame_size}."
            )
        widths, side = (3, *config.channels), config.frame_size >> len(config.channels)
        bottom = widths[-1] * side * side
        with seeded_initialization(branch(seed, "autoencoder")):
            down = [nn.Conv2d(*pair, 4, 2, 1) for pair in itertools.pairwise(widths)]
            up = [nn.ConvTranspose2d(*pair, 4, 2, 1) for pair in itertools.pairwise(widths[::-1])]
            self.encoder = nn.Sequential(
                *_with_selu(down), nn.Flatten(), nn.Linear(bottom, config.code_size), nn.SELU()
            )
            self.decoder = nn.Sequential(
                *_with_selu([nn.Linear(config.code_size, bottom)]),
                nn.Unflatten(1, (widths[-1], side, side)),
                *_with_selu(up[:-1]),
                up[-1],
            )
        self.register_buffer("background", torch.full((3, config.frame_size, config.frame_size), 0.5))
        self.register_buffer("spread", torch.zeros(()))
        nn.init.zeros_(up[-1].weight)
        self.to(device)
        self.optimizer = Adam(self.parameters(), config.lr)

    def forward(self, frames: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Codes, reconstructions and each one's mean squared error, for uint8 (count, height, width, 3)."""
        images = torch.from_numpy(frames).to(self.device).permute(0, 3, 1, 2) / 255
        codes = self.encoder((images - self.background) / torch.where(self.spread > 0, self.spread, 1))
        copies = self.background + self.decoder(codes)
        return codes, copies, (copies - images).square().mean((1, 2, 3))

    @torch.no_grad()
    def describe(self, table: Table) -> Table:
        """Fill in the `descriptors` and `surprise` of a table that has `frames`, and return it."""
        if not len(table.get("frames", ())):
            return table
        frames = table["frames"].reshape(-1, *table["frames"].shape[2:])
        results = [self(frames[start : start + _BATCH])[::2] for start in range(0, len(frames), _BATCH)]
        codes, errors = (
            torch.cat(parts).double().cpu().numpy().reshape(len(table["frames"]), -1)
            for parts in zip(*results, strict=True)
        )
        if not np.isfinite(errors).all():
            raise TrainingError("The autoencoder has diverged. Lower algo.lr.")
        for name, values in (("descriptors", codes), ("surprise", errors.sum(1))):
            table.setdefault(name, values)[:] = values
        return table

    def describe_archive(self, archive: NoveltyArchive) -> None:
        self.describe(archive.table)
        archive.reindex()

    @torch.no_grad()
    def reconstruct(self, frames: Array) -> Array:
        return self(frames)[1].clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).cpu().numpy()

    def fit(self, frames: Array, epochs: int, random: np.random.Generator, *, stop_early: bool) -> int:
        """Train on from the present weights, and return the epochs run. `stop_early` holds a fifth out."""
        frames = frames.reshape(-1, *frames.shape[-3:])
        if epochs and not self.spread:
            self._set_background(frames)
        held_out, training = np.split(random.permutation(len(frames)), [len(frames) // 5 * stop_early])
        best, failures = np.inf, 0
        for epoch in range(epochs):
            for rows in np.array_split(random.permutation(training), -(-len(training) // _BATCH)):
                self.optimizer.minimize(self(frames[rows])[2].mean())
            if len(held_out) and epoch:
                error = self.describe({"frames": frames[held_out, None]})["surprise"].mean()
                best, failures = (error, 0) if error <= best else (best, failures + 1)
                if failures == _PATIENCE:
                    return epoch + 1
        return epochs

    def _set_background(self, frames: Array) -> None:
        """A batch at a time: as floats, the images would take several times their memory."""
        mean = frames.mean(0)
        squares = sum(
            np.square(frames[start : start + _BATCH] - mean).sum() for start in range(0, len(frames), _BATCH)
        )
        self.background.copy_(torch.from_numpy(mean / 255).permute(2, 0, 1))
        self.spread.fill_(max(np.sqrt(squares / frames.size) / 255, 0.05))


def store_within(archive: NoveltyArchive, table: Table, capacity: int, random: np.random.Generator) -> bool:
    """Add to an archive of bounded size. True if a random tenth or more had to go to make room."""
    table = take(table, slice(capacity))
    count = len(table.get("fitness", ()))
    if is_full := len(archive) + count > capacity:
        archive.keep(np.sort(random.permutation(len(archive))[: max(0, capacity * 9 // 10 - count)]))
    archive.add(table, capacity)
    return is_full


def _with_selu(layers: Sequence[nn.Module]) -> list[nn.Module]:
    return [module for layer in layers for module in (layer, nn.SELU(inplace=True))]
