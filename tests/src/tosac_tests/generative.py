"""Small models with several methods, and sequences of calls for them."""

import torch
from torch import nn
from torch.export import export

from tosac_tests.judging import net

WIDTH, PROMPT = 32, 4


class CachedAttention(nn.Module):
    """One causal attention layer. It writes its keys and values into a cache, at the positions that it is given."""

    def __init__(self, heads: int = 2, head_width: int = WIDTH // 2, slots: int = 16) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.qkv, self.out = nn.Linear(heads * head_width, 3 * heads * head_width), nn.Linear(heads * head_width, 8)
        self.register_buffer("keys", torch.zeros(1, heads, slots, head_width))
        self.register_buffer("values", torch.zeros(1, heads, slots, head_width))

    def forward(self, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        self.keys.index_copy_(2, positions, k)
        self.values.index_copy_(2, positions, v)
        allowed = torch.arange(self.keys.shape[2]) <= positions[:, None]
        attended = nn.functional.scaled_dot_product_attention(q, self.keys, self.values, allowed)
        return self.out(attended.transpose(1, 2).flatten(2))

    def sequence(self, steps: int = 4) -> list[tuple[str, tuple[torch.Tensor, ...]]]:
        """A reset, a prompt, and that many tokens."""
        width = self.heads * self.head_width
        tokens = [("decode", (torch.randn(1, 1, width), torch.tensor([PROMPT + i]))) for i in range(steps)]
        return [("reset", ()), ("prefill", (torch.randn(1, PROMPT, width), torch.arange(PROMPT))), *tokens]

    def methods(self) -> dict[str, torch.export.ExportedProgram]:
        return {name: export(self, inputs) for name, inputs in self.sequence(1)[1:]}

    def expected(self, calls: list[tuple[str, tuple[torch.Tensor, ...]]]) -> list[torch.Tensor]:
        """The eager result of each call but the resets. The cache is left empty."""
        results = []
        with torch.no_grad():
            for name, inputs in [*calls, ("reset", ())]:
                if name == "reset":
                    self.keys.zero_(), self.values.zero_()
                else:
                    results.append(self(*inputs))
        return results


def writer_and_reader(initial: float = 0.5) -> dict[str, nn.Module]:
    """`write` only stores a value and returns nothing, and `read` only uses it."""

    def write(model: nn.Module, x: torch.Tensor) -> None:
        model.memory.copy_(model.layer(x))

    def read(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
        return model.layer(model.memory * 2 + x)

    bodies = {"write": write, "read": read}
    memory = torch.full((4, 8), initial)
    return {name: net(body, layer=nn.Linear(8, 8), memory=memory) for name, body in bodies.items()}
