import pytest
import torch

from scoutrl.core.nn.recurrent import Memory

CPU = torch.device("cpu")


@pytest.fixture(params=["gru", "lstm"])
def memory(request):
    torch.manual_seed(0)
    return Memory(request.param, 3)


def test_a_sequence_equals_single_steps_that_are_cleared_by_hand(memory):
    inputs, first = torch.randn(4, 2, 3), torch.randn(2, memory.size)
    starts = torch.tensor([[False, True], [False, False], [True, False], [False, False]])
    outputs, states = memory(inputs.flatten(0, 1), first, starts)
    state = first.clone()
    for t in range(4):
        state[starts[t]] = 0
        output, state = memory(inputs[t], state.detach())
        torch.testing.assert_close((output, state), (outputs[2 * t : 2 * t + 2], states[2 * t : 2 * t + 2]))


def test_gradients_reach_back_to_the_start_of_the_episode_and_no_further(memory):
    inputs = torch.randn(5, 3, requires_grad=True)
    starts = torch.tensor([[True], [False], [True], [False], [False]])
    outputs, _ = memory(inputs, memory.initial_state(1, CPU), starts)
    outputs[-1].sum().backward()
    assert inputs.grad.any(1).tolist() == [False, False, True, True, True]


def test_no_memory_has_no_state_and_no_weights():
    memory, inputs = Memory("none", 3), torch.ones(2, 3)
    output, state = memory(inputs, memory.initial_state(2, CPU))
    assert output is inputs and state is None and not memory.state_dict()
