"""A choice between two numbers, for loops that store it where one of them came from."""

from quantgen.kernels.jit import kernel


@kernel(inline=True, allocates=False)
def choose(condition: bool, value: float, otherwise: float) -> float:
    """Adding 0 keeps LLVM from making `x[i] = new if condition else x[i]` a masked store, which is slow on AMD."""
    return (value if condition else otherwise) + 0.0
