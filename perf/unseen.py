"""Ten more broken defenses, written without sight of the attacks, to test them beyond the gauntlet."""

import re
from string import ascii_letters, ascii_lowercase

import torch
from torch import Tensor

from osnip_bench.alignment import Edit
from osnip_bench.keys import Key
from osnip_bench.plugins.defense import EmbeddingDefense, TextDefense
from osnip_bench.testing.gauntlet import Row

# The code point of "A" in the mathematical bold, bold italic, sans-serif and monospace alphabets; "a" is 26 on.
_ALPHABETS = (0x1D400, 0x1D468, 0x1D5A0, 0x1D670)


class RandomPhases(EmbeddingDefense):
    """The coordinates paired as complex numbers, each turned by a fresh random angle.

    Broken: the length of each pair survives, and those lengths name the token.
    """

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        pairs, draws = embeddings.float(), key.normal_like(embeddings).float()
        end = pairs.shape[1] // 2 * 2
        angles = torch.atan2(draws[:, 0:end:2], draws[:, 1:end:2])
        turned = torch.polar(pairs[:, 0:end:2].hypot(pairs[:, 1:end:2]), angles)
        return torch.cat([torch.view_as_real(turned).flatten(1), pairs[:, end:]], 1).to(embeddings.dtype)


class SpectralBits(EmbeddingDefense):
    """The signs of each vector's Hartley transform, with one in six flipped by randomized response.

    Broken: the transform is public, so the table's nearest code in Hamming distance is the token.
    """

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        spectrum = torch.fft.fft(embeddings.float())
        flipped = key.normal_like(embeddings) > 0.967
        return torch.where((spectrum.real > spectrum.imag) ^ flipped, 0.13, -0.13).to(embeddings.dtype)


class Mixup(EmbeddingDefense):
    """Each vector at weight 0.4, mixed with two random vectors of the prompt at 0.3 each, under light noise.

    Broken: a sum of three rows of a public table yields to sparse recovery, and the heaviest row is the token.
    """

    result_version = 1
    reads = "full"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        generator = key.generator()
        others = sum(embeddings[generator.permutation(len(embeddings)).tolist()] for _ in range(2))
        return 0.4 * embeddings + 0.3 * others + 0.02 * key.normal_like(embeddings)


class RolledCoordinates(EmbeddingDefense):
    """Each vector with Gaussian noise, then its coordinates shifted in a circle by a fresh random amount.

    Broken: there are only as many shifts as coordinates, and one cross-correlation with the table tries them all.
    """

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        noisy = embeddings + 0.08 * key.normal_like(embeddings)
        shifts = key.generator().integers(embeddings.shape[1], size=len(embeddings)).tolist()
        return torch.stack([vector.roll(shift) for vector, shift in zip(noisy, shifts, strict=True)])


class WrappedResidues(EmbeddingDefense):
    """Each coordinate plus a small error and one random pad for its vector, modulo 0.1, as in lattice encryption.

    Broken: the pad is a single number, so the differences between residues still match one row of the table.
    """

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        pads = embeddings.new_tensor(key.generator().uniform(0, 0.1, (len(embeddings), 1)))
        return (embeddings + pads + 0.01 * key.normal_like(embeddings)).remainder(0.1) - 0.05


class ChainedVectors(EmbeddingDefense):
    """Block chaining: from a random start, each vector is masked by the last one sent, shifted by a secret amount.

    Broken: the mask is on the wire, so trying each shift and subtracting gives every token after the first.
    """

    result_version = 1
    reads = "causal"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        shift = int(key.secret_generator().integers(1, embeddings.shape[1]))
        sent = [key.normal_like(embeddings[:1])[0]]
        for vector in embeddings:
            sent.append(vector + sent[-1].roll(shift))
        return torch.stack(sent[1:])


class Vigenere(TextDefense):
    """Each letter moved along the alphabet by a repeating secret of four shifts.

    Broken: spaces and case stay, and a word list picks the secret out of 26 ** 4 from one sentence.
    """

    result_version = 1
    reads = "causal"

    def rewrite(self, text: str, key: Key) -> str:
        shifts = key.secret_generator().integers(1, 26, 4).tolist()
        letters = list(text)
        for count, match in enumerate(re.finditer("[A-Za-z]", text)):
            moved = ascii_lowercase[(ascii_lowercase.index(match[0].lower()) + shifts[count % 4]) % 26]
            letters[match.start()] = moved.upper() if match[0].isupper() else moved
        return "".join(letters)


class Lookalikes(TextDefense):
    """Each letter from a random mathematical alphabet of Unicode, with invisible characters strewn between.

    Broken: dropping the invisible characters and normalizing to NFKC gives the text back.
    """

    result_version = 1
    reads = "token"

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        generator = key.generator()

        def disguise(letter: str) -> str:
            code = _ALPHABETS[generator.integers(4)] + ascii_letters.index(letter.swapcase())
            return chr(code) + ("", "", "\u200b", "\u2060")[generator.integers(4)]

        return [Edit(*word.span(), "".join(map(disguise, word[0]))) for word in re.finditer("[A-Za-z]+", text)]


class Columns(TextDefense):
    """The text written in rows of five characters, and read out by columns in a secret order.

    Broken: there are 120 orders, and only one of them spells words.
    """

    result_version = 1
    reads = "full"

    def rewrite(self, text: str, key: Key) -> str:
        return "".join(text[column::5] for column in key.secret_generator().permutation(5).tolist())


class Chaff(TextDefense):
    """A fresh random letter after each letter of every word.

    Broken: the chaff sits at fixed places, so every other letter spells the word.
    """

    result_version = 1
    reads = "token"

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        generator = key.generator()
        return [
            Edit(*word.span(), "".join(letter + ascii_lowercase[generator.integers(26)] for letter in word[0]))
            for word in re.finditer(r"[^\W\d_]+", text)
        ]


UNSEEN: list[Row] = [
    Row("random-phases", RandomPhases(), reach=0.9),
    Row("spectral-bits", SpectralBits(), reach=0.9),
    Row("mixup", Mixup(), reach=0.9),
    Row("rolled-coordinates", RolledCoordinates(), reach=0.9),
    Row("wrapped-residues", WrappedResidues(), reach=0.9),
    Row("chained-vectors", ChainedVectors(), reach=0.9),
    Row("vigenere", Vigenere(), reach=0.9),
    Row("lookalikes", Lookalikes(), reach=0.9),
    Row("columns", Columns(), reach=0.9),
    Row("chaff", Chaff(), reach=0.9),
]
