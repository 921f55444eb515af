"""The day's folder, a stored format: three CSV files, what later runs need, and a manifest."""

import csv
import hashlib
import io
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.data import Panel
from quantgen.data.instruments import mixes_markets
from quantgen.errors import DataError, InputError, warn

MANIFEST, SNAPSHOT, STATE = "manifest.json", "snapshot.parquet", "state.json"
RESTING, FILLS = "resting.parquet", "fills.parquet"
_KIND, _VERSION = "quantgen trading day", 3
_KEYS = {"asof", "trade_date", "decided", "last_decided", "outstanding", "cash", "models", "restrictions", "files"}
_SENT = ("orders.csv", "stops.csv")
_ADVICE = "Restore the folder, or move it away."


class Dated:
    """The two dates of a day's manifest."""

    manifest: dict[str, Any]

    @property
    def asof(self) -> pd.Timestamp:
        """The day whose close it is based on."""
        return pd.Timestamp(self.manifest["asof"])

    @property
    def trade_date(self) -> pd.Timestamp:
        """The day on which the orders are to fill."""
        return pd.Timestamp(self.manifest["trade_date"])


@dataclass(frozen=True, eq=False)
class SavedDay(Dated):
    """A folder that an earlier run wrote."""

    folder: Path
    manifest: dict[str, Any]
    _places: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)  # in the snapshot, of a panel's symbols

    @classmethod
    def read(cls, folder: Path) -> "SavedDay":
        try:
            manifest = storage.read_versioned(folder / MANIFEST, _KIND, _VERSION)
        except DataError as error:
            raise DataError(f"{error} {_ADVICE}") from error
        if not manifest.keys() >= _KEYS or manifest["trade_date"] != folder.name:
            raise DataError(f"{folder / MANIFEST} is damaged, or is another day's. {_ADVICE}")
        return cls(folder, manifest)

    @property
    def withheld(self) -> list[dict[str, str]]:
        """The doubts for which it ordered only exits: subject, date and cause."""
        return self.manifest.get("withheld", [])

    @property
    def has_held(self) -> bool:
        """Whether the account had a position at this run or an earlier one."""
        return bool(self.manifest["has_held"] if "has_held" in self.manifest else self.snapshot["shares"].any())

    def content(self, name: str) -> bytes:
        """One of its files, as it was written."""
        path = self.folder / name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. {_ADVICE}") from error
        if hashlib.sha256(content).hexdigest() != self.manifest["files"][name]["sha256"]:
            raise DataError(f"{path} does not match its checksum. {_ADVICE}")
        return content

    @cached_property
    def snapshot(self) -> pd.DataFrame:
        """What the run saw and left, by symbol, in the shares of its close."""
        return pd.read_parquet(io.BytesIO(self.content(SNAPSHOT)))

    @property
    def memories(self) -> list[dict[str, Any] | None]:
        """What the rule of each part remembers. Version 1 had no such rules, and reads as a day that left nothing."""
        return json.loads(self.content(STATE)) if STATE in self.manifest["files"] else []

    @property
    def is_paper(self) -> bool:
        """Whether the job kept the account itself."""
        return bool(self.manifest.get("paper"))

    def table(self, name: str) -> pd.DataFrame | None:
        """Its open orders or its fills, if it has any."""
        return pd.read_parquet(io.BytesIO(self.content(name))) if name in self.manifest["files"] else None

    def column(self, name: str, panel: Panel, absent: Any = 0.0) -> np.ndarray:
        """A column of the snapshot on the panel's symbols. One that the run had no use for is all `absent`."""
        if name not in self.snapshot:
            return np.full(len(panel.symbols), absent)
        if (symbols := tuple(panel.symbols.tolist())) not in self._places:
            self._places[symbols] = self.snapshot.index.get_indexer(panel.symbols)
        return np.append(self.snapshot[name].to_numpy(), absent)[self._places[symbols]]

    def is_unfilled(self, shares: np.ndarray, panel: Panel) -> bool:
        """Whether it had orders, and these holdings show none of them."""
        ordered = (self.column("ordered", panel) != 0) & (not self.manifest.get("flat_by_close"))
        ordered &= ~np.isnan(panel.array("close")[self.bar_in(panel) + 1 :]).all(axis=0) | (not mixes_markets(panel))
        return bool(ordered.any() and (shares == self.column("shares", panel))[ordered].all())

    def bar_in(self, panel: Panel) -> int:
        """The bar that it decided on, or the nearest earlier one."""
        return max(int(panel.dates.searchsorted(self.asof, "right")) - 1, 0)


def day_folders(out: Path) -> list[Path]:
    """The folders of trade dates, oldest first."""
    return sorted(path for path in out.glob("????-??-??") if re.fullmatch(r"[\d-]+", path.name) and path.is_dir())


def issued_ids(folder: Path) -> dict[tuple[str, ...], str]:
    """The ids that this day's folder has already given, by `order_keys`."""
    try:
        content = SavedDay.read(folder).content("orders.csv")
    except DataError:
        return {}
    return dict(zip(order_keys(content), (row["id"] for row in _csv_rows(content)), strict=True))


