"""Asking a model so that no reply is lost, and none is paid for twice."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.files import PathLike, atomic_write, writing
from ...core.seeding import branch, integer_seed
from ...core.settings import Whole, checked, plain
from .model import BudgetExceeded, LanguageModel, Message, Reply
from .pictures import as_png, name_of, with_names
from .records import Exchange, append_exchange, picture_file, read_exchanges
from .replay import ReplayModel


class Transcript:
    """A model, and the file of every exchange with it. An existing file is continued.

    Args:
        file: None keeps the exchanges only in memory.
        token_budget: No request is sent once the file's exchanges have used this many tokens.
        seed: Decides, with its label, the sampling seed of each request.
        any_model: Whether a saved reply counts although another model gave it.
    """

    def __init__(
        self,
        model: LanguageModel,
        file: PathLike | None,
        token_budget: int | None = None,
        *,
        seed: int = 0,
        any_model: bool = True,
    ) -> None:
        self.model, self.file = model, None if file is None else Path(file)
        self.token_budget = checked("token_budget", token_budget, Whole | None)
        self.seed: int = checked("seed", seed, Whole)
        self.exchanges: list[Exchange] = read_exchanges(self.file) if self.file and self.file.exists() else []
        settings = plain(model.settings())
        usable = [each for each in self.exchanges if any_model or each.model == settings]
        self._replies = {_key(each.label, each.messages): each.reply for each in reversed(usable)}

    @property
    def tokens_used(self) -> int:
        return sum(each.reply.prompt_tokens + each.reply.completion_tokens for each in self.exchanges)

    def ask(self, label: str, messages: Sequence[Message], *, for_score: bool = False) -> Reply:
        """The reply to `messages`. `label` names the request, such as "round 1, candidate 2".

        With `for_score`, it comes from the model's `score` method.
        """
        named = with_names(messages)
        if (saved := self._replies.get(_key(label, named))) is not None:
            return saved
        seed = integer_seed(branch(self.seed, label)) % 2**31  # some servers take only 32 bits
        model: Any = self.model
        if isinstance(model, ReplayModel):
            reply = model.recall(label, named)
            self._prepare_file(messages)
        else:
            self._require_budget(label)
            self._prepare_file(messages)
            sent = [message.copy() for message in messages]
            reply = model.score(sent) if for_score else model.complete(sent, seed=seed)
        exchange = Exchange(label, seed, plain(model.settings()), named, reply)
        if self.file:
            append_exchange(self.file, exchange)
        self.exchanges.append(exchange)
        self._replies[_key(label, named)] = reply
        return reply

    def can_ask(self, label: str) -> bool:
        """False if the model is a replay of a search that made no such request."""
        return not isinstance(self.model, ReplayModel) or label in self.model.labels

    def _require_budget(self, label: str) -> None:
        if self.token_budget is not None and self.tokens_used >= self.token_budget:
            kept = f": the replies so far are kept in {self.file}" if self.file else ""
            raise BudgetExceeded(
                f"{self.tokens_used:,} tokens are used, of a budget of {self.token_budget:,}, so {label!r} "
                f"was not asked. Raise token_budget to go on{kept}."
            )

    def _prepare_file(self, messages: Sequence[Message]) -> None:
        """Before the request, since a reply that cannot be saved has been paid for all the same."""
        if self.file is None:
            return
        with writing(self.file):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.open("ab").close()
        for picture in (each for message in messages for each in message.get("images", ())):
            if not (file := picture_file(self.file, name_of(picture))).exists():
                with atomic_write(file) as output:
                    output.write(as_png(picture))


def _key(label: str, messages: Sequence[Message]) -> str:
    return json.dumps([label, messages], sort_keys=True)
