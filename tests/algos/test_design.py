import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from design_support import Scripted, Slider, program
from runs import assert_identical

from scoutrl.algos import PPO, SAC, DesignSettings, design_reward, load_policy
from scoutrl.core.errors import ConfigError, StorageError, TrainingError
from scoutrl.core.policy import Policy
from scoutrl.rewards import Program
from scoutrl.rewards.design.candidates import Ledger
from scoutrl.rewards.llm import ModelError, ReplayModel, Reply

LEFT, RIGHT = program("{'left': -s.speed}"), program("{'right': s.speed}")
QUICK = PPO.Config(rollout_steps=20, epochs=4, minibatch_size=80, lr=0.02, hidden=(8,), gamma=0.5)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def design(folder, model, *, options=None, **settings):
    settings = {"fitness": "-s.x", "fitness_reduce": "final", "rounds": 1, "episodes": 8} | settings
    options = {"config": QUICK, "steps": 640, "num_envs": 4, "video": False} | (options or {})
    return design_reward(
        Slider,
        "go left",
        model,
        DesignSettings(**settings),
        run_dir=folder,
        progress=False,
        device="cpu",
        **options,
    )


def candidates(folder):
    return Ledger.load(folder / "design.json").candidates


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_search_picks_by_true_fitness_and_spends_its_budget_on_the_best(tmp_path):
    loud, twin = program("{'loud': 1000 * s.speed}"), program("{'twin': -3 * s.speed}")
    model = Scripted(loud, program("s.sped"), LEFT, twin, program("s.x * s.x + s.x"))
    found = design(tmp_path, model, control="task")
    wrong, repaired, equivalent, _ = candidates(tmp_path)
    assert "'left'" in found.source == (tmp_path / "reward.py").read_text()
    assert found.fitness > 0.5
    assert load_policy(tmp_path).act([0.0])[0] < -0.5
    assert "speed" in model.asked[2][-1]["content"] and "sped" in repaired.errors[0]
    assert [trial.steps for trial in repaired.trials] == [0, 160, 320, 640]
    assert [trial.steps for trial in wrong.trials] == [0, 160, 320]  # it ties for second place at first
    assert equivalent.dropped == f"equivalent to {repaired.name}" and not equivalent.trials
    results = summary(tmp_path)
    assert (results["valid_at_once"], results["valid_after_repair"]) == (3, 4)
    assert wrong.name in results["flagged"] and repaired.name not in results["flagged"]
    assert results["control_fitness"] < -0.5


def test_the_next_round_sees_the_leader_and_its_terms(tmp_path):
    model = Scripted(RIGHT, LEFT)
    assert design(tmp_path, model, rounds=2, candidates=1).fitness > 0.5
    _, request, leader, reflection = (message["content"] for message in model.asked[1])
    assert "s.x: Position; right is positive (m)" in request and "go left" in request
    assert "'right'" in leader
    assert "- right: " in reflection and "rose without it" in reflection


def test_a_stopped_search_resumes_and_pays_for_nothing_twice(tmp_path):
    replies = [RIGHT, program("-s.x"), LEFT, program("abs(s.x)")]
    whole = design(tmp_path / "whole", Scripted(*replies), rounds=2, candidates=2)
    with pytest.raises(KeyboardInterrupt):
        design(tmp_path / "cut", Scripted(*replies[:3], KeyboardInterrupt()), rounds=2, candidates=2)
    trained = {file: file.stat().st_mtime_ns for file in tmp_path.glob("cut/candidates/*/checkpoint.pt")}
    resumed = design(tmp_path / "cut", Scripted(replies[3]), rounds=2, candidates=2)
    assert len(trained) == 2 and all(file.stat().st_mtime_ns == time for file, time in trained.items())
    assert candidates(tmp_path / "cut") == candidates(tmp_path / "whole")
    assert_identical(dict(resumed.policy.state_dict()), dict(whole.policy.state_dict()))
    replayed = design(tmp_path / "again", ReplayModel(tmp_path / "whole"), rounds=2, candidates=2)
    assert (replayed.source, replayed.fitness) == (whole.source, whole.fitness)
    with pytest.raises(ConfigError, match="fitness"):
        design(tmp_path / "cut", Scripted(), rounds=2, candidates=2, fitness="s.x")


