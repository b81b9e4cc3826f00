"""The search of `zoom`: what the reads so far imply, and where to read next.

It needs only NumPy, since an export runs this very file. docs/zoom.md has the method.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextlook.portable.units import Array

CHILD_STRIDE = 8  # between the centres of a read's children, in their own pixels
FAINTEST = -30.0  # log-odds

# What a belief is made from. Each has a value for every class.
TERMS = (
    FOUND,  # the log of the patches' summed odds
    IN_CONTEXT,  # the same, with each patch's odds multiplied by the overview's at its place
    COUNT,  # how many patches name it
    OVERALL,  # the log of the overview's summed odds
    UNREAD,  # the log of the share of the maps' odds that no read has checked
    AREA,  # the log of the scene's pixels
) = range(6)


class Seen(NamedTuple):
    """One episode's reads, as its networks took them."""

    positions: Array  # (reads, 3): a level, a top and a left
    votes: Array  # (reads, classes), log-odds
    overview: Array  # (rows, columns), the log-odds of evidence at each of its children
    children: Array  # (reads, side, side), the same for patches; −inf in those that have none
    spots: Array = np.zeros((0, 0), np.float32)  # (reads, values), whatever else a kind of search notes


class Review(NamedTuple):
    """What an episode's reads imply."""

    unread: Array  # (candidates,), their logits, with −inf at any whose centre has been read at its level
    terms: Array  # (6, classes)
    log_belief: Array


class Step(NamedTuple):
    position: Array  # (3,)
    logits: Array  # (candidates,), with −inf at those that are spent
    facts: Array  # from which the gain was predicted
    nats: float
    is_settled: bool

    @property
    def scores(self) -> Array:
        """Each candidate's gain, which is in proportion to its chance of holding evidence."""
        odds = np.exp(np.minimum(self.logits, -FAINTEST))  # for so many, `sigmoid` is slow
        chances = odds / (1 + odds)
        gains = chances * np.float32(self.nats / max(float(chances.max()), 1e-30))
        return np.where(np.isneginf(self.logits), self.logits, gains)


@dataclass(frozen=True)
class Tally:
    """From `TERMS` to a belief. A class's evidence is in what was read, or else in what was not."""

    weights: Array  # (7,)
    log_prior: Array  # (classes,)
    has_evidence: Array  # (classes,), false for the class of empty scenes
    area: Array  # (2,): the usual `AREA` in training, and how far decoys' log-odds rise with each unit more
    is_several: bool = False  # labels a scene, so that each class's odds are those against the last one

    def parts(self, terms: Array) -> tuple[Array, Array]:
        """The log-odds (..., classes) from terms (..., 6, classes): of the reads, and of the rest."""
        found, in_context, count, overall, unread, area = np.moveaxis(terms, -2, 0)
        by_found, by_context, by_unread, unread_bias, by_count, by_overall, bias = self.weights
        # The best of n times as many decoys is stronger by a multiple of log n, so more is asked of a find.
        larger = (area - self.area[0]).clip(min=0)
        shared = by_count * count + by_overall * (overall - larger) + bias - self.area[1] * larger
        read = by_found * found + by_context * in_context
        return shared + read, shared + by_unread * (overall + unread) + unread_bias

    def log_belief(self, terms: Array) -> Array:
        return log_softmax(self.log_prior + np.logaddexp(*self.parts(terms)) * self.has_evidence)

    def log_chances(self, log_belief: Array) -> Array:
        """Those of the classes or, among several labels, of each one's presence and then of its absence."""
        if not self.is_several:
            return log_belief
        logits = log_belief[..., :-1] - log_belief[..., -1:]
        return -np.logaddexp(0, np.concatenate([-logits, logits], axis=-1))

    def sureness(self, log_belief: Array) -> float:
        """The probability of the best answer."""
        questions = len(log_belief) - 1 if self.is_several else 1
        return math.exp(self.log_chances(log_belief).reshape(-1, questions).max(axis=0).sum())


