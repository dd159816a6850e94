"""A changed loss: PPO with a penalty on the KL divergence, in place of clipping."""

from scoutrl.algos import PPO


class PenalizedPPO(PPO):
    def loss(self, batch, distribution, values):
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        kl = (ratio - 1 - log_ratio).mean()
        policy_loss = -(ratio * batch.advantage).mean() + 3 * kl
        value_loss = (values - batch.value_target).square().mean()
        loss = policy_loss + self.config.value_weight * value_loss
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss}


def main(steps=100_000):
    return PenalizedPPO("CartPole-v1").learn(steps, eval_episodes=10)


if __name__ == "__main__":
    main()
