"""From a spreadsheet workbook to a grid of cells for each sheet."""

import io
from collections.abc import Iterator

import numpy as np

from quantgen.data.tables.layout import Grid, text_columns
from quantgen.errors import DataError


def read_grids(data: bytes, file: str) -> Iterator[Grid]:
    """The sheets of an xlsx, xls or ods workbook that hold anything. Formulas give their saved values."""
    import python_calamine

    try:
        workbook = python_calamine.load_workbook(io.BytesIO(data))
        sheets = {name: workbook.get_sheet_by_name(name).to_python(False) for name in workbook.sheet_names}
    except python_calamine.CalamineError as error:
        raise DataError(f"{file} cannot be read as a workbook: {error}.") from error
    for name, rows in sheets.items():
        if rows:
            columns = text_columns([[_text(cell) for cell in row] for row in rows])
            yield Grid(columns, np.full(len(rows), len(columns)), title=name)


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    text = str(int(cell)) if cell.is_integer() else repr(cell)
    # A stored 1.234 is not in doubt as the text is, and a further zero says so.
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