@dataclass(frozen=True)
class Search:
    """Reads the best unread child of any read so far, so it can back out of a dead end."""

    levels: tuple[int, ...]  # from the overview's
    patch: int
    steps: int
    sure: float
    spare_gain: float
    tally: Tally
    gain: Array  # the log of a read's nats is linear in its facts, with these weights

    @property
    def classes(self) -> int:
        return len(self.tally.log_prior)

    def cell(self, depth: int) -> int:
        """The pixels of a read at that depth from one of its children to the next."""
        return CHILD_STRIDE >> (self.levels[depth] - self.levels[depth + 1])

    def start(self) -> Seen:
        side = self.patch // self.cell(1) if len(self.levels) > 2 else 0
        shapes = (0, self.classes), (0, 0), (0, side, side)
        return Seen(np.zeros((0, 3), np.int64), *(np.zeros(shape, np.float32) for shape in shapes))

    def after(self, seen: Seen, position: Array, shape: tuple[int, ...], logits: Array) -> Seen:
        """With one more read, of that shape, for which its level's network gave (rows, columns, classes)."""
        depth, overview = self.levels.index(position[0]), seen.overview
        children = np.full(seen.children.shape[1:], -np.inf, np.float32)
        if depth + 1 < len(self.levels):
            logits = logits[: -(-shape[0] // self.cell(depth)), : -(-shape[1] // self.cell(depth))]
            if depth:
                children = log_sum(logits, -1)
            elif not len(seen.positions):
                overview = log_sum(self._promises(logits), -1)
        return Seen(
            np.vstack([seen.positions, position]),
            np.vstack([seen.votes, self._votes(logits)]),
            overview,
            np.concatenate([seen.children, children[None]]),
        )

    def review(self, seen: Seen) -> Review:
        terms = self._terms(seen, unread := self._open(seen))
        return Review(
            unread, terms, self.tally.log_belief(terms) if len(seen.votes) else self.tally.log_prior
        )

    def _terms(self, seen: Seen, unread: Array) -> Array:
        terms = np.zeros((len(TERMS), seen.votes.shape[1]))
        is_repeat = np.tril(are_near(seen.positions[:, None], seen.positions, 0), -1).any(axis=1)
        is_finest = (seen.positions[:, 0] == self.levels[-1]) & ~is_repeat
        places, votes, context = seen.positions[is_finest], seen.votes[is_finest], np.zeros(is_finest.sum())
        terms[UNREAD] = FAINTEST
        if seen.overview.size:
            spacing = CHILD_STRIDE << self.levels[1]
            cells = np.rint(((places[:, 1:] + self.patch // 2) << self.levels[-1]) / spacing).astype(int)
            context = seen.overview[tuple(cells.clip(0, np.array(seen.overview.shape) - 1).T)]
            terms[OVERALL], terms[AREA] = seen.votes[0], math.log(seen.overview.size * spacing**2)
            terms[UNREAD] = np.clip(log_sum(unread) - log_sum(seen.votes[0]), FAINTEST, 0)
        terms[FOUND], terms[IN_CONTEXT] = log_sum(votes, 0), log_sum(votes + context[:, None], 0)
        terms[COUNT] = counted(named(votes), are_near(places[:, None], places, self.patch - 1))
        return terms.clip(min=FAINTEST)

    def next(self, seen: Seen, review: Review, size: Array) -> Step:
        """After the overview, in a scene of that height and width."""
        logits, terms, log_belief = review.unread.copy(), review.terms, review.log_belief
        levels, starts = self._children(seen)
        centres = starts + self.patch // 2
        is_outside = (centres < 0) | (
            centres << levels.clip(min=0)[:, None, None] >= np.reshape(size, (2, 1))
        )
        logits[seen.overview.size :][(is_outside[:, 0, :, None] | is_outside[:, 1, None]).ravel()] = -np.inf
        if (best := int(logits.argmax())) < seen.overview.size:
            cell = np.array(divmod(best, seen.overview.shape[1]))
            position = np.array([self.levels[1], *(CHILD_STRIDE * cell - self.patch // 2)])
        else:
            parent, row, column = np.unravel_index(best - seen.overview.size, seen.children[1:].shape)
            position = np.array([levels[parent], starts[parent, 0, row], starts[parent, 1, column]])
        is_spent = logits[best] == -np.inf  # in a scene so small that all of it has been read
        position = seen.positions[-1] if is_spent and len(seen.positions) > 1 else position
        facts = self._facts(seen, terms, log_belief, logits, position[0] == self.levels[-1])
        nats = 0.0 if is_spent else self._nats(facts, log_belief)
        is_firm = self._sureness(log_belief) >= self.sure
        has_little_left = nats * (self.steps - len(seen.positions)) <= self.spare_gain
        return Step(position, logits, facts, nats, bool(is_spent or (is_firm and has_little_left)))

    def _promises(self, logits: Array) -> Array:
        """Among several labels, one find settles a class, so a crowded one must not take all the reads."""
        return logits - self._votes(logits).clip(min=0) * self.tally.is_several

    def _sureness(self, log_belief: Array) -> float:
        return self.tally.sureness(log_belief)

    def _votes(self, logits: Array) -> Array:
        return log_sum(logits.reshape(-1, logits.shape[-1]), 0)

    def _facts(self, seen: Seen, terms: Array, log_belief: Array, logits: Array, is_finest: bool) -> Array:
        """A read gains more if the belief is in doubt and rests on what is unread, and it checks that."""
        read, unread = (
            log_sum((part + self.tally.log_prior)[self.tally.has_evidence > 0])
            for part in self.tally.parts(terms)
        )
        peak = max(float(logits.max()), FAINTEST)
        return np.array(
            [
                1,
                math.log(entropy(self.tally.log_chances(log_belief)) + 1e-6),
                max(-np.logaddexp(0, read - unread), FAINTEST),
                peak - max(float(log_sum(logits)), peak),
                -np.logaddexp(0, -peak),
                math.log(len(seen.positions)),
                is_finest,
            ]
        )

    def _nats(self, facts: Array, log_belief: Array) -> float:
        return min(math.exp(facts @ self.gain), math.log(len(log_belief)))

    def _open(self, seen: Seen) -> Array:
        overview, reach = seen.overview.copy(), self.patch // 2
        for level, *corner in seen.positions.tolist():
            if level == self.levels[1]:
                rows, columns = (
                    slice(max(0, -(-start // CHILD_STRIDE)), max(0, (start + self.patch) // CHILD_STRIDE + 1))
                    for start in corner
                )
                overview[rows, columns] = -np.inf
        if not seen.children[1:].size:
            return overview.ravel()
        levels, starts = self._children(seen)
        # A child is near a read if its row is and its column is, which spares comparing every pair.
        is_near = abs(starts[..., None] - seen.positions[:, 1:].T[:, None]) <= reach
        rows, columns = (is_near & (levels[:, None] == seen.positions[:, 0])[:, None, None]).swapaxes(0, 1)
        reads = rows.astype(np.float32) @ columns.astype(np.float32).swapaxes(1, 2)
        return np.append(overview, np.where(reads > 0, np.float32(-np.inf), seen.children[1:]))

    def _children(self, seen: Seen) -> tuple[Array, Array]:
        """For each patch that was read, its children's level, and their tops and lefts (patches, 2, side)."""
        patches, side = seen.positions[1:], seen.children.shape[1]
        hop = self.levels[1] - self.levels[2] if side else 0
        offsets = CHILD_STRIDE * np.arange(side) - self.patch // 2
        return patches[:, 0] - hop, (patches[:, 1:, None] << hop) + offsets


def named(votes: Array) -> Array:
    """From votes (..., classes): nearly 1 for a patch's best class, if that is over 5%, and else 0.

    Three faint finds must outweigh one sure one, so the count is not of probabilities.
    """
    return sigmoid(2 * votes.max(axis=-1, keepdims=True) + 6) * np.exp(log_softmax(3 * votes))


def counted(chances: Array, overlaps: Array) -> Array:
    """The sum of chances (n, classes). Each adds only what it has over the earlier ones that it overlaps."""
    earlier = np.where(np.tril(overlaps, -1)[..., None], chances, 0).max(axis=1, initial=0)
    return (chances - earlier).clip(min=0).sum(axis=0)


def are_near(first: Array, second: Array, reach: int) -> Array:
    """Whether positions (..., 3) are at one level, and at most `reach` apart along both axes."""
    level, down, across = (abs(first[..., axis] - second[..., axis]) for axis in range(3))
    return (level == 0) & (down <= reach) & (across <= reach)


def log_sum(logs: Array, axis: int | None = None) -> Array:
    """log Σ exp. It is about −1e5 for nothing."""
    peak = logs.max(axis=axis, keepdims=True, initial=-1e5)
    return np.log(np.exp(logs - peak).sum(axis=axis).clip(min=1)) + peak.squeeze(axis)


def log_softmax(logits: Array) -> Array:
    return logits - log_sum(logits, -1)[..., None]


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def entropy(log_belief: Array) -> float:
    return float(-np.exp(log_belief) @ log_belief)