@pytest.mark.parametrize("saves", [0, 1, 3])
def test_a_kill_between_a_checkpoint_and_its_policy_changes_no_fitness(saves, tmp_path, monkeypatch):
    save, done = Policy.save, []
    design(tmp_path / "whole", Scripted(LEFT), candidates=1)

    def save_or_die(policy, path):
        if len(done) == saves:
            raise SystemExit
        done.append(save(policy, path))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Policy, "save", save_or_die)
        design(tmp_path / "cut", Scripted(LEFT), candidates=1)
    design(tmp_path / "cut", Scripted(), candidates=1)
    assert candidates(tmp_path / "cut") == candidates(tmp_path / "whole")


def test_a_candidate_that_trains_in_stages_follows_the_schedule_of_one_whole_run(tmp_path):
    model, settings = (
        Scripted(program("-abs(s.pole_angle)")),
        DesignSettings(rounds=1, candidates=1, episodes=2),
    )
    options = {
        "config": QUICK,
        "steps": 640,
        "num_envs": 4,
        "device": "cpu",
        "video": False,
        "progress": False,
    }
    found = design_reward("CartPole-v1", "balance", model, settings, run_dir=tmp_path, **options)
    with PPO("CartPole-v1", QUICK, reward=Program(source=found.source), num_envs=4, device="cpu") as agent:
        agent.learn(640, progress=False)
    assert_identical(dict(found.policy.state_dict()), dict(agent.policy.state_dict()))


def test_the_results_are_written_before_any_video(tmp_path, monkeypatch, caplog):
    def record_video(*given, **named):
        written.extend(file.name for file in tmp_path.iterdir())
        raise TypeError("cannot draw")

    written = []
    monkeypatch.setattr("scoutrl.algos.design.record_video", record_video)
    design(tmp_path, Scripted(LEFT), candidates=1, options={"video": True, "steps": 80})
    assert {"reward.py", "policy.pt", "config.yaml", "summary.json", "report.html"} <= set(written)
    assert "no video: cannot draw" in caplog.text


def test_when_every_candidate_fails_it_says_why_and_keeps_the_transcript(tmp_path):
    cut_off = Reply("```python\ndef reward(s):\n    return 1", True)
    model = Scripted("I cannot.", cut_off, program("1 / (s.x - s.x)"))
    with pytest.raises(TrainingError, match=r"(?s)No candidate.*cut off.*finite.*transcript\.jsonl"):
        design(tmp_path, model, candidates=3, repairs=0)
    assert len((tmp_path / "transcript.jsonl").read_text().splitlines()) == 3
    assert "cut off" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "reward.py").exists()


def test_a_spent_budget_keeps_what_was_paid_for(tmp_path):
    model = Scripted(LEFT, RIGHT)
    assert design(tmp_path, model, token_budget=50).fitness > 0.5
    assert len(model.asked) == 1


def test_model_text_stays_text_in_the_report(tmp_path):
    attack = "</pre><script>alert(1)</script><img src=x onerror=alert(1)>"
    reply = f"{attack}\n```python\ndef reward(s):  # {attack}\n    return {{'<b>': -s.speed}}\n```"
    design(tmp_path, Scripted(attack, reply), candidates=1)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    page = page.replace('<img src="data:image/png;base64,', "", 1)  # the learning curves
    assert not any(markup in page for markup in ("<script", "<img", "<b>"))


def test_feedback_rewrites_the_reward_of_a_finished_run(tmp_path):
    with pytest.raises(ConfigError, match="finished run"):
        design(tmp_path, Scripted(), method="text2reward", options={"feedback": "other way"})
    assert design(tmp_path, Scripted(RIGHT), method="text2reward").fitness < 0
    model = Scripted(LEFT)
    for _ in range(2):
        assert design(tmp_path, model, method="text2reward", options={"feedback": "other way"}).fitness > 0.5
    [(*_, earlier, feedback)] = model.asked
    assert "'right'" in earlier["content"] and "other way" in feedback["content"]


def test_feedback_can_be_asked_for_after_each_round(tmp_path):
    answers = iter(["other way", ""])
    options = {"ask_feedback": lambda video: next(answers)}
    assert design(tmp_path, Scripted(RIGHT, LEFT), method="text2reward", options=options).fitness > 0.5


def test_examples_are_the_nearest_ones_and_never_the_task_itself(tmp_path):
    from scoutrl.rewards.design.prompting import nearest_examples

    assert "Hopper" in nearest_examples("do a front flip", {}, 1)
    assert "Crafter" in nearest_examples("gather some wood", {}, 1)
    assert "run backwards" not in nearest_examples("Run backwards", {}, 99)
    model = Scripted(LEFT)
    design(tmp_path, model, method="text2reward", examples=2)
    assert model.asked[0][1]["content"].count("An example program") == 2