def order_keys(content: bytes) -> list[tuple[str, ...]]:
    """What tells the rows of an orders.csv apart, as it spells them: all but their quantities and prices."""
    keys, seen = list[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for row in _csv_rows(content):
        key = row["symbol"], row["side"], row.get("contract", ""), row.get("type", "market")
        keys.append((*key, str(seen[key])))
        seen[key] += 1
    return keys


def _csv_rows(content: bytes) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def day_before(out: Path, close: pd.Timestamp) -> SavedDay | None:
    """The latest run whose trade date has come by this close."""
    earlier = [each for each in day_folders(out) if each.name <= f"{close:%Y-%m-%d}"]
    return SavedDay.read(earlier[-1]) if earlier else None


@dataclass(frozen=True, eq=False)
class Draft:
    """A day's folder in memory."""

    folder: Path
    contents: dict[str, bytes]
    manifest: dict[str, Any]

    @classmethod
    def of(
        cls, folder: Path, tables: dict[str, pd.DataFrame], memories: list[dict | None], manifest: dict[str, Any]
    ) -> "Draft":
        contents = {
            name: storage.csv_bytes(table) if name.endswith(".csv") else table.to_parquet()
            for name, table in tables.items()
        }
        if any(memories):  # not in the manifest, which stays strict JSON: a state may hold NaN
            contents[STATE] = json.dumps(memories, indent=1).encode() + b"\n"
        files = {
            name: {"rows": len(tables.get(name, memories)), "sha256": hashlib.sha256(content).hexdigest()}
            for name, content in contents.items()
        }
        return cls(folder, contents, manifest | {"files": files})

    def rivals(self, replace: bool) -> list[Path]:
        """Folders that are still to be traded under another date, as after a change of the holidays."""
        found, asof = [], self.manifest["asof"]
        for folder in day_folders(self.folder.parent):
            if folder.name <= asof or folder == self.folder:
                continue
            old = SavedDay.read(folder).manifest
            if old["asof"] > asof:
                break
            if not replace and any(old["files"][name]["rows"] for name in _SENT):
                raise InputError(
                    f"{folder} holds orders or stops from the close of {old['asof']}, which may have been sent, and "
                    f"the next trading day is now taken to be {self.folder.name}. Nothing was written. Check "
                    "--holidays, or cancel them at the broker and pass --replace, which keeps the old folder."
                )
            found.append(folder)
        return found

    def outcome(self, replace: bool) -> str:
        """What publishing would do: "written", "unchanged" or "replaced". What may have been sent needs `replace`."""
        if not self.folder.exists():
            return "written"
        try:
            old = SavedDay.read(self.folder).manifest
        except DataError:
            if replace:
                return "replaced"
            raise
        same_orders = all(old["files"][name] == self.manifest["files"][name] for name in _SENT)
        same_state = all(old["files"].get(name) == self.manifest["files"].get(name) for name in (STATE, RESTING))
        if same_orders and same_state and old["fingerprint"] == self.manifest["fingerprint"]:
            return "unchanged"
        if replace or not any(old["files"][name]["rows"] for name in _SENT):
            return "replaced"
        if same_orders:  # what was sent stands either way, and tomorrow needs the right state
            return "unchanged" if same_state else "replaced"
        parts = {key: (old[key], self.manifest[key]) for key in ("strategy", "cash", "restrictions", "decided")}
        parts |= {key: (old["inputs"].get(key), value) for key, value in self.manifest["inputs"].items()}
        changed = ", ".join(key for key, (before, after) in parts.items() if before != after)
        raise InputError(
            f"{self.folder} holds other orders or stops, which may have been sent"
            f"{f' (changed since: {changed})' * bool(changed)}. Nothing was written. Cancel them at the broker and "
            "pass --replace, which keeps the old folder."
        )

    def publish(self, replace: bool) -> str:
        """Make the folder appear whole, and return the `outcome`. Hold the lock for this."""
        outcome = self.outcome(replace)
        for rival in self.rivals(replace):  # first, so that a crash never leaves two sets of orders
            storage.move_folder(rival, _archive(rival))
        if outcome != "unchanged":
            old_to = _archive(self.folder) if outcome == "replaced" else None
            with storage.atomic_folder(self.folder, old_to=old_to) as new:
                for name, content in self.contents.items():
                    with storage.atomic_path(new / name) as temporary:
                        temporary.write_bytes(content)
                storage.write_versioned(new / MANIFEST, _KIND, _VERSION, self.manifest)
        return outcome


def _archive(folder: Path) -> Path:
    number = 1
    while (path := folder.parent / "replaced" / f"{folder.name}.{number}").exists():
        number += 1
    return path


class Notes(list[str]):
    """Sentences for the manifest and the result."""

    def warn(self, words: str) -> None:
        """Add one that somebody should act on."""
        self.append(words)
        warn(words)
