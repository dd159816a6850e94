import importlib.util
import logging
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from scoutrl.algos import PPO, Policy, export_policy
from scoutrl.algos.export import files as export
from scoutrl.cli.main import main
from scoutrl.core import ConfigError, ScoutError
from scoutrl.core.actions import ActionSpec
from scoutrl.core.policy.spec import PolicySpec
from scoutrl.core.spaces import GridCodes, Words, observation_leaves
from scoutrl.core.words import encode_words

needs_onnx = pytest.mark.skipif(not importlib.util.find_spec("onnxscript"), reason="needs the onnx extra")
ONNX = pytest.param(".onnx", marks=needs_onnx)
VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (9, 8, 3), np.uint8)
EVERYTHING = spaces.Dict(
    camera=IMAGE,
    grid=GridCodes(3, 3),
    mission=Words(5),
    nested=spaces.Tuple((spaces.Discrete(3, start=5), spaces.Dict(bits=spaces.MultiBinary(2)))),
    counts=spaces.Box(0, 9, (2,), np.uint16),
    parts=spaces.MultiDiscrete([2, 3], dtype=np.int8),
    place=spaces.Discrete(100, start=-7),
    position=spaces.Box(-1, 1, (2, 2), np.float64),
)


class OwnEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())

    def forward(self, obs):
        return self.layers(obs["used"])


class BranchingEncoder(nn.Module):
    def forward(self, obs):
        return obs if obs.sum() > 0 else -obs


class TwoFacedEncoder(nn.Module):
    def forward(self, obs):
        return -obs if torch.compiler.is_compiling() else obs


def policy_for(observations, actions, own=None, **spec):
    torch.manual_seed(0)
    spec |= {"encoder": "custom"} if own else {}
    leaves, action = tuple(observation_leaves(observations)), ActionSpec.of(actions)
    policy = Policy(PolicySpec(leaves=leaves, action=action, hidden=(16,), activation="tanh", **spec), own)
    for weights in policy.head.parameters():  # or the actions would hardly vary
        weights.data.normal_(std=0.3)
    return policy


def runner(file):
    """The exported file, read back, as a function of named arrays."""
    if file.suffix == ".pt2":
        module = torch.export.load(file).module()
        return lambda inputs: {
            name: values.numpy()
            for name, values in module({name: torch.tensor(inputs[name]) for name in inputs}).items()
        }
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize("suffix", [ONNX, ".pt2"])
def test_every_kind_of_observation_with_memory_frames_and_masks(tmp_path, suffix):
    actions = spaces.MultiDiscrete([2, 4], start=[-1, 3])
    policy = policy_for(EVERYTHING, actions, memory="lstm", frame_stack=2, masked=True)
    run = runner(export_policy(policy, tmp_path / f"policy{suffix}"))
    state = {"memory": np.zeros((1, 32), np.float32), "frames.camera": np.zeros((1, 2, 9, 8, 3), np.uint8)}
    mask, seen = np.array([1, 1, 0, 1, 1, 1], bool), set()
    EVERYTHING.seed(0)
    for _ in range(20):
        obs = EVERYTHING.sample() | {"mission": "go to the door"}
        obs["grid"] %= 3
        named = {key: obs[key] for key in obs if key != "nested"} | {
            "mission": encode_words(obs["mission"], 5),
            "position": obs["position"].astype(np.float32 if suffix == ".onnx" else np.float64),
            "nested.0": obs["nested"][0],
            "nested.1.bits": obs["nested"][1]["bits"],
        }
        inputs = {f"observation.{key}": np.asarray(values)[None] for key, values in named.items()}
        outputs = run(inputs | state | {"action_mask": mask[None]})
        state = {name: outputs[f"next_{name}"] for name in state}
        np.testing.assert_array_equal(outputs["action"][0], policy.act(obs, action_mask=mask), strict=True)
        seen.add(tuple(outputs["action"][0]))
    assert len(seen) > 1


@needs_onnx
@pytest.mark.parametrize(
    ("observations", "actions", "spec"),
    [
        (VECTOR, spaces.Box(2, 5, (2, 1), np.float64), {"memory": "gru"}),
        (VECTOR, spaces.Box(np.float32([0, -np.inf]), np.float32([1, np.inf])), {"deterministic": False}),
        (VECTOR, spaces.Box(0, 9, (2,), np.int32), {"squashed": True, "deterministic": False}),
        (IMAGE, spaces.MultiBinary((2, 2)), {"image_encoder": "residual"}),
        (spaces.Discrete(4), spaces.Discrete(3, start=-1), {"encoder": "flat"}),
    ],
)
def test_actions_belong_to_the_space(tmp_path, observations, actions, spec):
    run = runner(export_policy(policy_for(observations, actions, **spec), tmp_path / "policy.onnx"))
    state = {"memory": np.zeros((9, 16), np.float32)} if "memory" in spec else {}
    found = run({"observation": gym.vector.utils.batch_space(observations, 9).sample()} | state)["action"]
    assert found.dtype == actions.dtype
    assert all(action in actions for action in found)


@pytest.mark.parametrize("suffix", [ONNX, ".pt2"])
def test_sampling_follows_the_policy_and_never_picks_a_masked_action(tmp_path, suffix):
    policy = policy_for(VECTOR, spaces.Discrete(4), masked=True, deterministic=False)
    run, rows = runner(export_policy(policy, tmp_path / f"policy{suffix}")), 20_000
    obs, mask = torch.ones(rows, 3), torch.tensor([False, True, True, True]).repeat(rows, 1)
    actions = run({"observation": obs.numpy(), "action_mask": mask.numpy()})["action"]
    expected = policy(obs, policy.initial_state(rows), mask)[0].log_probs[0, :, 0].exp().detach()
    assert actions.min() == 1
    np.testing.assert_allclose(np.bincount(actions) / rows, expected, atol=0.02)


