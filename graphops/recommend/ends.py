"""Judging whether the items of a log are its entities, as in messages between people, where no table says so.

Shared ids are not enough: numbered users and numbered products share them too. The evidence is that pairs are
returned more often than chance would have it, or that nobody has itself although chance would.
"""

from typing import Literal, NamedTuple

import numpy as np

from graphops.pairs.counts import pair_keys

# When an entity may be listed to itself. Stored models that lack the setting list it "by habit": if it has had itself.
SelfListing = Literal["never", "freely", "by habit"]

_MIN_SHARED = 0.5  # of the ids of the end that has fewer; a judgement
_STDERRS = 3.0  # by which a count must differ from its expected value, under a Poisson distribution
_MIN_LIFT = 1.5  # the factor by which it must differ; a judgement


class Ends(NamedTuple):
    """How a list treats an item that has the id of an entity."""

    reads_reverse_pairs: bool
    self_listing: SelfListing


ONE_KIND = Ends(reads_reverse_pairs=True, self_listing="never")
TWO_KINDS = Ends(reads_reverse_pairs=False, self_listing="freely")


def judge_ends(entities: np.ndarray, items: np.ndarray, *, are_numbered: bool) -> Ends:
    """Judge a log's ends by their keys. Unless the ids `are_numbered`, two tables would hardly share them by chance.

    If pairs are returned, but entities have themselves just as readily, the ids may only follow a common pattern. The
    ranker may then read the reverse pairs, and nothing is ruled out.
    """
    pairs, distinct = np.unique(pair_keys(entities, items), return_index=True)
    ids, ends = np.unique(np.stack([entities[distinct], items[distinct]]), return_inverse=True)
    sources, targets = ends.reshape(2, -1)
    sent = np.bincount(sources, minlength=len(ids))
    received = np.bincount(targets, minlength=len(ids))
    if np.count_nonzero(sent * received) <= _MIN_SHARED * min(np.count_nonzero(sent), np.count_nonzero(received)):
        return TWO_KINDS
    if not are_numbered:
        return ONE_KIND

    def by_chance(first: np.ndarray, second: np.ndarray) -> float:
        """Return the expected number of these pairs in a random log with the same degrees."""
        return float((sent[first] * received[second] / len(pairs)).clip(max=1).sum())

    is_loop = sources == targets
    returned = np.isin(pair_keys(ids[targets], ids[sources]), pairs)[~is_loop].sum()
    expected_returns = by_chance(targets[~is_loop], sources[~is_loop])
    is_returned = _is_clearly_more(returned / 2, expected_returns / 2)
    lift = returned / max(expected_returns, 1e-9) if is_returned else 1
    everyone = np.arange(len(ids))
    if _is_clearly_more(lift * by_chance(everyone, everyone), is_loop.sum()):
        return ONE_KIND
    return TWO_KINDS._replace(reads_reverse_pairs=is_returned)


def _is_clearly_more(larger: float, smaller: float) -> bool:
    return bool(larger > _MIN_LIFT * smaller and larger - smaller > _STDERRS * np.sqrt(larger))
