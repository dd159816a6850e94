"""What the training loop adds for a run with a dataset: scores, held-out losses and the hand-over."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...core.run_directory import RunDirectory
from ...core.settings import Whole, checked, plain
from ..evaluation import Evaluation
from ..runner import Callback, Runner, RunOptions

if TYPE_CHECKING:
    from ...core.progress import Progress
    from .agent import OfflineAgent
    from .with_dataset import WithDataset


class DatasetRunner(Runner):
    agent: "WithDataset"

    def _config(self, options: RunOptions) -> dict[str, Any]:
        return super()._config(options) | {"env": self.agent.env.name, "dataset": self.agent.dataset.name}

    def _write_metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        score = self._score(metrics.get("eval_return"))
        return super()._write_metrics(metrics if score is None else {**metrics, "normalized_score": score})

    def _summarise(self, evaluation: Evaluation | None) -> dict[str, Any]:
        dataset = self.agent.dataset
        return super()._summarise(evaluation) | {
            "env": self.agent.env.name or None,
            "dataset": dataset.name,
            "dataset_return": dataset.returns.double().mean().item() if dataset.has_rewards else None,
            "reference_returns": plain(self.agent.reference_returns),
            "normalized_score": self._score(evaluation.mean if evaluation else None),
        }

    def _score(self, mean_return: float | None) -> float | None:
        if mean_return is None or (references := self.agent.reference_returns) is None:
            return None
        low, high = references
        return 100 * (mean_return - low) / (high - low) if high != low else None


class OfflineRunner(DatasetRunner):
    """Its steps are the offline updates, followed by the environment steps of fine-tuning."""

    agent: "OfflineAgent"

    def __init__(
        self, agent: "OfflineAgent", directory: RunDirectory | None, default_budget: int, started: float
    ) -> None:
        stored = (directory and directory.resumable_config()) or {}
        self.offline_budget = default_budget
        self.online_budget: int = checked("online_steps", stored.get("online_steps", 0), Whole)
        self._eval_episodes = 0
        super().__init__(agent, directory, default_budget, started)

    def _train(self, options: RunOptions, callback: Callback | None, progress: "Progress") -> None:
        self._eval_episodes = options.eval_episodes
        phases = self.agent.phases
        phases.first_budget = phases.first_budget or self.offline_budget
        super()._train(options, callback, progress)

    def _config(self, options: RunOptions) -> dict[str, Any]:
        return super()._config(options) | {"steps": self.offline_budget, "online_steps": self.online_budget}

    def _as_compared(self, stored: dict[str, Any]) -> dict[str, Any]:
        """A run that had no environment can be given one."""
        if stored["env"] is not None:
            return stored
        wanted = self.agent.settings()
        return stored | {
            key: wanted[key] for key in wanted if key.startswith("env") or key in ("backend", "num_envs")
        }

    def _plan(self, options: RunOptions) -> str:
        online = f", then {self.online_budget:,} steps online" if self.online_budget else ""
        return f"{self.offline_budget:,} updates on {len(self.agent.dataset):,} transitions{online}"

    def _iterate(self) -> dict[str, float]:
        if self.agent.phases.handover is None and self.steps >= self.offline_budget:
            self._hand_over()
        return super()._iterate()

    def _hand_over(self) -> None:
        """A policy that evaluates well may still explore badly, so both ways of acting are measured."""
        agent, returns = self.agent, {}
        if self._eval_episodes:
            for way, greedy in (("greedy", True), ("sampled", False)):
                returns[f"handover_{way}_return"] = self._play(self._eval_episodes, greedy).mean
            self._write_metrics(returns)
        agent.go_online(returns)
        # The online functions have yet to be compiled or recorded.
        self._cold_iterations = 2 if agent.device.type == "cuda" else 1
        self._save()

    def _write_metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        held_out = self.agent.held_out_losses() if "updates" in metrics else {}
        return super()._write_metrics({**metrics, **held_out})

    def _summarise(self, evaluation: Evaluation | None) -> dict[str, Any]:
        phases = self.agent.phases
        offline = self.steps if phases.handover is None else phases.handover
        steps = {"offline_steps": offline, "online_steps": self.steps - offline}
        return super()._summarise(evaluation) | steps | phases.returns | self.agent.held_out_losses()

    def _has_episodes_under_way(self) -> bool:
        return self.agent.phases.handover is not None
