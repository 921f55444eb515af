"""Every request and reply of a run, as lines of JSON that are appended as the replies arrive."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from quantgen import storage
from quantgen.errors import DataError, QuantgenError
from quantgen.llm.interface import MOST_UNUSABLE, Arrivals, Model, ModelError, Reply, Request, is_unusable

KIND = "record of language model calls"
VERSION = 2
_HEADER = json.dumps({"kind": KIND, "version": VERSION}).encode()
_ANY_HEADER = re.compile(rb'{"kind": "%s", "version": (\d+)}' % KIND.encode())


def fingerprint(model: str, request: dict[str, Any]) -> bytes:
    """What makes two calls the same. Keys stay unsorted, since the order of a schema's properties shapes the reply."""
    return hashlib.sha256(json.dumps([model, request]).encode()).digest()


class Record:
    """Replies by fingerprint, kept in the file at `path` too if there is one.

    Those of the file that a setting may have caused are `doubted`: only a replay uses them, and a model is asked again.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.replies: dict[bytes, Reply] = {}
        self.doubted: dict[bytes, Reply] = {}
        self.last_model: tuple[str, bool] | None = None
        self._prepared = False
        if path is not None and path.exists() and path.stat().st_size:
            self._read(path)

    def prepare(self) -> None:
        """Find out that the file cannot be written before a reply is paid for. A replay never writes."""
        if not self._prepared:
            self._append(b"")
            self._prepared = True

    def add(self, model: Model, request: Request, reply: Reply) -> None:
        """Keep a reply. It is on the disk when this returns."""
        asked, answer = request.identity, {name: value for name, value in asdict(reply).items() if value is not None}
        call = {"model": model.name, "follows_grammar": model.follows_grammar, "request": asked, "reply": answer}
        self._append(json.dumps(call).encode() + b"\n")
        self.replies[fingerprint(model.name, asked)] = reply

    def _read(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                if not (header := _ANY_HEADER.fullmatch(file.readline().strip())):
                    raise DataError(f"{path} is not a {KIND}. Name another file.")
                storage.check_version(path, int(header[1]), VERSION)
                # A line without its end was being written when a run was killed.
                lines = enumerate(file, start=2)
                calls = [self._parse(line, number) for number, line in lines if line.endswith(b"\n") and line.strip()]
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from error
        for unusable, group in itertools.groupby(calls, lambda call: call[2]):
            run = list(group)
            for key, reply, _ in run:
                if reply.ending == "too_long" or (unusable and len(run) >= MOST_UNUSABLE):
                    self.doubted[key] = reply
                else:
                    self.replies.setdefault(key, reply)

    def _parse(self, line: bytes, number: int) -> tuple[bytes, Reply, bool]:
        try:
            call = json.loads(line)
            self.last_model = call["model"], call["follows_grammar"]
            reply, request = Reply(**call["reply"]), call["request"]
            return fingerprint(call["model"], request), reply, is_unusable(reply, request["max_tokens"])
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"Line {number} of {self.path} is damaged ({error}). Delete that line to have its call made again."
            ) from error

    def _append(self, line: bytes) -> None:
        if self.path is None:
            return
        with storage.lock(self.path.with_name(f".{self.path.name}.lock")):
            try:
                with self.path.open("ab+") as file:
                    file.write(line if _drop_torn_line(file) else _HEADER + b"\n" + line)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise QuantgenError(f"Cannot write {self.path}: {error.strerror or error}.") from error


class Replay(Model):
    """Stands in for the model that a record last used, and makes no call."""

    def __init__(self, record: Record) -> None:
        if record.last_model is None:
            raise ModelError(f"There is nothing to replay in {record.path or 'a run without a record'}. Name a model.")
        self.name, self.follows_grammar = record.last_model
        self._path = record.path
        record.replies = record.doubted | record.replies

    def generate(self, requests: Sequence[Request]) -> Arrivals:
        raise ModelError(
            f"{self._path} has no reply to {len(requests)} of the requests. Replay with the data, options and seed of"
            f" the recorded run, or name its model ({self.name}) to go on from here."
        )


def _drop_torn_line(file: BinaryIO) -> int:
    """Cut the file after its last whole line, and return its size."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 1))
    if file.read(1) == b"\n":
        return size
    file.seek(0)
    return file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
