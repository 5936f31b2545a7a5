"""Cuts a range into bands, each of which gets a search, and a band into steps, each of which gets a winner."""

from itertools import pairwise

from hiptune.model.problem import Problem, Tokens, as_range
from hiptune.model.task import DEFAULT_SECONDS, Budget

SECONDS_PER_BAND = 4.5
_CUTS = (2, *(2**power for power in range(3, 31)))  # no matrix instruction takes fewer than 8 tokens
_NARROWEST = 1.25  # the ratio of a band's ends, below which it joins its neighbour
_STEPS = 8  # in a band, at most


def bands(whole: Tokens) -> list[Tokens]:
    """One for each doubling of the tokens, the largest first. Each is a range of at least two counts."""
    m_min, m = whole.ends
    cuts = (cut for cut in _CUTS if _NARROWEST * m_min <= cut < min(m / _NARROWEST, m - 1))
    return [whole.between(before + 1, last) for before, last in pairwise([m_min - 1, *cuts, m])][::-1]


def step_ends(m_min: int, m: int) -> list[int]:
    """A kernel's time rises with each further row of tiles, so these are the counts that just fill such rows."""
    top = 1 << (m - 1).bit_length()
    step = max(min(8, top // 2), top // (2 * _STEPS))
    return [*range(-(-m_min // step) * step, m, step), m]


def time_limit(problem: Problem, budget: Budget) -> float:
    """With no budget, a range's grows with its width."""
    if budget == Budget() and (whole := as_range(problem)):
        return max(DEFAULT_SECONDS, SECONDS_PER_BAND * len(bands(whole)))
    return budget.time_limit
