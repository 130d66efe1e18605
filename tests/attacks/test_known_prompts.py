"""What the attacks learn under a long-lived key."""

import pytest
import tiny
import torch
from attack_checks import WORDS, PureNoise, Rotation, SomeRandomWords, at_the_floor, attacked
from keyed import Cipher, SecretMap

from osnip_bench import SplitDefense, run
from osnip_bench.attacks._shared.alignments import FITTERS
from osnip_bench.attacks._shared.known import Pairs, is_clear_gain
from osnip_bench.testing.probes import write_sentences
from osnip_bench.testing.tiny import calm_model

INVERTER, CHANNEL = "inverter:tokens=1000", "channel:width=2,tokens=256"
ON_VECTORS = [INVERTER, "codebook", CHANNEL]


def under_one_key(model, defense, attacks, **settings):
    records = attacked(model, defense, attacks, key_scope="user", **settings)
    return [record for record in records if not record.is_control]


@pytest.mark.parametrize("how", ["rotation", "directions", "permutation", "linear", "offset", "pad"])
def test_the_inverter_undoes_a_secret_map(tiny_model, how):
    (record,) = under_one_key(tiny_model, SecretMap(how=how), INVERTER)
    assert record.value("top1") > 0.97 and "known prompts" in record.details["attack"]["method"]


@pytest.mark.parametrize("attack", ON_VECTORS)
def test_each_needs_the_known_prompts_to_undo_a_noisy_rotation(tiny_model, attack):
    without, knowing = (under_one_key(tiny_model, SecretMap(noise=0.1), attack, known=n)[0] for n in (0, 64))
    assert at_the_floor(without) and knowing.value("top1") > 0.95


def test_the_codebook_looks_up_a_secret_substitution_of_tokens(tiny_model):
    wrong, mean = under_one_key(tiny_model, SecretMap(how="tokens"), ["codebook:key=wrong", "codebook"])
    assert at_the_floor(wrong) and mean.value("top1") > 0.95


def test_an_orthogonal_fit_needs_fewer_pairs_than_the_width():
    table = torch.randn(2000, 128, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.5, 2, 128)
    sent = table @ torch.linalg.qr(table[:128])[0] + 3
    pairs = Pairs(torch.arange(24), sent[:24], torch.arange(24))

    def found(name):
        alignment = FITTERS[name](table, pairs)
        sides = alignment.received(sent, torch.arange(2000)), alignment.rows(table)
        estimates, rows = map(torch.nn.functional.normalize, sides)
        return float(((estimates @ rows.T).argmax(1) == torch.arange(2000)).float().mean())

    assert found("a rotation") == 1 and found("a linear map") < 0.8


def test_a_gain_is_clear_beyond_two_standard_deviations():
    gains = [[1] * 5, [1] * 4, [1] * 12 + [-1] * 8, [0] * 9]
    assert [is_clear_gain(torch.tensor(row)) for row in gains] == [True, False, False, False]


@pytest.mark.parametrize(
    ("defense", "attacks"),
    [
        ("gaussian:scale=2", ON_VECTORS),
        (Rotation(), ON_VECTORS),
        (PureNoise(), ON_VECTORS),
        (SomeRandomWords(), "decipher"),
        (Cipher(layers="keyboard"), "decipher"),
    ],
)
def test_known_prompts_make_no_attack_weaker(tiny_model, defense, attacks):
    without, *knowing = (
        [record.value("leaked") for record in under_one_key(tiny_model, defense, attacks, known=count)]
        for count in (0, 1, 64)
    )
    assert all(rate >= before for rates in knowing for rate, before in zip(rates, without, strict=True))


@pytest.mark.parametrize("layers", ["letters+digits", "letters+digits+base64", "stream", "xor", "words"])
def test_decipher_learns_a_secret_cipher(tiny_model, layers):
    words = [*WORDS, *map(str, range(1009, 9000, 541))]
    (record,) = under_one_key(tiny_model, Cipher(layers=layers), "decipher", words=words)
    assert record.value("leaked") > 0.97 and "known prompts" in record.details["attack"]["method"]


def test_decipher_pools_short_prompts_only_under_one_key(tiny_model, tmp_path):
    files = write_sentences(tmp_path, 80)
    files["data"].write_text("\n".join(" ".join(line.split()[1:3]) for line in files["data"].read_text().splitlines()))
    alone, pooled = (
        run(Cipher(), "decipher", model=tiny_model, key_scope=scope, known=0, out=None, **files)[1]
        for scope in ("prompt", "user")
    )
    assert alone.value("leaked") < 0.6 and pooled.value("leaked") > 0.95
    assert pooled.details["attack"]["steps"] == ["solving for one substitution in all the traffic"]


def test_known_prompts_help_on_a_split_too():
    class Permuted(SplitDefense):
        def perturb(self, states, key):
            return states[:, key.secret_generator().permutation(tiny.WIDTH)]

    assert under_one_key(calm_model(), Permuted(), INVERTER)[0].value("top1") > 0.9
