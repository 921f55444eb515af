"""A study's SQLite file. Each call is one transaction on its own connection, so threads, forks and kills are safe."""

import json
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen.errors import DataError, QuantgenError
from quantgen.metrics.overfitting import BLOCKS, Track
from quantgen.validation.trials import Group, Trial, storable

VERSION = 3
_APPLICATION_ID = int.from_bytes(b"qgST")
_WAIT_SECONDS = 120
_BATCH, _BATCH_SECONDS = 200, 1.0

_TABLES = (
    "study (holdout TEXT, created TEXT NOT NULL)",
    """groups (id INTEGER PRIMARY KEY, data TEXT NOT NULL, measure TEXT NOT NULL, symbols INTEGER NOT NULL,
        first_date TEXT NOT NULL, last_date TEXT NOT NULL, periods_per_year REAL NOT NULL, UNIQUE (data, measure))""",
    """trials (id INTEGER PRIMARY KEY, group_id INTEGER NOT NULL REFERENCES groups, recorded TEXT NOT NULL,
        openings_before INTEGER NOT NULL, outcome TEXT NOT NULL, name TEXT NOT NULL, definition TEXT NOT NULL,
        notes TEXT NOT NULL, error TEXT NOT NULL, in_sample INTEGER NOT NULL, p_value REAL, periods REAL, mean REAL,
        ratio REAL, skewness REAL, kurtosis REAL, blocks BLOB, sharpe REAL, UNIQUE (group_id, outcome))""",
    "openings (id INTEGER PRIMARY KEY, opened TEXT NOT NULL, name TEXT NOT NULL, reason TEXT NOT NULL, result TEXT)",
)
# Since version 3. `family` is the first of the groups that continue each other, whose trials compete as one group.
_LATER_TABLES = (
    "spans (group_id INTEGER PRIMARY KEY, family INTEGER NOT NULL, cut INTEGER, zone TEXT, dates BLOB NOT NULL)",
    "details (trial_id INTEGER PRIMARY KEY, parameters TEXT NOT NULL, tags TEXT NOT NULL, code TEXT NOT NULL)",
    "series (trial_id INTEGER PRIMARY KEY, rows INTEGER NOT NULL, cells BLOB NOT NULL)",
)
_FAMILIES = "(SELECT g.*, cut, coalesce(family, id) AS family FROM groups g LEFT JOIN spans ON group_id = id)"
_OWN_FAMILY = f"(SELECT family FROM {_FAMILIES} WHERE data = ? AND measure = ?)"
_FIGURES = "outcome notes p_value periods mean ratio skewness kurtosis blocks sharpe"


class Entry(NamedTuple):
    """A trial as the file has it."""

    number: int
    recorded: str
    openings_before: int
    last_date: str
    trial: Trial


