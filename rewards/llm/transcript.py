"""Asking a model so that no reply is lost, and none is paid for twice."""

from collections.abc import Sequence
from pathlib import Path

from ...core.files import PathLike, writing
from ...core.seeding import branch, integer_seed
from ...core.settings import Whole, checked, plain
from .model import BudgetExceeded, LanguageModel, Message, Reply
from .records import Exchange, append_exchange, read_exchanges
from .replay import ReplayModel


class Transcript:
    """A model, and the file of every exchange with it. An existing file is continued.

    Args:
        token_budget: No request is sent once the file's exchanges have used this many tokens.
        seed: Decides, with its label, the sampling seed of each request.
    """

    def __init__(
        self, model: LanguageModel, file: PathLike, token_budget: int | None = None, *, seed: int = 0
    ) -> None:
        self.model, self.file = model, Path(file)
        self.token_budget = checked("token_budget", token_budget, Whole | None)
        self.seed: int = checked("seed", seed, Whole)
        self.exchanges: list[Exchange] = read_exchanges(self.file) if self.file.exists() else []

    @property
    def tokens_used(self) -> int:
        return sum(each.reply.prompt_tokens + each.reply.completion_tokens for each in self.exchanges)

    def ask(self, label: str, messages: Sequence[Message]) -> Reply:
        """The reply to `messages`. `label` names the request, such as "round 1, candidate 2"."""
        sent = [Message(role=message["role"], content=message["content"]) for message in messages]
        for saved in self.exchanges:
            if saved.label == label and saved.messages == sent:
                return saved.reply
        seed = integer_seed(branch(self.seed, label)) % 2**31  # some servers take only 32 bits
        if isinstance(self.model, ReplayModel):
            reply = self.model.recall(label, sent)
        else:
            self._require_budget(label)
            self._require_writable()
            reply = self.model.complete(sent, seed=seed)
        exchange = Exchange(label, seed, plain(self.model.settings()), sent, reply)
        append_exchange(self.file, exchange)
        self.exchanges.append(exchange)
        return reply

    def can_ask(self, label: str) -> bool:
        """False if the model is a replay of a search that made no such request."""
        return not isinstance(self.model, ReplayModel) or label in self.model.labels

    def _require_budget(self, label: str) -> None:
        if self.token_budget is not None and self.tokens_used >= self.token_budget:
            raise BudgetExceeded(
                f"{self.tokens_used:,} tokens are used, of a budget of {self.token_budget:,}, so {label!r} "
                f"was not asked. Raise token_budget to go on: the replies so far are kept in {self.file}."
            )

    def _require_writable(self) -> None:
        """Before the request, since a reply that cannot be saved has been paid for all the same."""
        with writing(self.file):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.open("ab").close()
