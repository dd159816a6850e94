"""The folder that holds one design run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.errors import OtherRunError, StorageError
from ...core.files import PathLike, atomic_write
from ...core.run.digests import digest_of
from ...core.run.directory import RunDirectory, differences
from ...core.settings import plain
from ..llm import LanguageModel
from ..llm.records import read_exchanges
from .candidates import Candidate, Ledger

_RESULTS = ("reward.py", "policy.pt", "config.yaml", "summary.json", "report.html", "video.mp4")


class DesignDirectory(RunDirectory):
    """It holds a run directory for each candidate, and a copy of the best one's results."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.ledger_file = self.path / "design.json"
        self.sample_file = self.path / "sample.pt"
        self.transcript_file = self.path / "transcript.jsonl"
        self.report_file = self.path / "report.html"

    def folder_of(self, candidate: Candidate) -> Path:
        return self.path / "candidates" / "-".join(candidate.name.replace(",", "").split())

    def stored_ledger(self) -> Ledger | None:
        """That of the search to continue here; None if a new one can start and lose nothing."""
        if self.ledger_file.exists():
            ledger = Ledger.load(self.ledger_file)
            return ledger if ledger.candidates else None
        if found := [name for name in _RESULTS if (self.path / name).exists()]:
            raise StorageError(
                f"{self.path} holds a {found[0]} that no design run wrote. Choose another run_dir."
            )
        return None

    def new_ledger(self, settings: Mapping[str, Any]) -> Ledger:
        self.sample_file.unlink(missing_ok=True)  # left by a start that went no further
        return Ledger(dict(settings), candidates=[], controls=[], feedback=[])

    def holds_run(self) -> bool:
        return self.ledger_file.exists()

    def require_same_model(self, model: LanguageModel) -> None:
        """Refuse a model whose settings differ from those of the last one that was asked here."""
        exchanges = read_exchanges(self.transcript_file) if self.transcript_file.exists() else []
        wanted = plain(model.settings())
        stored = wanted | exchanges[-1].model if exchanges else wanted
        if changes := [
            each for each in differences(stored, wanted, "llm") if not each.startswith("llm.strict")
        ]:
            raise OtherRunError(
                f"The programs in {self.path} were written by another model: {'; '.join(changes)}.",
                "Choose another run_dir, start again with fresh=true, or go on with allow_code_change=true.",
                digest_of(wanted),
            )

    def copy_from(self, candidate: Candidate, *names: str) -> None:
        for name in names:
            with atomic_write(self.path / name) as output:
                output.write((self.folder_of(candidate) / name).read_bytes())
