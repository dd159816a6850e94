"""pyribs chooses the policies, and Scout RL plays them. It needs `pip install ribs`.

python examples/with_pyribs.py
"""

import numpy as np
from ribs.archives import GridArchive
from ribs.emitters import GaussianEmitter
from ribs.schedulers import Scheduler

from scoutrl.algos import evaluate
from scoutrl.algos.qd import Descriptor, Population


def main(generations: int = 100) -> GridArchive:
    last_position = Descriptor(lambda episodes: episodes.fields["position"][:, -1], ["position"], samples=1)
    with Population("Curling-v0", hidden=(5, 5, 5)) as population:
        size = population.genome_size
        archive = GridArchive(solution_dim=size, dims=(50, 50), ranges=[(-1.35, 1.35)] * 2, seed=0)
        emitter = GaussianEmitter(archive, sigma=0.5, x0=np.zeros(size), batch_size=200, seed=0)
        scheduler = Scheduler(archive, [emitter])
        for generation in range(generations):
            outcome = population.evaluate(scheduler.ask(), last_position, seed=generation)
            scheduler.tell(outcome.returns, outcome.descriptors[0])
        policy = population.policy(archive.best_elite["solution"])
    print(f"Coverage {archive.stats.coverage:.2f}. The best policy:", evaluate(policy, "Curling-v0", 1))
    return archive


if __name__ == "__main__":
    main()
