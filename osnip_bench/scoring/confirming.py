"""Tells the secrets that got out from those that matched by chance, over a whole run. docs/attacks.md has the rules."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from ..data.prompts import Prompt
from ..records.schema import Sample
from .chance import CONFIRMED, NOTE, Note, read_holders, read_notes
from .conversations import by_conversation
from .elsewhere import key_of
from .recovery import Ratio
from .secrets import HALF, WHOLE, first_marks, marks_of

UNLIKELY = 1e-4
"""Matches count if chance would give as many, of one type, less often than this."""
UNCHANGED = 0.05
"""The same for a value that was sent as it stands and cannot be sent again, as no fresh draw could show it to recur."""
DRAWS = 8
PASSING = 0.02
"""With over this share of the words recovered, the reconstructions are no mere noise."""
POOL = 0.05
"""With over this share of the stand-ins made of other secrets' words, they come from a list that the data shares."""

Redraw = Callable[[Sample, int], Sample]
"""Sends a sample's prompt again under the fresh key of that number, and attacks it."""


class _Seen(NamedTuple):
    row: int
    place: int
    note: Note
    first: int
    """The place of the secret's first mark. It has several if it has several types."""


def confirmed(
    samples: Sequence[Sample], prompts: Sequence[Prompt], redraw: Redraw | None, given: Sequence[Prompt] = ()
) -> list[Sample]:
    """Copy the samples, with the rates that limits read in place of their notes.

    A secret that was sent for another row is added to its own row's rates. Where `prompts` were also searched for the
    other secrets of their conversations, `given` has them with only their own.
    """
    samples = _with_secrets_sent_elsewhere(samples, prompts)

    @cache  # one fresh draw of a prompt serves all its secrets
    def redrawn(row: int, draw: int) -> dict[int, Note]:
        return read_notes(redraw(samples[row], draw).values) if redraw else {}

    by_type: dict[str, list[_Seen]] = defaultdict(list)
    for row, sample in enumerate(samples):
        if notes := read_notes(sample.values):
            marks = marks_of(prompts[sample.index])
            firsts = first_marks(marks)
            for place, note in notes.items():
                by_type[marks[place].type].append(_Seen(row, place, note, firsts[place]))
    values = [_without_notes(sample.values) for sample in samples]
    is_noise, hidden = _is_noise(samples), _hidden(samples, "exposed")
    distinct = [seen.note for group in by_type.values() for seen in group if seen.place == seen.first]
    drawn = _draws([note for note in distinct if not note.share], is_noise)
    counted: set[tuple[int, int, str]] = set()
    outcomes = {
        (seen.row, seen.place): {rate for rate, least in (("secret", WHOLE), ("exposed", HALF)) if share >= least}
        for group in by_type.values()
        for seen in group
        if (share := max(seen.note.share, seen.note.dismissed))
    }
    for kind, group in by_type.items():
        out = [seen for seen in group if seen.note.share]
        others = [seen.note for seen in group if not seen.note.share]
        # A type with too few hidden secrets to show what replaces them is taken to be treated like the rest.
        tries = _draws(others, is_noise) if _hidden(samples, f"exposed/{kind}") > 1 else drawn / max(hidden, 1)
        pooled = _from_pool(others)
        expected = [_expected(seen.note, tries, pooled, is_noise) for seen in out]
        bound = _explained_above(expected)
        doubts = sum(mean > bound for mean in expected)
        for seen, mean in zip(out, expected, strict=True):
            if mean <= bound:
                is_leak = True
            elif redraw:
                is_leak = _recurs(seen, redrawn, max(mean, doubts) / max(tries, 1), doubts)
            else:
                is_leak = seen.note.share == 1 and not is_noise and mean <= UNCHANGED
            if is_leak:
                _count(values[seen.row], kind, seen, counted)
                outcomes[seen.row, seen.place].update(_rates(seen.note))
    samples = [sample.model_copy(update={"values": new}) for sample, new in zip(samples, values, strict=True)]
    return by_conversation(samples, given or prompts, prompts, outcomes)


def _with_secrets_sent_elsewhere(samples: Sequence[Sample], prompts: Sequence[Prompt]) -> list[Sample]:
    chances = {
        (sample.key, key_of(prompts[row].text[start:end])): chance
        for sample in samples
        for row, start, end, chance in read_holders(sample.values)
    }
    return [_credited(sample, prompts[sample.index], chances) for sample in samples] if chances else list(samples)


def _credited(sample: Sample, prompt: Prompt, chances: dict[tuple[int, str], float]) -> Sample:
    """Count each of the sample's secrets that is out whole in another row under the same key."""
    sample, notes, marks = sample.model_copy(deep=True), read_notes(sample.values), marks_of(prompt)
    values = sample.values
    for place, (mark, first) in enumerate(zip(marks, first_marks(marks), strict=True)):
        note, chance = notes.get(place, Note()), chances.get((sample.key, key_of(mark.value)))
        if mark.span is None or chance is None or note.share >= WHOLE:
            continue
        for rate, least in (("secret", WHOLE), ("exposed", HALF)):
            for name in (rate, f"{rate}/{mark.type}") if place == first else (f"{rate}/{mark.type}",):
                values[name] = values[name][0] + (max(note.share, note.dismissed) < least), values[name][1]
        if note.share:  # what its own row gave away must count no less
            chance = min(chance, note.by_stand_in)
        # The share is under 1, as it was not sent unchanged in its own place.
        out = Note(share=WHOLE, maskable=1, by_stand_in=chance, by_noise=chance)
        values |= {f"{NOTE}/{place}/{name}": (number, 1.0) for name, number in vars(out).items()}
        if sample.saved:
            sample.saved["secrets"][place] = (*sample.saved["secrets"][place][:3], "leaked")
    return sample


