"""Long lists of fills into the columns of their table."""

import numpy as np

from quantgen.core.jit import kernel


@kernel(allocates=False)
def split_fills(entries: np.ndarray, codes: np.ndarray, amounts: np.ndarray) -> None:
    """Into rows: bar, column and reason; and real shares, real price, value, fee and slippage."""
    for k in range(len(entries)):
        codes[0, k], codes[1, k], codes[2, k] = entries[k, 0], entries[k, 1], entries[k, 2]
        amounts[0, k], amounts[1, k] = entries[k, 3] / entries[k, 5], entries[k, 4] * entries[k, 5]
        amounts[2, k], amounts[3, k], amounts[4, k] = entries[k, 8], entries[k, 6], entries[k, 7]


@kernel(allocates=False)
def spell(letters: np.ndarray, lengths: np.ndarray, codes: np.ndarray, offsets: np.ndarray, text: np.ndarray) -> None:
    """Write the word of each code after the last, as Arrow keeps text. `text` needs room for a row more.

    A row of `letters` is a word, padded to whole multiples of eight bytes. The next word overwrites the padding.
    """
    end = np.uint64(0)
    for k in range(len(codes)):
        code = np.uint64(codes[k])
        for part in range(letters.shape[1]):
            text[end + np.uint64(8 * part)] = letters[code, part]
        offsets[k] = end
        end += np.uint64(lengths[code])
    offsets[len(codes)] = end
