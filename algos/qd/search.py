"""What every search shares: its settings, and the checks around `ask` and `tell`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...core.errors import ConfigError, TrainingError
from ...core.run.state import Stateful
from ...core.seeding import branch
from ...core.settings import NonNegative, PositiveInt, Range, Settings, Whole, Widths, checked

Array: TypeAlias = np.ndarray
Ranges: TypeAlias = tuple[tuple[float, ...], ...]
_REPEAT_STD = 0.05  # where there are too few initial solutions, the rest are mutations of them
BatchSize: TypeAlias = Annotated[int, Range(1, 1_000_000)]


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    """The settings of every search. Those from `hidden` on describe a task, for `PolicySearch`."""

    initial_std: NonNegative = 1.0
    """The standard deviation of the first solutions, around zero."""
    gene_limit: NonNegative = 5.0
    """Every gene is clipped to plus or minus this; 0 leaves them free."""
    fitness_floor: float = 0.0
    """The lowest fitness of interest. The QD score adds up what each cell has above it."""
    hidden: Widths = (5, 5)
    """The hidden layers of each policy."""
    unit_biases: bool = False
    """A bias for each unit of a policy, instead of one for each layer."""
    obs_ranges: Ranges | None = None
    """The values of each observed number that are seen as -1 and 1. By default, random play finds them."""
    episodes: PositiveInt = 1
    """Episodes for each policy, whose returns and descriptors are averaged."""
    fields: tuple[str, ...] = ()
    """The environment's named fields that describe a behaviour."""
    ranges: Ranges | None = None
    """The lowest and highest value of each of their numbers, like [[-1,1],[0,5]]; one pair serves for all."""
    descriptor: Literal["final", "mean", "samples", "signature"] = "final"
    """The fields' last value, their mean, samples spread over the episode, or the signature of their path."""
    samples: Annotated[int, Range(1, 1000)] = 5
    """How many samples `descriptor=samples` takes."""
    signature_order: Annotated[int, Range(1, 6)] = 2
    """The highest level of `descriptor=signature`."""
    signature_time: bool = False
    """Whether time is a further channel of the signature, so that speed matters."""
    map_cells: PositiveInt = 50
    """Cells along each axis of the map of coverage and the QD score. By default, fewer beyond three axes."""
    rescore_episodes: Whole = 0
    """At each evaluation, play every policy of the map this many times on new seeds, and map them again."""

    execution_only: ClassVar[tuple[str, ...]] = ("rescore_episodes",)
    when_absent: ClassVar[Mapping[str, Any]] = {"obs_ranges": ((-1.0, 1.0),)}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("ranges", "obs_ranges"):
            if getattr(self, name) is not None:
                self.__dict__[name] = checked_ranges(f"algo.{name}", getattr(self, name))


def checked_ranges(name: str, ranges: Any) -> Ranges:
    try:
        pairs = np.array(ranges, float, ndmin=2)
    except (TypeError, ValueError):
        pairs = np.empty((0, 0))
    are_pairs = pairs.ndim == 2 and pairs.shape[1] == 2
    if not (are_pairs and np.isfinite(pairs).all() and (np.diff(pairs) > 0).all()):
        raise ConfigError(
            f"{name} must be pairs of a lower and a higher number, like [[-1,1],[0,5]]; got {ranges!r}."
        )
    return tuple(map(tuple, pairs.tolist()))