def parts(dense):
    return f"```python\ndef dense(s, prev):\n    return {dense}\n\ndef sparse(s):\n    return 0\n```"


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (Reply(""), "empty"),
        (Reply("I could write VERDICT: ACCEPT, but", truncated=True), "cut off"),
        (Reply("", refused=True), "refused"),
        (Reply("I cannot accept this."), "neither ACCEPT nor REVISE"),
    ],
)
def test_a_critic_without_a_verdict_is_asked_again_and_approves_nothing(reply, fault, tmp_path):
    settings = {"method": "auto_mc", "repairs": 1, "options": {"steps": 80}}
    design(tmp_path / "a", Scripted(parts("s.x"), reply, "VERDICT: REVISE", parts("-s.speed")), **settings)
    assert "-s.speed" in candidates(tmp_path / "a")[0].source
    design(tmp_path / "b", Scripted(parts("s.x"), *[reply] * 3), **settings)
    [note] = candidates(tmp_path / "b")[0].notes
    assert "not approved" in note and fault in note


def test_a_designer_that_refuses_is_not_said_to_have_run_out_of_tokens(tmp_path):
    with pytest.raises(TrainingError, match="refused to answer") as caught:
        design(tmp_path, Scripted(Reply("", refused=True)), candidates=1, repairs=0)
    assert "token" not in str(caught.value).partition("Every exchange")[0]


def test_auto_mc_pays_signs_and_listens_to_its_critic_and_analyzer(tmp_path):
    model = Scripted(
        *(parts("s.x"), "Too slow.\nVERDICT: REVISE, then I would accept", parts("500 * s.speed")),
        *("It goes the wrong way.", parts("prev.x - s.x"), "VERDICT: ACCEPT"),
    )
    assert design(tmp_path, model, method="auto_mc", rounds=2, repairs=1).fitness > 0.5
    first, second = candidates(tmp_path)
    assert "Too slow" in model.asked[2][-1]["content"] and "500" in first.source
    assert "out of time after 10 steps" in model.asked[3][0]["content"]
    assert "wrong way" in model.asked[4][-1]["content"]
    assert 0.02 < second.trials[-1].terms["dense"][-1] <= 0.1001 >= max(first.trials[-1].terms["dense"])


def test_lare_merges_drafts_and_learns_from_the_return(tmp_path):
    drafts = [
        program(each, "factors") for each in ("{'a': s.x}", "{'b': -s.speed}", "{'a': s.x, 'b': -s.speed}")
    ]
    model = Scripted(*drafts)
    found = design(tmp_path, model, method="lare", candidates=2, fitness="", options={"steps": 3200})
    assert model.asked[2][-1]["content"].count("def factors(s, prev)") == 2
    assert found.fitness > 5


