"""A model that answers from a saved transcript."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.errors import ConfigError, StorageError
from ...core.files import PathLike
from ...core.run.digests import digest_of
from ...core.settings import checked
from .model import Message, ModelError, Reply
from .pictures import with_names
from .records import FILE_NAME, read_exchanges

_ANSWERS_BY = {"local": "logits", "image_text": "similarity"}


class ReplayModel:
    """The replies of an earlier search, at no cost.

    Args:
        path: A transcript, or a directory that holds transcript.jsonl.
        strict: Refuse a prompt that differs from the saved one. Prompts that quote training statistics
            differ between machines, so replay those with `strict=False`.
    """

    def __init__(self, path: PathLike, strict: bool = True) -> None:
        try:
            self.path = Path(path).expanduser()
        except TypeError:
            raise ConfigError(f"llm.path must name a transcript or its directory, got {path!r}.") from None
        self.strict: bool = checked("llm.strict", strict, bool)
        self._file = self.path / FILE_NAME if self.path.is_dir() else self.path
        self._latest_first = read_exchanges(self._file)[::-1]
        if not self._latest_first:
            raise StorageError(f"{self._file} holds no exchanges with a model.")
        self.labels = {saved.label for saved in self._latest_first}
        self.answers_by = _ANSWERS_BY.get(str(self._latest_first[0].model.get("name")), "text")

    def settings(self) -> dict[str, Any]:
        replies = digest_of([saved.reply.text for saved in self._latest_first])
        return {"name": "replay", "path": str(self.path), "strict": self.strict, "replies": replies}

    def complete(self, messages: Sequence[Message], *, seed: int = 0) -> Reply:
        """The saved reply to these messages; of several, the one with this seed."""
        same = [saved for saved in self._latest_first if saved.messages == with_names(messages)]
        if not same:
            raise ModelError(f"{self._file} has no reply to these messages.")
        return next((saved for saved in same if saved.seed == seed), same[0]).reply

    def recall(self, label: str, messages: Sequence[Message]) -> Reply:
        """The saved reply with this label. A `Transcript` calls this in place of `complete`."""
        labelled = [saved for saved in self._latest_first if saved.label == label]
        if not labelled:
            raise ModelError(
                f"{self._file} has no reply for {label!r}. Use the settings of the search that wrote it."
            )
        same = [saved for saved in labelled if saved.messages == list(messages)]
        if self.strict and not same:
            raise ModelError(
                f"The prompt for {label!r} differs from the one in {self._file}. Use the settings of the "
                "search that wrote it, or llm.strict=false to take the saved reply anyway."
            )
        return (same or labelled)[0].reply