class Search(Stateful, ABC):
    """An optimiser of vectors that looks for many different good ones. Fitness is maximised.

    Args:
        solution_size: The length of a solution.
        ranges: The lowest and highest value of each descriptor, for the searches that keep a grid.
        device: Where a search that learns its descriptors trains its autoencoder.
        initial_solutions: Rows to begin with in place of random ones. If only a few are needed, the first.
        network: What a solution stands for, where it is the genome of a policy.
    """

    name: ClassVar[str]
    learns_from_steps: ClassVar[bool] = False
    """Whether `learn_from` must be called before each `tell`."""
    Config: ClassVar[type[SearchSettings]]
    config: Any

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())  # so that it never resumes its parent's runs

    def __init__(
        self,
        solution_size: int,
        config: SearchSettings | None = None,
        *,
        ranges: ArrayLike | None = None,
        seed: int = 0,
        device: str | torch.device = "cpu",
        initial_solutions: ArrayLike | None = None,
        network: Any = None,
    ) -> None:
        self.config = self.checked_config(config)
        self.solution_size: int = checked("solution_size", solution_size, PositiveInt)
        ranges = self.config.ranges if ranges is None else ranges
        self._ranges = None if ranges is None else np.array(checked_ranges("ranges", ranges))
        self._seed, self._device = checked("seed", seed, Whole), torch.device(device)
        self._limit: float = self.config.gene_limit or math.inf
        self._initial = np.empty((0, self.solution_size))
        if initial_solutions is not None:
            self._initial = finite("initial_solutions", initial_solutions, (None, self.solution_size))
        self._network, self._noise = network, torch.Generator()
        self.random = np.random.default_rng(branch(self._seed, "search"))
        self.evaluations = 0
        self.asked: Array | None = None
        self.descriptor_size: int | None = None
        self.build()

    @classmethod
    def checked_config(cls, config: Settings | None) -> SearchSettings:
        if config is not None and type(config) is not cls.Config:
            raise ConfigError(f"config must be a {cls.__name__}.Config, got {type(config).__name__}.")
        return cls.Config() if config is None else config

    @abstractmethod
    def build(self) -> None:
        """Create the archives and the rest from `config`."""

    @abstractmethod
    def propose(self) -> Array:
        """The next solutions to evaluate, within the gene limit."""

    @abstractmethod
    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        """Learn from results that have been checked."""

    @property
    def is_exploring(self) -> bool:
        """False while the solutions that it asks for only refine a reward."""
        return True

    def learn_from(self, steps: Any, descriptors: Array, horizon: int) -> None:
        """See the `PlayedSteps` of the solutions that it asked for, their descriptors, and the time limit."""

    def metrics(self) -> dict[str, float]:
        return {}

    def ask(self) -> Array:
        """Solutions of shape (count, solution_size), read-only. They stay the same until `tell` succeeds."""
        if self.asked is None:
            self.asked = self.propose()
        solutions = self.asked.view()
        solutions.flags.writeable = False
        return solutions

    def tell(self, fitness: ArrayLike, descriptors: ArrayLike) -> None:
        """Report shapes (count,) and (count, size) for the last `ask`. A refusal changes nothing."""
        if self.asked is None:
            raise TrainingError("tell() needs an ask() before it, and takes each batch's results only once.")
        count = len(self.asked)
        fitness = finite("fitness", fitness, (count,))
        descriptors = self.checked_descriptors(descriptors, count)
        solutions, self.asked = self.asked, None
        self.descriptor_size = descriptors.shape[1]
        self.evaluations += count
        self.update(solutions, fitness, descriptors)

    def checked_descriptors(self, descriptors: ArrayLike, count: int) -> Array:
        return finite("descriptors", descriptors, (count, self.descriptor_size))

    def normal(self, *shape: int) -> Array:
        """Unit Gaussian noise in float32, which torch draws three times as fast as NumPy."""
        self._noise.manual_seed(int(self.random.integers(2**63)))
        return torch.randn(shape, generator=self._noise).numpy()

    def mutated(self, solutions: Array, std: float | Array) -> Array:
        return self.clipped(solutions + std * self.normal(*solutions.shape))

    def first_solutions(self, count: int) -> Array:
        if given := len(self._initial):
            solutions = np.resize(self._initial, (count, self.solution_size))
            solutions[given:] = self.mutated(solutions[given:], _REPEAT_STD)
            return self.clipped(solutions)
        return self.mutated(np.zeros((count, self.solution_size)), self.config.initial_std)

    def clipped(self, solutions: Array) -> Array:
        """In place."""
        return (
            solutions.clip(-self._limit, self._limit, out=solutions) if self.config.gene_limit else solutions
        )


def finite(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> Array:
    """A float64 copy, if it has this shape, where None is any size, and holds neither NaN nor infinity."""
    try:
        array = np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} must be an array of numbers: {error}") from error
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if not array.size or not fits:
        wanted = str(shape).replace("None", "size")
        raise ConfigError(f"{name} must have shape {wanted}, got {array.shape}.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise TrainingError(f"{name} must be finite, but row {place[0]} has {array[tuple(place)]}.")
    return array
