import pytest
import torch
from gpu_support import simulating
from replay_reference import Reference, Stream, score
from replay_support import make_replay

from scoutrl.core.graphs import Graphed

MODES = [{}, {"n_step": 3}, {"n_step": 2, "priority_exponent": 0.6}]
USES = [(False, None), (False, score), (True, None), (True, score)]


@pytest.mark.parametrize(("capture_add", "chosen_score"), simulating([(True, score)], USES))
@pytest.mark.parametrize("options", MODES)
def test_a_graph_sees_the_transitions_added_since_it_was_recorded(options, chosen_score, capture_add):
    stream, device = Stream(4, 0.1), torch.device("cuda")
    rollout = Stream(4, 0.1).rollout(2).map(lambda values: values.to(device))
    replay = make_replay(100, rollout, device, gamma=0.9, **options)
    reference = Reference(100, 4, 0.9, replay.n_step)

    def update():
        sample = replay.sample(32, score=chosen_score)
        replay.update_priorities(sample.index, sample.reward)
        return sample

    add = Graphed(lambda: replay.add(rollout), device, enabled=capture_add)
    graphed_update = Graphed(update, device, generators=[replay.generator])
    for _ in range(16):
        steps = stream.rollout(2)
        rollout.map(torch.Tensor.copy_, steps)
        add()
        reference.add(steps)
        assert len(replay) == len(reference.held())
        reference.check(graphed_update(), chosen_score)
