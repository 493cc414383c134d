"""Trains a small transformer to continue counting, in plain PyTorch and with vecc's ops, and compares the losses."""

import argparse

import torch
import torch.nn.functional as F
from layers import Plain, WithVecc
from torch import nn

VOCABULARY, WIDTH, HEADS, HIDDEN, LONGEST = 101, 64, 4, 176, 48


class Block(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers
        self.attention_norm, self.mlp_norm = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(WIDTH))
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up, self.down = nn.Linear(WIDTH, 2 * HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x, cosines, sines):
        q, k, v = self.qkv(self.layers.rms_norm(x, self.attention_norm)).unflatten(-1, (3, HEADS, -1)).unbind(-3)
        q, k = self.layers.rotary(q, cosines, sines), self.layers.rotary(k, cosines, sines)
        attended = F.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (q, k, v)), is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.layers.rms_norm(x, self.mlp_norm)).chunk(2, -1)
        return x + self.down(self.layers.swiglu(gate, up))


class Transformer(nn.Module):
    def __init__(self, layers, depth):
        super().__init__()
        self.layers = layers
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.blocks = nn.ModuleList(Block(layers) for _ in range(depth))
        self.norm = nn.Parameter(torch.ones(WIDTH))
        angles = torch.arange(LONGEST)[:, None] * torch.logspace(0, -3, WIDTH // HEADS // 2)
        self.cosines, self.sines = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, tokens, targets):
        x, length = self.embedding(tokens), tokens.shape[1]
        for block in self.blocks:
            x = block(x, self.cosines[:length], self.sines[:length])
        return self.layers.cross_entropy(self.head(self.layers.rms_norm(x, self.norm)), targets).mean()


def train(layers, steps, depth=2, backend=None):
    """The loss at each step. The batches differ in length."""
    torch.manual_seed(0)
    model = Transformer(layers, depth)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    call = torch.compile(model, fullgraph=True, dynamic=True, backend=backend) if backend else model
    losses = []
    for step in range(steps):
        text = (torch.randint(VOCABULARY, (7, 1)) + torch.arange(LONGEST - 5 * (step % 3))) % VOCABULARY
        loss = call(text[:, :-1].contiguous(), text[:, 1:].contiguous())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--backend", default="inductor", help="for torch.compile")
    steps, depth, backend = vars(parser.parse_args()).values()
    plain = train(Plain(), steps, depth)
    eager, compiled = train(WithVecc(), steps, depth), train(WithVecc(), steps, depth, backend)
    print("step   PyTorch      vecc  compiled")
    for step, losses in enumerate(zip(plain, eager, compiled, strict=True)):
        print(f"{step:4}", *(f"{loss:9.5f}" for loss in losses))
    torch.testing.assert_close([eager, compiled], [plain, plain], rtol=1e-4, atol=0)
    print("the losses match")


if __name__ == "__main__":
    main()
