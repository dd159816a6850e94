"""What a run keeps of its evaluations."""

import copy
from collections.abc import Mapping
from typing import Any

from ...core.policy import Policy
from .evaluation import Evaluation


class EvaluationRecord:
    """The latest evaluation of an agent, and the policy of the best."""

    def __init__(self) -> None:
        self.latest: tuple[int, float] | None = None
        """Its step and its mean return."""
        self.best: dict[str, Any] | None = None

    def add(self, evaluation: Evaluation, policy: Policy, steps: int) -> None:
        self.latest = steps, evaluation.mean
        if self.best is None or evaluation.mean >= self.best["return"]:  # a tie goes to the more trained
            weights = {name: values.cpu().clone() for name, values in policy.state_dict().items()}
            self.best = {"return": evaluation.mean, "steps": steps, "weights": weights}

    def has_reached(self, target: float, steps: int) -> bool:
        return self.latest is not None and self.latest[0] == steps and self.latest[1] >= target

    def best_policy(self, like: Policy) -> Policy | None:
        if self.best is None:
            return None
        best = copy.deepcopy(like)
        best.load_state_dict(self.best["weights"])
        best.reset()
        return best

    def summary(self) -> dict[str, Any]:
        return {f"best_{key}": self.best and self.best[key] for key in ("return", "steps")}

    def saved(self) -> dict[str, Any]:
        return {"best": self.best, "last_evaluation": self.latest}

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.best = copy.deepcopy(checkpoint["best"])
        # Version 1 kept it among the counters.
        self.latest = checkpoint.get("last_evaluation") or checkpoint["counters"].get("last_evaluation")


def evaluation_summary(evaluation: Evaluation | None, *, greedy: bool) -> dict[str, Any]:
    return {
        "eval_return": evaluation and evaluation.mean,
        "eval_return_std": evaluation and evaluation.std,
        "eval_success_rate": evaluation and evaluation.success_rate,
        "eval_episodes": len(evaluation.returns) if evaluation else 0,
        "eval_episodes_cut": evaluation.episodes_cut if evaluation else 0,
        "eval_actions": "greedy" if greedy else "sampled",
        **_on_train_env(evaluation),
    }


def evaluation_row(evaluation: Evaluation) -> dict[str, float]:
    success = {} if evaluation.success_rate is None else {"eval_success_rate": evaluation.success_rate}
    return {"eval_return": evaluation.mean, **success, **_on_train_env(evaluation)}


def _on_train_env(evaluation: Evaluation | None) -> dict[str, float]:
    if evaluation is None or (own := evaluation.on_train_env) is None:
        return {}
    success = {} if own.success_rate is None else {"train_env_success_rate": own.success_rate}
    return {"train_env_return": own.mean, **success}
