"""The progress bar of a run."""

import sys
import time

from tqdm import tqdm


class Progress:
    """One bar for all the epochs. Its clock starts after the first step, which is mostly compilation."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs
        self.tokens, self.seconds = 0, 0.0  # of the steps after the first
        self._bar: tqdm | None = None

    def step(self, epochs_done: float, loss: float, tokens: int, started: float) -> None:
        if self._bar is None:
            self._bar = tqdm(
                total=self.epochs,
                initial=epochs_done,
                bar_format="epoch {n:.2f}/{total} |{bar}| {remaining} left{postfix}",
                mininterval=0.2 if sys.stderr.isatty() else 30,
                maxinterval=60,
                miniters=0,
                smoothing=0,
            )
            return
        self.tokens += tokens
        self.seconds += time.perf_counter() - started
        self._bar.set_postfix_str(f"loss {loss:.4f}, {self.tokens_per_second:,.0f} tokens/s", refresh=False)
        self._bar.update(epochs_done - self._bar.n)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
