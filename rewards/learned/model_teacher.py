"""A judge of pictures as the teacher of preferences (RL-VLM-F; Wang et al., 2024)."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.files import load_tensors, save_tensors
from ...core.run.signals import stop_requested
from ...core.tree import tree_map
from ..judges.judge import PictureJudge
from ..judges.sheet import check_judge
from ..llm import ModelError
from .clips import Clips, joined, select
from .teachers import Frames, InstantTeacher

FORMAT_VERSION = 1
_PAIRS_FOR_A_PICTURE = 10


class ModelTeacher(InstantTeacher):
    """Its clips are single steps. The judge is checked on the first round."""

    def __init__(
        self, judge: PictureJudge, folder: Path | None, noise: float, generator: torch.Generator
    ) -> None:
        super().__init__(noise, generator)
        self.judge, self._folder = judge, folder
        self._scored: tuple[Clips, Tensor] | None = None

    def ask(self, clips: Clips, chosen: Tensor, frames: Frames) -> None:
        steps, pictures = {key: clips[key] for key in ("inputs", "running")}, [each[-1] for each in frames]
        steps, chosen, pictures = self._as_first_put(tree_map(Tensor.cpu, steps), chosen, pictures)
        judged = (self._by_scores if self.judge.can_score else self._by_pairs)(steps, chosen, pictures)
        if judged is None:  # the run is stopping; the transcript has the answers so far
            return
        self.asked += len(chosen)
        pairs, probabilities = judged
        if len(probabilities):
            self.add_labels(pairs, probabilities)

    def metrics(self) -> dict[str, float]:
        if self.judge.can_score:
            return {}
        return {"preferences/undecided": self.asked - (len(self.probabilities) if self.pairs else 0)}

    def get_extra_state(self) -> Any:
        return self.asked, self.pairs, self.pairs and self.probabilities, self._scored

    def set_extra_state(self, state: Any) -> None:
        self.asked = state[0]
        self.pairs, self.probabilities, self._scored = tree_map(torch.clone, tuple(state[1:]))

    def _as_first_put(
        self, steps: Clips, chosen: Tensor, pictures: list[np.ndarray]
    ) -> tuple[Clips, Tensor, list[np.ndarray]]:
        """A resumed run may see other frames. It takes the earlier ones, whose answers are paid for."""
        if self._folder is None:
            return steps, chosen, pictures
        file = self._folder / "questions" / f"from-{self.asked}.pt"
        if not file.exists():
            contents = {"steps": steps, "chosen": chosen, "pictures": [*map(torch.tensor, pictures)]}
            save_tensors(file, "questions", FORMAT_VERSION, contents)
        saved = load_tensors(file, "questions", FORMAT_VERSION)
        return saved["steps"], saved["chosen"], [each.numpy() for each in saved["pictures"]]

    def _by_scores(
        self, steps: Clips, chosen: Tensor, pictures: list[np.ndarray]
    ) -> tuple[Clips, Tensor] | None:
        """A query is a picture, which is then paired with others of any round at no cost."""
        rows = list(dict.fromkeys([*chosen.flatten().tolist(), *range(len(pictures))]))[: max(2, len(chosen))]
        scores = [self.judge.score(pictures[row]) for row in rows if not stop_requested()]
        if len(scores) < len(rows):
            return None
        if not self.asked:
            check_judge([pictures[row] for row in rows], scores, self._folder)
        self._scored = steps, known = joined(
            self._scored, (select(steps, torch.tensor(rows)), torch.tensor(scores))
        )
        new = torch.arange(len(known) - len(rows), len(known)).repeat(_PAIRS_FOR_A_PICTURE)
        pairs = torch.stack([new, torch.randint(len(known), new.shape, generator=self.generator)], 1)
        pairs = pairs[known[pairs[:, 0]] != known[pairs[:, 1]]]
        return select(steps, pairs), (known[pairs[:, 0]] > known[pairs[:, 1]]).float()

    def _by_pairs(
        self, steps: Clips, chosen: Tensor, pictures: list[np.ndarray]
    ) -> tuple[Clips, Tensor] | None:
        answers = [
            self.judge.compare(pictures[a], pictures[b]) for a, b in chosen.tolist() if not stop_requested()
        ]
        if len(answers) < len(chosen):
            return None
        decided = chosen[[each is not None for each in answers]]
        probabilities = torch.tensor([each for each in answers if each is not None])
        if not self.asked:
            if not len(decided) and self.judge.unreadable:
                raise ModelError(
                    f"No pair was decided: {self.judge.unreadable} of the model's replies did not end in a "
                    "line with 1, 2 or unsure. Use another llm, or raise llm.max_tokens."
                )
            lead = (2 * probabilities - 1)[:, None] * torch.tensor([1, -1])
            wins, rows = (
                torch.zeros(len(pictures)).index_add_(0, decided.flatten(), lead.flatten()),
                chosen.unique(),
            )
            check_judge([pictures[row] for row in rows], wins[rows].tolist(), self._folder)
        return select(steps, decided), probabilities
