"""Append a table of Ken French's library to a store: python data_loaders/ken_french.py STORE 10_Industry_Portfolios"""

import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Annotated

import typer

from quantgen.cli.options import TABLE, Pause
from quantgen.cli.scripts import run_script
from quantgen.data import append
from quantgen.errors import DataError

LIBRARY = "https://mba.tuck.dartmouth.edu/pages/faculty/ken.french/ftp"
ATTEMPTS = 3


def import_table(
    store: Annotated[Path, typer.Argument(help="The store's folder; one for each table.")],
    dataset: Annotated[str, typer.Argument(help="The file's name without _CSV.zip, such as 10_Industry_Portfolios.")],
    *,
    table: Annotated[str, typer.Option(help=TABLE)] = "0",
    library: Annotated[str, typer.Option(help="The address of the library, or of a mirror.")] = LIBRARY,
    pause: Pause = 10,
) -> None:
    """Download a table of percent returns and append it. The library restates its history, which is reported."""
    archive = download(f"{library.rstrip('/')}/{urllib.parse.quote(dataset, safe='')}_CSV.zip", pause)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "download.zip"
        path.write_bytes(archive)
        print(append(store, path, returns="percent", layout="wide", table=int(table) if table.isdecimal() else table))


def download(address: str, pause: float) -> bytes:
    """The zip archive at an address. Only failures that may pass are tried again."""
    for attempt in range(ATTEMPTS):
        time.sleep(pause * attempt)
        try:
            with urllib.request.urlopen(address, timeout=60) as reply:
                archive = reply.read()
        except ValueError as error:
            raise DataError(f"{address} is not a web address. Check --library.") from error
        except (OSError, HTTPException) as error:
            failure = error
            if isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429:
                raise DataError(f"{address} answered {error.code}. Check the name on the library's page.") from error
            continue
        if not archive.startswith(b"PK"):
            raise DataError(f"{address} did not answer with a zip archive, but with {archive[:40]!r}.")
        return archive
    raise DataError(f"{address} failed {ATTEMPTS} times, last with: {failure}. Nothing was stored.")


if __name__ == "__main__":
    run_script(import_table)
