import pytest
import tiny
import torch
from torch.nn.functional import normalize
from toys import Words

from osnip_bench import Model, run
from osnip_bench.attacks.layer_table import LayerTable


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_it_equals_a_lookup_among_plain_passes(tiny_folders, architecture):
    model, seen = Model(tiny_folders(architecture), "cpu", "float32"), []

    class Watched(LayerTable):
        def recover_batch(self, views):
            guesses = super().recover_batch(views)
            seen.append((views[0].embeddings, guesses[0]))
            return guesses

    def alone(vectors):
        opening = model.embed(model.tokenizer.prefix).expand(len(vectors), -1, -1)
        inputs = torch.cat([opening, vectors[:, None]], dim=1)
        return model.network.hf(inputs_embeds=inputs, output_hidden_states=True).hidden_states[1][:, -1].double()

    control, _ = run("gaussian", Watched(), model=model, limit=2, out=None)
    (received, guesses), table = seen[-1], alone(model.table)
    cosines = (alone(received) - table.mean(0)) @ normalize(table - table.mean(0)).T
    assert torch.allclose(cosines.gather(1, guesses), cosines.topk(10).values, rtol=1e-4)
    assert control.value("top1") == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_reads_mild_noise_and_text_but_not_pure_noise(tiny_folder, dtype):
    defenses = ["gaussian:scale=0.1", "gaussian:cosine=0", Words(how="upper")]
    _, mild, noise, text = run(defenses, "layer-table", model=Model(tiny_folder, "cpu", dtype), limit=4, out=None)
    assert mild.value("top1") == text.value("leaked") == 1
    assert noise.value("top1") < 0.03