def test_sac_can_be_the_learner(tmp_path):
    config = SAC.Config(
        hidden=(16,), lr=0.02, warmup_steps=40, batch_size=32, updates_per_step=0.5, gamma=0.3
    )
    options = {"algo": SAC, "config": config, "steps": 320}
    assert design(tmp_path, Scripted(LEFT), candidates=1, options=options).fitness > 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"fitness": "s.y"}, "fitness=s.y"), ({"fields": ("sped",)}, "speed"), ({"control": "1 +"}, "control=")],
)
def test_mistakes_show_before_the_model_is_asked(settings, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        design(tmp_path, Scripted(), **settings)


def test_a_users_files_are_not_overwritten(tmp_path):
    (tmp_path / "reward.py").write_text("mine")
    with pytest.raises(StorageError, match=r"reward\.py"):
        design(tmp_path, Scripted(LEFT))
    assert (tmp_path / "reward.py").read_text() == "mine"


def test_a_model_that_fails_leaves_a_report_of_the_work_so_far(tmp_path):
    with pytest.raises(ModelError):
        design(tmp_path, Scripted(LEFT, ModelError("The server is gone.")), rounds=2, candidates=1)
    assert "round 1, candidate 1" in (tmp_path / "report.html").read_text()


def test_a_stored_search_goes_on(tmp_path):
    run = shutil.copytree(FIXTURES / "v1" / "design", tmp_path / "run")
    before = candidates(run)
    assert design(run, Scripted(LEFT), rounds=2, candidates=1).fitness > 0.5
    assert candidates(run)[:1] == before


def test_a_stored_candidate_whose_rewards_were_computed_wrongly_is_trained_again(tmp_path):
    run = shutil.copytree(FIXTURES / "v1" / "design", tmp_path / "run")
    ledger = Ledger.load(run / "design.json")
    ledger.candidates[0].source = "def reward(s, prev):\n    return {'left': -s.speed}\n"
    ledger.save(run / "design.json")
    assert design(run, Scripted(), candidates=1).fitness > 0.5
    assert (run / "candidates" / "round-1-candidate-1.old-1" / "checkpoint.pt").exists()


def test_so_is_one_whose_wrong_term_only_the_trained_policy_earns(tmp_path):
    run = shutil.copytree(FIXTURES / "v1" / "design", tmp_path / "run")
    ledger = Ledger.load(run / "design.json")
    stored = ledger.candidates[0]
    farthest = float(torch.load(run / "sample.pt")["steps"]["next_fields"]["x"].max())
    stored.source = stored.source.replace("}", f", 'far': s.x > {farthest}}}")
    ledger.save(run / "design.json")
    design(run, Scripted(), candidates=1)
    assert candidates(run)[0].trials[0] == stored.trials[0]
    assert (run / "candidates" / "round-1-candidate-1.old-1" / "checkpoint.pt").exists()


def test_feedback_names_terms_as_the_program_does_and_shows_a_change_beside_an_offset(tmp_path):
    model = Scripted(program("{'task': 1000 - s.speed, 'episode_length': 7}"), LEFT)
    design(tmp_path, model, rounds=2, candidates=1)
    lines = dict(re.findall(r"^- (.*?): (.*)", model.asked[1][-1]["content"], re.MULTILINE))
    assert len(set(lines["task"].split(", "))) > 2
    assert lines["episode_length"].startswith("7,")
    assert lines["episode_length (of the environment)"].startswith("10")


@pytest.mark.parametrize("rare", ["(s.x + 2) // 5", "int(s.x / 5)"])
def test_a_step_that_random_actions_never_reach_makes_another_program(rare, tmp_path):
    model = Scripted(program("-s.speed + 0 * s.x"), program(f"-s.speed + {rare}"))
    design(tmp_path, model, candidates=2, options={"steps": 80})
    assert not candidates(tmp_path)[1].dropped


def test_a_stored_search_keeps_its_settings_when_the_defaults_differ(tmp_path):
    run = shutil.copytree(FIXTURES / "v1" / "design", tmp_path / "run")
    defaults = {"config": None, "steps": None, "num_envs": None}
    design(run, Scripted(LEFT), rounds=2, candidates=1, options=defaults)
    assert candidates(run)[1].trials[-1].steps == 640


def test_another_model_may_continue_a_search_but_not_claim_a_finished_one(tmp_path):
    design(tmp_path, Scripted(RIGHT), candidates=1, options=(short := {"steps": 80}))
    (other := Scripted(LEFT)).settings = lambda: {"name": "scripted", "model": "other"}
    (third := Scripted()).settings = lambda: {"name": "scripted", "model": "third"}
    design(tmp_path, other, candidates=1, rounds=2, options=short)
    with pytest.raises(ConfigError, match=r"another model: llm\.model was other, not third"):
        design(tmp_path, third, candidates=1, rounds=2, options=short)


def test_a_run_that_failed_at_its_first_request_can_start_again(tmp_path):
    with pytest.raises(ModelError):
        design(tmp_path, Scripted(ModelError("Wrong key.")))
    assert design(tmp_path, Scripted(LEFT), candidates=1).fitness > 0.5


def test_a_branch_that_random_actions_never_take_and_a_scale_beside_the_task_both_count(tmp_path):
    staged = program("-s.speed + (9 if s.speed < -2 else 0)")
    for name, second, weight in (("staged", staged, 0), ("scaled", program("-9 * s.speed"), 0.5)):
        first = program("-0.1 * s.speed")
        design(
            tmp_path / name,
            Scripted(first, second),
            candidates=2,
            options={"task_weight": weight, "steps": 80},
        )
        assert not candidates(tmp_path / name)[1].dropped


def test_when_the_leader_fails_the_next_is_trained_in_full(tmp_path):
    fragile = program("-s.speed + 0 * math.log(s.x + 0.8)")
    design(tmp_path, Scripted(fragile, RIGHT), candidates=2)
    assert "failed" in candidates(tmp_path)[0].dropped
    assert summary(tmp_path)["steps"] == 640


def test_feedback_that_led_to_no_program_can_be_given_again(tmp_path, caplog):
    settings = {"method": "text2reward", "repairs": 0}
    design(tmp_path, Scripted(RIGHT), **settings)
    design(tmp_path, Scripted("No."), **settings, options={"feedback": "other way"})
    assert "had no effect" in caplog.text
    assert design(tmp_path, Scripted(LEFT), **settings, options={"feedback": "other way"}).fitness > 0.5
