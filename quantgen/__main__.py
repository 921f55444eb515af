"""`python -m quantgen` is the `quantgen` command."""

from quantgen.cli import main

main()