def _without_notes(values: dict[str, Ratio]) -> dict[str, Ratio]:
    """Drop the notes, and start each confirmed rate at 0 of the secrets that `secret` counts."""
    kept = {name: share for name, share in values.items() if name.partition("/")[0] != NOTE}
    for name, (_, whole) in values.items():
        rate, slash, kind = name.partition("/")
        if rate == "secret":
            kept |= {f"{new}{slash}{kind}": (0.0, whole) for new in CONFIRMED}
    return kept


def _count(values: dict[str, Ratio], kind: str, seen: _Seen, counted: set[tuple[int, int, str]]) -> None:
    """Add a match to each rate. `counted` keeps a secret of two types from counting twice among all secrets."""
    for rate in _rates(seen.note):
        for name in (rate, f"{rate}/{kind}"):
            if (seen.row, seen.first, name) not in counted:
                counted.add((seen.row, seen.first, name))
                values[name] = values[name][0] + 1, values[name][1]


def _rates(note: Note) -> list[str]:
    counts = {"secret_confirmed": note.share >= WHOLE, "exposed_confirmed": True, "exposed_maskable": note.maskable}
    return [rate for rate, count in counts.items() if count]


def _total(samples: Sequence[Sample], name: str) -> Ratio:
    shares = [sample.values[name] for sample in samples if name in sample.values]
    return sum(part for part, _ in shares), sum(whole for _, whole in shares)


def _hidden(samples: Sequence[Sample], name: str) -> float:
    part, whole = _total(samples, name)
    return whole - part


def _is_noise(samples: Sequence[Sample]) -> bool:
    """Say whether the attack recovered hardly a word, so that a match may be one of many random words."""
    has_positions = all("content" in sample.values for sample in samples)
    part, whole = _total(samples, "content" if has_positions else "leaked")
    if has_positions and (anywhere := _total(samples, "leaked"))[0] > 10 * PASSING * anywhere[1]:  # moved words
        return False
    return part <= PASSING * whole or (part < 5 and 2 * part < whole)


def _draws(notes: Sequence[Note], is_noise: bool) -> float:
    """Count the replacements that could have matched. The most frequent one may be a mask, and is left out."""
    counts = Counter(note.replacement for note in notes if note.replacement and (is_noise or note.same_shape))
    return counts.total() - max(counts.values(), default=0)


def _expected(note: Note, tries: float, pooled: Ratio, is_noise: bool) -> float:
    """Estimate how many matches as good as this one chance gives in the run, among secrets of its type."""
    if not note.maskable and not is_noise:  # the prompt's unmarked words give it away
        return 0.0
    chance = note.by_noise if is_noise else note.by_stand_in
    return chance * tries + (pooled[note.share < WHOLE] if chance else 0)


def _from_pool(others: Sequence[Note]) -> Ratio:
    """Estimate the whole and the half matches that stand-ins from a list give, from their matches with decoys."""
    alike = [note for note in others if note.decoys_half]
    if len({note.replacement for note in alike}) < 3 or len(alike) <= POOL * len(others):
        return 0.0, 0.0
    # Rare whole matches are estimated from the commoner halves: a value is whole if both of its halves are.
    half = sum(note.decoys_half for note in alike)
    return max(sum(note.decoys_whole for note in alike), half**2 / (4 * len(others))), half


def _explained_above(expected: Sequence[float]) -> float:
    """Find the weakest match that, with all stronger ones, is too many for chance. Return its expected count."""
    if not (ordered := sorted(filter(None, expected))):  # a match that is certain says nothing for the others
        return 0.0
    from scipy.special import gammainc  # gammainc(k, mean) is the Poisson chance of k or more

    unlikely = (mean for count, mean in enumerate(ordered, 1) if gammainc(count, mean) * count**2 <= UNLIKELY)
    return max(unlikely, default=0.0)


def _recurs(seen: _Seen, redrawn: Callable[[int, int], dict[int, Note]], chance: float, doubts: int) -> bool:
    """Say whether a match comes back on more fresh draws than `chance`, for each, would give."""
    from scipy.special import bdtrc  # bdtrc(k, n, p) is the binomial chance of more than k

    chance = min(max(chance, 0.01), 0.5)
    needed = next((count for count in range(1, DRAWS) if bdtrc(count - 1, DRAWS, chance) * doubts <= UNLIKELY), DRAWS)
    least, hits = WHOLE if seen.note.share >= WHOLE else HALF, 0
    for draw in range(DRAWS):
        note = redrawn(seen.row, draw).get(seen.place, Note())
        # A pseudonym that happens to resemble its value comes back unchanged, and that is no fresh draw.
        hits += note.share >= least and not (note.replacement and note.replacement == seen.note.replacement)
        if hits >= needed or hits + DRAWS - draw - 1 < needed:
            break
    return hits >= needed