class StudyFile:
    """Opens the file, or makes it with this holdout. `holdout` is then the one that the file has."""

    def __init__(self, path: Path, holdout: str | None) -> None:
        self.path = path
        with self._transaction(create=True) as database:
            is_new = _is_empty(database)
        if is_new:
            with self._transaction(write=True, create=True) as database:
                if _is_empty(database):  # another process may have come first
                    _create(database, holdout)
        with self._transaction() as database:
            verdict = database.execute("PRAGMA quick_check(1)").fetchone()[0]
            settings = database.execute("SELECT holdout FROM study").fetchall()
            if verdict != "ok" or len(settings) != 1:
                raise self._damaged("its settings are missing" if verdict == "ok" else verdict)
        self.holdout: str | None = settings[0][0]

    def add(self, group: Group, trials: Iterable[Trial]) -> list[int]:
        """Record the trials that are new, and return every trial's number."""
        with self._transaction(write=True) as database:
            group_id, family = _group_ids(database, group)
            context = (group_id, _now(), database.execute("SELECT count(*) FROM openings").fetchone()[0])
            numbers, find = [], "SELECT id FROM trials WHERE group_id = ? AND outcome = ?"
            for trial in trials:
                known = database.execute(find, (group_id, trial.outcome)).fetchone()
                if not known and not (family != group_id and _extend(database, group, group_id, family, trial)):
                    database.execute(f"INSERT INTO trials VALUES (NULL{', ?' * 17})", (*context, *_row(trial)))
                numbers.append(database.execute(find, (group_id, trial.outcome)).fetchone()[0])
                _describe(database, numbers[-1], trial)
                if trial.in_sample:  # it may have come first as a table or a lambda, which hide their training dates
                    mark = "UPDATE trials SET in_sample = 1, p_value = NULL, notes = ? WHERE id = ? AND NOT in_sample"
                    database.execute(mark, (storable(trial.notes), numbers[-1]))
        return numbers

    def groups(self, *, first_only: bool = False) -> dict[int, Group]:
        """The groups by their numbers; or only those that continue no other."""
        query = f"SELECT * FROM {_FAMILIES} WHERE id = family OR NOT ? ORDER BY id"
        with self._transaction() as database:
            return {number: Group(*rest) for number, *rest, _ in database.execute(query, [first_only])}

    def entries(self, group: Group) -> list[Entry]:
        """The trials of a group and of those that it continues or that continue it, oldest first."""
        query = f"""SELECT t.*, last_date, parameters, tags, code FROM trials t JOIN {_FAMILIES} g ON g.id = t.group_id
            LEFT JOIN details ON trial_id = t.id WHERE family = {_OWN_FAMILY} ORDER BY 1"""
        with self._transaction() as database:
            try:
                rows = database.execute(query, group[:2])
                return [Entry(row[0], row[2], row[3], row[-4], _trial(row[4:-4], *row[-3:])) for row in rows]
            except (TypeError, ValueError) as error:
                raise self._damaged(error) from error

    def series(self, number: int) -> pd.DataFrame | None:
        """A trial's `series`, with a row for each date. None if it has none."""
        query = "SELECT zone, dates, rows, cells FROM series JOIN trials ON id = trial_id JOIN spans USING (group_id)"
        with self._transaction() as database:
            if not (found := database.execute(f"{query} WHERE id = ?", [number]).fetchone()):
                return None
        zone, stamps, rows, cells = found
        try:
            dates = pd.DatetimeIndex(np.frombuffer(stamps, "<M8[us]"), name="date")
            dates = dates.tz_localize("UTC").tz_convert(zone) if zone else dates
            return pd.DataFrame(np.frombuffer(cells, "<f4").reshape(rows, -1).T.astype(float), dates)
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from error

    def count(self) -> int:
        """The number of trials in all groups."""
        with self._transaction() as database:
            return database.execute("SELECT count(*) FROM trials").fetchone()[0]

    def log_opening(self, name: str, reason: str) -> int:
        """Record that the holdout is being opened, and return how many times that makes."""
        with self._transaction(write=True) as database:
            row = (_now(), storable(name), storable(reason))
            return database.execute("INSERT INTO openings VALUES (NULL, ?, ?, ?, NULL)", row).lastrowid or 0

    def log_result(self, opening: int, figures: dict[str, float]) -> None:
        """Add what an opening showed."""
        known = {name: value for name, value in figures.items() if math.isfinite(value)}
        with self._transaction(write=True) as database:
            database.execute("UPDATE openings SET result = ? WHERE id = ?", (json.dumps(known), opening))

    def openings(self) -> pd.DataFrame:
        """The log of openings, with a column for each figure that one showed."""
        with self._transaction() as database:
            rows = database.execute("SELECT * FROM openings ORDER BY id").fetchall()
        log = pd.DataFrame(rows, columns=["opening", "opened", "name", "reason", "result"]).set_index("opening")
        try:
            figures = pd.DataFrame([json.loads(row[-1] or "{}") for row in rows], log.index)
            return log.drop(columns="result").assign(opened=pd.to_datetime(log["opened"], utc=True)).join(figures)
        except (TypeError, ValueError) as error:
            raise self._damaged(error) from error

    @contextmanager
    def _transaction(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            address = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
            with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as database:
                # A writer takes its lock first: two that each began by reading would refuse to wait for the other.
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if not (create and _is_empty(database)):
                    _migrate(database, self._version(database), lasting=write)
                yield database
                database.execute("COMMIT")
        except OSError as error:
            raise QuantgenError(f"Cannot use the study {self.path}: {error.strerror or error}.") from error
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self._damaged(error) from error
            raise QuantgenError(f"Cannot use the study {self.path}: {error}.") from error

    def _version(self, database: sqlite3.Connection) -> int:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise DataError(f"{self.path} is not a quantgen study. Choose another path.")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise DataError(
                f"{self.path} has format version {version}, and this quantgen reads up to {VERSION}. Upgrade it."
            )
        return version

    def _damaged(self, reason: object) -> DataError:
        return DataError(f"{self.path} is damaged, or is not a study: {reason}. Restore it from a copy.")


class Recorder:
    """Writes trials in batches, and the rest when its block ends for any reason. `numbers` then has each one's."""

    def __init__(self, file: StudyFile, group: Group) -> None:
        self.group = group
        self.numbers: list[int] = []
        self._file, self._written_at = file, time.monotonic()
        self._waiting: list[Trial] = []

    def add(self, trial: Trial) -> None:
        """Queue a trial."""
        self._waiting.append(trial)
        if len(self._waiting) >= _BATCH or time.monotonic() - self._written_at >= _BATCH_SECONDS:
            self._write()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self._write()

    def _write(self) -> None:
        if self._waiting:
            self.numbers += self._file.add(self.group, self._waiting)
        self._waiting, self._written_at = [], time.monotonic()


def _is_empty(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _create(database: sqlite3.Connection, holdout: str | None) -> None:
    for table in _TABLES:
        database.execute(f"CREATE TABLE {table}")
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute("INSERT INTO study VALUES (?, ?)", (holdout, _now()))
    _migrate(database, 2, lasting=True)


def _migrate(database: sqlite3.Connection, version: int, *, lasting: bool) -> None:
    """Bring a file up to today's version. For a reader the new tables are temporary, so the file stays as it is."""
    if version == VERSION:
        return
    for table in _LATER_TABLES:
        database.execute(f"CREATE {'' if lasting else 'TEMP'} TABLE {table}")
    if lasting:
        if version == 1:
            database.execute("ALTER TABLE trials ADD COLUMN sharpe REAL")
        database.execute("CREATE INDEX trial_names ON trials (name)")
        database.execute(f"PRAGMA user_version = {VERSION}")


def _group_ids(database: sqlite3.Connection, group: Group) -> tuple[int, int]:
    """Its number and its family's, once it is recorded."""
    find = f"SELECT id, family FROM {_FAMILIES} WHERE data = ? AND measure = ?"
    database.execute("INSERT OR IGNORE INTO groups VALUES (NULL, ?, ?, ?, ?, ?, ?)", group[:6])
    number = database.execute(find, group[:2]).fetchone()[0]
    _, family = database.execute(find, (group.continues or group.data, group.measure)).fetchone()
    if (dates := group.dates) is not None:  # one that was read from the file has none
        span = (number, family, group.is_cut, dates.tz and str(dates.tz), dates.as_unit("us").asi8.astype("<i8").data)
        database.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?, ?)", span)
        database.execute("UPDATE spans SET cut = 0 WHERE group_id = ? AND cut > ?", (number, group.is_cut))
    return database.execute(find, group[:2]).fetchone()


def _extend(database: sqlite3.Connection, group: Group, group_id: int, family: int, trial: Trial) -> bool:
    """If this trial ran before on fewer dates, give that one its new figures."""
    earlier = f"""SELECT t.id, in_sample, rows, cells FROM trials t INDEXED BY trial_names
        JOIN {_FAMILIES} g ON g.id = t.group_id LEFT JOIN series ON trial_id = t.id
        WHERE name = ? AND definition = ? AND (error != '') = ? AND family = ? AND g.id != ? AND last_date <= ?"""
    same = (storable(trial.name), storable(trial.definition), bool(trial.error), family, group_id, group.last_date)
    for number, in_sample, rows, cells in database.execute(earlier, same).fetchall():
        # Without its series, an earlier trial cannot be told from an edited one, and both count.
        if trial.error or (cells and _begins_with(trial.series, np.frombuffer(cells, "<f4").reshape(rows, -1))):
            outcome, _, _, notes, _, _, p_value, *figures = _row(trial)
            if in_sample:
                notes, p_value = database.execute("SELECT notes FROM trials WHERE id = ?", [number]).fetchone()[0], None
            change = f"UPDATE trials SET group_id = ?, {', '.join(f'{name} = ?' for name in _FIGURES.split())}"
            database.execute(f"{change} WHERE id = ?", (group_id, outcome, notes, p_value, *figures, number))
            database.execute("DELETE FROM series WHERE trial_id = ?", [number])
            return True
    return False


def _begins_with(series: np.ndarray | None, earlier: np.ndarray) -> bool:
    """Where the earlier one has values: its last dates had no outcome yet."""
    if series is None or len(series) != len(earlier) or series.shape[1] < earlier.shape[1]:
        return False
    known = np.isfinite(earlier)
    return np.allclose(series[:, : earlier.shape[1]][known], earlier[known], rtol=1e-4, atol=1e-6)


def _describe(database: sqlite3.Connection, number: int, trial: Trial) -> None:
    """A repeat adds its tags, and leaves the first parameters and code."""
    if trial.series is not None:
        database.execute(
            "INSERT OR IGNORE INTO series VALUES (?, ?, ?)", (number, len(trial.series), trial.series.data)
        )
    if trial.code:
        known = database.execute("SELECT parameters, tags, code FROM details WHERE trial_id = ?", [number]).fetchone()
        parameters, tags, code = known or (json.dumps(trial.parameters), "[]", trial.code)
        tags = json.dumps(list(dict.fromkeys([*json.loads(tags), *trial.tags])))
        database.execute("REPLACE INTO details VALUES (?, ?, ?, ?)", (number, parameters, tags, code))


def _row(trial: Trial) -> tuple[Any, ...]:
    texts = map(storable, (trial.outcome, trial.name, trial.definition, trial.notes, trial.error))
    track = trial.track
    figures = (None,) * 6 if track is None else (*track[:5], track.blocks.astype("<f8").tobytes())
    return (*texts, trial.in_sample, trial.p_value, *figures, trial.sharpe)


def _trial(row: tuple[Any, ...], parameters: str | None, tags: str | None, code: str | None) -> Trial:
    outcome, name, definition, notes, error, in_sample, *numbers, blocks = row[:13]
    sharpe = row[13] if len(row) > 13 else None  # version 1 has none
    # SQLite stores NaN as NULL.
    p_value, periods, mean, ratio, skewness, kurtosis = (math.nan if each is None else float(each) for each in numbers)
    track = None
    if blocks is not None:
        track = Track(periods, mean, ratio, skewness, kurtosis, np.frombuffer(blocks, "<f8").reshape(BLOCKS, 3))
    details = json.loads(parameters or "{}"), tuple(json.loads(tags or "[]")), code or ""
    return Trial(outcome, name, definition, notes, error, bool(in_sample), p_value, track, sharpe, None, *details)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
