"""Telling the person at the terminal, or the log file, how training is going."""

import contextlib
import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """A bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(
        self, steps: int, total: int, *, enabled: bool, unit: str = "steps", score: str = "return"
    ) -> None:
        self.total, self.enabled, self.unit, self.score = total, enabled, unit, score
        self._episode_return: float | None = None
        self._last_line = time.monotonic()
        self._bar: tqdm | None = None
        if enabled and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(total=total, initial=min(steps, total), bar_format=layout, dynamic_ncols=True)

    def say(self, message: str) -> None:
        if self.enabled:
            with contextlib.suppress(BrokenPipeError):  # a closed pipe is no reason to lose a run
                tqdm.write(message, file=sys.stderr)

    def update(self, steps: int, steps_per_second: float, episode_return: float | None) -> None:
        if episode_return is not None:
            self._episode_return = episode_return
        status = f"{steps:,}/{self.total:,} {self.unit}"
        if self._episode_return is not None:
            status += f", {self.score} {self._episode_return:,.2f}"
        if steps_per_second:
            left = tqdm.format_interval(max(self.total - steps, 0) / steps_per_second)
            status += f", {steps_per_second:,.0f} {self.unit}/s, {left} left"
        if self._bar is not None:
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(min(steps, self.total) - self._bar.n)
        elif steps >= self.total or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(status)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
