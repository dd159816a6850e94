import pytest
import torch

from scoutrl.rewards.programs import ProgramError, compile_reward, extract_program

CODE = "def reward(s):\n    return -s.speed\n"
BLOCK = f"```python\n{CODE}```"
WRONG = "```python\ndef reward(s):\n    return s.speed\n```"
FULL = '''import numpy as np
from typing import Dict
from types import SimpleNamespace

# In metres a second.
SCALE: float = 0.5
WEIGHTS = {}
WEIGHTS["back"] = 2


def backwards(speed: float, scale: float = SCALE) -> float:
    """Positive when moving backwards."""
    return -speed * scale


def reward(s: "State", action: np.ndarray) -> Dict[str, float]:
    """The reward.

Args: s, the state.
    """
    print(f"{s.speed:.2f}")
    return {"back": WEIGHTS["back"] * backwards(s.speed)}


class State:
    speed = 1


def main():
    while True:
        print(reward(State(), None))


s = SimpleNamespace(speed=np.random.rand())
total = reward(s, None)
print(total)
if __name__ == "__main__":
    main()
'''

REPLIES = {
    "bare": CODE,
    "prose": f"Sure! Here's the function:\n\n{BLOCK}\n\nIt pays for `-s.speed`, so it's negative.",
    "fence after prose": f"Here it is: {BLOCK} Good luck.",
    "no language": f"```\n{CODE}```",
    "tildes": f"~~~py\n{CODE}~~~",
    "fence on the last line of code": f"```python\n{CODE.strip()}```",
    "one line": "```python def reward(s): return -s.speed```",
    "fence in a list": "1. The code:\n" + "".join(f"   {line}\n" for line in BLOCK.split("\n")),
    "fences named in prose": f"I put it between ``` marks, as asked.\n{BLOCK}",
    "no fence": f"Here's the code:\n\nimport numpy as np\n{CODE}\nNote: it's simple.\nThat is all (really).",
    "indented, no fence": "The code:\n\n    def reward(s):\n        return -s.speed\n\nThat's it.",
    "second thoughts": f"{WRONG}\nWait, the sign is wrong.\n{BLOCK}",
    "signature again": f"{BLOCK}\nThe form is:\n```python\ndef reward(s):\n    ...\n```",
    "other blocks": f"```sh\npip install numpy\n```\n{BLOCK}\n"
    "```python\nprint(reward(s))\n```\n```\n-2.0\n```",
    "helper in its own block": "```python\nK = -1\ndef f(x):\n    return K * x\n```\nThen:\n"
    "```python\ndef reward(s):\n    return f(s.speed)\n```",
    "semicolons": f"```python\nK = -1; print('é'); J = 1\n{CODE.replace('-', 'K * J * ')}```",
    "thinking": f"<think>\nPerhaps\n{WRONG}\nor ```\n</think>\n{BLOCK}",
    "thinking without its opening": f"Perhaps\n{WRONG}\n</think>\n{CODE}",
    "windows": BLOCK.replace("\n", "\r\n").replace("    ", "\t"),
    "everything": f"```python\n{FULL}```",
    "everything, no fence": FULL,
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_program_is_found(reply):
    source = extract_program(reply)
    assert compile_reward(source, {"speed": ()})({"speed": torch.tensor([2.0, -3.0])}).tolist() == [-2, 3]
    assert extract_program(source) == source


def test_the_code_keeps_its_comments_and_loses_its_examples():
    assert extract_program(FULL) == FULL[: FULL.index("\n\nclass")].replace(
        "from types import SimpleNamespace\n", ""
    )


def test_other_parts_of_the_reward_are_kept():
    reply = "```python\ndef dense(s):\n    return 1\n```\n```python\ndef sparse(s, prev):\n    return 0\n```"
    assert "def sparse" in extract_program(reply, "dense")


def test_a_forbidden_import_is_left_for_the_compiler_to_refuse():
    with pytest.raises(ProgramError, match="Line 1: importing os"):
        compile_reward(extract_program(f"```python\nfrom os import *\n{CODE}```"), {"speed": ()})


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (f"```python\n{CODE}", "cut off"),
        (f"{WRONG}\nBetter:\n```python\ndef reward(s):\n    return -s.spe", "cut off"),
        (f"<think>\n{BLOCK}", "no function `reward`"),
        ("", "no function `reward`"),
        ("I cannot help with that.", "no function `reward`"),
        ("```python\nclass A:\n    def reward(s):\n        return 1\n```", "outside any class"),
        ("```python\ndef reward(s):\n    return 1 +\n```", r"Line 2: .*`return 1 \+`"),
        ("Here:\ndef reward(s):\n    return 1 +\nDone.", "not valid Python"),
        ("x" * 300_000, "limit of"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(reply, message):
    with pytest.raises(ProgramError, match=message):
        extract_program(reply)
