"""Append a local folder of price files to a store: python data_loaders/folder.py STORE downloads/ --market us"""

from pathlib import Path
from typing import Annotated, Any

import typer

from quantgen.cli.data_options import takes_data_options
from quantgen.cli.options import Store
from quantgen.cli.scripts import run_script
from quantgen.data import append
from quantgen.errors import InputError


@takes_data_options
def import_files(
    store: Store,
    source: Annotated[str, typer.Argument(help="Prices: a file, folder or glob.")],
    *,
    data_options: dict[str, Any],
) -> None:
    """Read files as qg.load does, and append them to a store. Files that were imported before change nothing."""
    if store.resolve().is_relative_to(Path(source).resolve()):
        raise InputError(f"The store {store} lies inside {source}, and would be read as prices. Put it elsewhere.")
    print(append(store, source, **data_options))


if __name__ == "__main__":
    run_script(import_files)
