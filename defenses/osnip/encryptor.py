"""The encryptor. The paper describes no network, so this one is ours."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

KEY_SIZE = 64


class Encryptor(nn.Module):
    """With u the embedding at length √d, the output points along u + A·u + W₂·gelu(W₁·u + W_k·k) + B·k.

    Its length is the embedding's (eq. 17), or `length` for every token if that is given.
    """

    def __init__(self, width: int, hidden: int, keyed: bool = True, length: float | None = None) -> None:
        super().__init__()
        self.keyed, self.length = keyed, length
        self.a = nn.Linear(width, width, bias=False)
        self.w1 = nn.Linear(width, hidden)
        self.w2 = nn.Linear(hidden, width, bias=False)
        nn.init.zeros_(self.a.weight)
        nn.init.zeros_(self.w2.weight)
        if keyed:
            self.wk = nn.Linear(KEY_SIZE, hidden, bias=False)
            self.b = nn.Linear(KEY_SIZE, width, bias=False)
            # Not zero: neither the cosine nor the distance between two keys has a gradient at the identity.
            nn.init.normal_(self.b.weight, std=0.01)
        else:
            nn.init.normal_(self.a.weight, std=0.08 / width**0.5)

    def forward(self, h: Tensor, k: Tensor) -> Tensor:
        """Embeddings `[..., tokens, width]` and a key for each prompt `[..., KEY_SIZE]`, to `[..., tokens, width]`."""
        u = normalize(h, dim=-1) * h.shape[-1] ** 0.5
        hidden, direction = self.w1(u), u + self.a(u)
        if self.keyed:
            hidden, direction = hidden + self.wk(k).unsqueeze(-2), direction + self.b(k).unsqueeze(-2)
        direction = normalize(direction + self.w2(gelu(hidden)), dim=-1)
        return direction * (torch.linalg.vector_norm(h, dim=-1, keepdim=True) if self.length is None else self.length)