def test_deterministic_overrides_the_policys_choice(tmp_path):
    policy = policy_for(VECTOR, spaces.Box(-np.inf, np.inf, (1,)))
    run = runner(export_policy(policy, tmp_path / "policy.pt2", deterministic=False))
    actions = run({"observation": np.ones((20_000, 3), np.float32)})["action"]
    spread = policy.head.log_std.exp().item()
    assert actions.mean() == pytest.approx(policy.act(np.ones(3))[0], abs=0.05 * spread)
    assert actions.std() == pytest.approx(spread, rel=0.05)


@needs_onnx
def test_an_observation_that_float32_would_blur_needs_float64(tmp_path):
    policy, file = policy_for(spaces.Box(0, np.inf, (1,), np.float64), VECTOR), tmp_path / "policy.onnx"
    times = 1.7e9 + torch.arange(20, dtype=torch.float64)[:, None]
    policy.preprocessor.update(times)
    with pytest.raises(ScoutError, match="try float64=true"):
        export_policy(policy, file)
    actions = runner(export_policy(policy, file, float64=True))({"observation": times.numpy()})["action"]
    np.testing.assert_allclose(actions, policy.predict(times.numpy())[0], atol=1e-5)


@needs_onnx
def test_an_own_encoder_may_ignore_a_part(tmp_path):
    policy = policy_for(spaces.Dict(used=VECTOR, unused=VECTOR), VECTOR, OwnEncoder())
    run, values = runner(export_policy(policy, tmp_path / "policy.onnx")), VECTOR.sample()
    action = run({"observation.used": values[None], "observation.unused": values[None]})["action"]
    np.testing.assert_allclose(action[0], policy.act({"used": values, "unused": values}), atol=1e-5)


@pytest.mark.parametrize(
    ("encoder", "message"), [(TwoFacedEncoder, "differs from policy.act"), (BranchingEncoder, "Your encoder")]
)
def test_a_failed_export_leaves_the_older_file(tmp_path, capfd, encoder, message):
    file = tmp_path / "policy.pt2"
    file.write_text("older")
    with pytest.raises(ScoutError, match=message):
        export_policy(policy_for(VECTOR, VECTOR, encoder()), file)
    assert file.read_text() == "older"
    assert capfd.readouterr() == ("", "")
    assert logging.root.manager.disable == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda outputs: {"action": (outputs["action"] + 1) % 3}, "its action is"),
        (lambda outputs: {"action": outputs["action"].astype(np.int32)}, "int32"),
        (lambda outputs: {"next_memory": outputs["next_memory"] * 0.9}, "next_memory is off"),
    ],
)
def test_the_check_notices_a_wrong_output(spoil, message):
    policy = policy_for(VECTOR, spaces.Discrete(3), memory="gru").requires_grad_(False)
    graph = export.PolicyGraph(policy, greedy=False)

    def run(inputs):
        outputs = graph({name: torch.tensor(values) for name, values in inputs.items()})
        outputs = {name: values.numpy() for name, values in outputs.items()}
        return outputs | spoil(outputs)

    with pytest.raises(ScoutError, match=message):
        export.check_export(graph, run)


def test_exporting_disturbs_neither_the_episode_nor_the_random_state(tmp_path):
    policy, twin = (policy_for(VECTOR, VECTOR, memory="gru") for _ in range(2))
    for each in (policy, twin):
        each.act(np.ones(3))
    before = torch.get_rng_state()
    export_policy(policy, tmp_path / "policy.pt2", deterministic=False)
    assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_array_equal(policy.act(np.ones(3)), twin.act(np.ones(3)))
    assert all(weights.requires_grad for weights in policy.parameters())


def test_mistakes_are_explained(tmp_path, monkeypatch):
    policy = policy_for(VECTOR, VECTOR)
    with pytest.raises(ConfigError, match=r"must end in \.onnx"):
        export_policy(policy, tmp_path / "policy.pt")
    clashing = spaces.Dict({"a.b": VECTOR, "a": spaces.Dict(b=VECTOR)})
    with pytest.raises(ConfigError, match=r"exported as observation\.a\.b"):
        export_policy(policy_for(clashing, VECTOR), tmp_path / "policy.pt2")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match=re.escape('pip install ".[onnx]"')):
        export_policy(policy, tmp_path / "policy.onnx")


@needs_onnx
def test_the_command_writes_files_that_the_manuals_snippets_run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    run = Path("runs/cartpole")
    PPO("CartPole-v1", PPO.Config(memory="gru"), num_envs=1, device="cpu").policy.save(run / "policy.pt")
    capfd.readouterr()
    main(["export", f"run={run}"])
    printed, noise = capfd.readouterr()
    assert re.search(r"Inputs:\s+observation +float32 \(batch, 4\)\s+memory .*\sOutputs:\s+action", printed)
    assert not noise
    main(["export", f"run={run}", "format=torch"])
    main(["export", f"run={run}", "format=torch", "out=new folder/"])
    assert Path("new folder/policy.pt2").exists()
    with pytest.raises(SystemExit, match=r"out must end in \.pt2"):
        main(["export", f"run={run}", "format=torch", "out=a (b).onnx"])

    root = Path(__file__).resolve().parents[2]
    for name in ("policy.onnx", "policy.pt2"):
        assert str(root).encode() not in (run / name).read_bytes()
    guide = (root / "docs/guides/deploying.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    snippets = [block for block in blocks if "scoutrl" not in block]
    checks = "assert numbers('Go to the door', 5).tolist() == " + str(
        encode_words("go to the door", 5).tolist()
    )
    code = "\n".join(["import sys; sys.modules['scoutrl'] = None", *snippets, checks])
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[0]) >= 8
