"""Which source asset stands for each target asset."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.errors import InputError, check_choice, listing
from quantgen.models.transfer.inputs import History
from quantgen.models.transfer.moments import marginals

Pairing: TypeAlias = str | Mapping[str, str]


def check_pairing(pairing: object) -> None:
    """Refuse anything but a known name or a dict of symbols."""
    if not isinstance(pairing, Mapping):
        check_choice("pairing", pairing, ("auto", "position", "name", "moments", "sector"))


def resolved(pairing: Pairing, source: History, target: History, *, by_position: bool) -> Pairing:
    """What "auto" means for these two. `by_position` says whether they have equal widths and a fixed order."""
    if pairing != "auto":
        return pairing
    if source.named and target.named and target.symbols.isin(source.symbols).all():
        return "name"
    return "position" if by_position else "moments"


def stated_partners(pairing: Pairing, source: History, target: History) -> np.ndarray:
    """The source column that the pairing names for each target column; -1 where it is left to the assignment."""
    if pairing == "position":
        if len(source.symbols) != len(target.symbols):
            raise InputError(
                f"Pairing by position needs equal widths, and {source.name} has {len(source.symbols)} assets where "
                f"{target.name} has {len(target.symbols)}. Use pairing='moments'."
            )
        return np.arange(len(target.symbols))
    if isinstance(pairing, Mapping):
        names = {str(ours): str(theirs) for ours, theirs in pairing.items()}
        for symbols, side in ((names.keys(), target), (names.values(), source)):
            if unknown := [symbol for symbol in symbols if symbol not in side.symbols]:
                raise InputError(
                    f"pairing= names {listing(unknown)}, which {side.name} lacks. It maps target to source symbols."
                )
        return source.symbols.get_indexer([names.get(symbol) for symbol in target.symbols])
    if pairing == "name":
        if not target.symbols.isin(source.symbols).any():
            raise InputError(f"No symbol of {target.name} is in {source.name}. Use pairing='moments'.")
        return source.symbols.get_indexer(target.symbols)
    return np.full(len(target.symbols), -1)


def assign(
    source: History, target: History, offered: np.ndarray, baskets: np.ndarray, stated: np.ndarray, *, by_sector: bool
) -> np.ndarray:
    """A source column for each asset of each basket: the stated one, or else one of those offered to that basket.

    The assignment minimises the summed squared gaps in yearly mean and volatility; `by_sector` first makes as many
    pairs share a sector as it can. Too few source assets are each offered several times, and stated partners are
    offered too, since the few that are left over may be nothing like the assets that lack one.
    """
    if (stated >= 0).all():
        return stated
    from scipy.optimize import linear_sum_assignment

    costs = sum(np.subtract.outer(*pair) ** 2 for pair in zip(marginals(target), marginals(source), strict=True))
    if by_sector:
        costs = costs + (1 + baskets.shape[1] * np.max(costs)) * ~same_sector(source, target)
    partners = stated.copy()
    for chosen, basket, choices in zip(partners, baskets, offered, strict=True):
        lacking = chosen < 0
        copies = np.tile(choices, math.ceil(lacking.sum() / len(choices)))
        chosen[lacking] = copies[linear_sum_assignment(np.asarray(costs)[basket[lacking][:, None], copies])[1]]
    return partners


def same_sector(source: History, target: History) -> np.ndarray:
    """Target assets x source assets."""
    if source.sectors is None or target.sectors is None:
        lacking = source if source.sectors is None else target
        raise InputError(f"pairing='sector' needs the sectors of {lacking.name}. Pass qg.load(..., sectors=...).")
    codes, _ = pd.factorize(np.concatenate([target.sectors, source.sectors]))
    ours, theirs = np.split(codes, [len(target.sectors)])
    same = (ours[:, None] == theirs) & (theirs >= 0)
    if not same.any():
        raise InputError(
            f"No sector of {target.name} is in {source.name}. Name their sectors alike, or use pairing='moments'."
        )
    return same
