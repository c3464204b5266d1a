"""history.csv during a run."""

from contextlib import suppress
from pathlib import Path

from pinn_runner.optimizers.history import History
from pinn_runner.storage.records import format_history, write_text


class HistoryFile:
    """Appends new rows, and replaces the file only if the rows that it holds are outdated."""

    def __init__(self, path: Path, history: History) -> None:
        self._path, self._history = path, history
        self._row_count = 0
        self._revision: int | None = None  # of the history that the file holds

    def rewrite(self) -> None:
        write_text(self._path, format_history(self._history.get_columns()))
        self._row_count, self._revision = len(self._history), self._history.revision

    def update(self) -> None:
        """Training continues after a write error, such as a viewer's lock on Windows, and the next call rewrites."""
        is_current, self._revision = self._revision == self._history.revision, None
        with suppress(OSError):
            if not is_current or not self._path.exists():
                self.rewrite()
                return
            with self._path.open("ab") as file:
                file.write(format_history(self._history.get_columns(self._row_count), has_header=False).encode())
            self._row_count, self._revision = len(self._history), self._history.revision
