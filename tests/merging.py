"""Defenses that send another number of vectors."""

import torch
from torch.nn.functional import normalize

from osnip_bench import ResizingDefense


class Merge(ResizingDefense):
    """The means of neighbouring pairs."""

    result_version = 1

    noise: float = 0.0
    """The length of noise, over the mean's own."""

    def perturb(self, embeddings, key):
        means = torch.stack([pair.mean(0) for pair in embeddings.split(2)])
        return means + self.noise * means.norm(dim=1, keepdim=True) * normalize(key.normal_like(means))


class Decoys(ResizingDefense):
    """A random token after every second one."""

    result_version = 1

    def perturb(self, embeddings, key):
        table, draw = self.context.table, key.generator()
        return torch.cat([torch.cat([pair, table[draw.integers(len(table))][None]]) for pair in embeddings.split(2)])
