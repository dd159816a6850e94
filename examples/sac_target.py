"""SAC with another target: the mean of its critics less their disagreement, in place of the lower of two."""

from torch import Tensor

from scoutrl.algos import SAC
from scoutrl.algos.off_policy import Batch


class CautiousSAC(SAC):
    """For continuous actions."""

    caution = 0.5

    def target_q(self, batch: Batch) -> Tensor:
        next_action, log_prob = self.actor(batch.next_features).sample_with_log_prob(batch.generator)
        q: Tensor = self.target_critics(batch.next_features, next_action)  # shape (critics, batch)
        next_value: Tensor = q.mean(0) - self.caution * q.std(0) - self.temperature() * log_prob
        return batch.reward + batch.discount * next_value


if __name__ == "__main__":
    CautiousSAC("Pendulum-v1", SAC.Config(critics=5)).learn(10_000, eval_episodes=10)
