"""Small modules for torch.jit.script. Each input's shape is in INPUTS, by its name."""

import itertools
from typing import Dict, List, NamedTuple, Optional, Tuple  # noqa: UP035

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# ruff: noqa: UP006, UP045
INPUTS = {"obs": (1, 6), "x": (3, 4), "y": (3, 4), "image": (1, 2, 6, 6), "window": (1, 3, 4)}


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ELU())]
    return nn.Sequential(*layers[:-1])


class Walker(nn.Module):
    """A normaliser, an LSTM whose state is in buffers, and an actor, as rsl_rl exports them."""

    def __init__(self) -> None:
        super().__init__()
        self.memory, self.actor, self.critic = nn.LSTM(6, 8), mlp(8, 5, 2), mlp(7, 1)
        self.register_buffer("mean", torch.randn(1, 6))
        self.register_buffer("hidden", torch.zeros(1, 1, 8))
        self.register_buffer("cell", torch.randn(1, 1, 8))

    def forward(self, obs: Tensor) -> Tensor:
        if self.training:
            raise RuntimeError("still learning")
        out, (hidden, cell) = self.memory((obs - self.mean).unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = hidden
        self.cell[:] = cell
        return self.actor(out.squeeze(0))

    @torch.jit.export
    def determinant(self, x: Tensor) -> Tensor:
        return torch.linalg.det(x)


class Twin(nn.Module):
    """A normaliser and an actor, which the benchmark times beside their ONNX export."""

    def __init__(self) -> None:
        super().__init__()
        self.actor, self.mean, self.deviation = mlp(6, 128, 64, 12), torch.randn(1, 6), torch.rand(1, 6)

    def forward(self, obs: Tensor) -> Tensor:
        return self.actor((obs - self.mean) / (self.deviation + 0.01))


class Attributes(nn.Module):
    """State that is assigned, and not written in place."""

    state: Tuple[Tensor, Tensor]
    last: Optional[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.cell, self.gru = nn.LSTMCell(6, 3), nn.GRU(6, 2)
        self.state, self.last = (torch.zeros(1, 3), torch.ones(1, 3)), None
        self.history, self.hidden = torch.zeros(3, 6), torch.zeros(1, 1, 2)
        self.ticks, self.time, self.gain = 0, 0.5, 2.0

    def forward(self, obs: Tensor) -> Tuple[Tensor, Tensor, Tensor, Tensor]:
        self.state = self.cell(obs, self.state)
        self.history = torch.cat([self.history[1:], obs])
        out, self.hidden = self.gru(obs[None], self.hidden)
        self.hidden.mul_(0.5)
        self.ticks += 1
        self.time += 0.02
        self.gain = self.gain
        self.last = out
        return self.state[1], self.history * self.gain, out, self.history[self.ticks % 3] * self.time


class Result(NamedTuple):
    mean: Tensor
    spread: Tensor


def shifted(x: Tensor, by: float = 1.5, scale: Optional[float] = None) -> Tensor:
    return x + by if scale is None else (x + by) * scale


class Language(nn.Module):
    """Loops, branches, containers and numbers."""

    order: List[int]
    scales: Dict[str, float]

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range(2)])
        self.heads = nn.ModuleDict({"left": nn.Linear(4, 1), "right": nn.Linear(4, 1)})
        self.order, self.scales, self.mode = [3, 1, 0, 2], {"a": 0.5, "b": -1e-3}, 'so "ft"\n'

    def summary(self, x: Tensor) -> Result:
        return Result(x.mean(0), x.std(0))

    def forward(self, x: Tensor, y: Tensor, steps: int = 3) -> Dict[str, Tensor]:
        assert x.dim() == 2 and x.shape == y.shape, "the shapes differ"
        for layer in self.layers:
            x = layer(x).tanh()
        for step in range(1, 2 * steps, 2):
            x = x + y * (step / 10) - step // 2
        turns, total = 0, 1.0
        while total < 20:
            turns, total = turns + 1, total * 2.5
            if turns > 10:
                break
        rows: List[Tensor] = []
        for position, row in enumerate(x.unbind(0)):
            if position == 1:
                continue
            rows.append(row * max(position, 1) + len(rows))
        rows.reverse()
        sizes = [size * 2 for size in x.shape][::-1]
        for name, scale in self.scales.items():
            y = y * scale if name in ["a", "c"] else y + scale
        with torch.no_grad():
            heads = torch.cat([head(x) for head in self.heads.values()], -1)
        summary, unused = self.summary(x), torch.linalg.det(x[:, :3])
        first, second = x.chunk(2, dim=1)
        largest, where = x.max(dim=1)
        return {
            "looped": x * turns + total,
            "rows": torch.stack(rows) / sizes[0] ** 0.5,
            "chosen": y[:, self.order] + torch.tensor([[1, 2, 3, 4]]) + torch.tensor(self.order, dtype=torch.float32),
            "heads": F.softplus(heads) if self.mode == 'so "ft"\n' else heads * unused,
            "summary": shifted(summary.mean, scale=2.0) + shifted(summary.spread, -1.0),
            "numbers": first * float(second.sum()) + x[int(where[0]) % 3, 0] + largest[1].item(),
            "clamped": y.clamp(float("-inf"), 0.1).masked_fill(y > 1, 1e20) + torch.arange(4) * round(2.5),
        }


class Layers(nn.Module):
    """Torch's own modules, whose code checks its arguments before it calls an operator."""

    def __init__(self) -> None:
        super().__init__()
        # fmt: off
        self.camera = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.GroupNorm(2, 4),
            nn.Upsample(scale_factor=2.0), nn.ConvTranspose2d(4, 2, 2), nn.AvgPool2d(2), nn.InstanceNorm2d(2),
            nn.ZeroPad2d(1), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.LayerNorm(8), nn.SiLU(),
        )
        self.history = nn.Sequential(
            nn.Conv1d(3, 3, 2), nn.BatchNorm1d(3), nn.LeakyReLU(), nn.GELU(), nn.Mish(), nn.SELU(), nn.PReLU(),
            nn.Hardtanh(), nn.Softsign(), nn.Softmax(-1), nn.Unflatten(1, (1, 3)),
        )
        # fmt: on
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 1)

    def forward(self, image: Tensor, window: Tensor) -> List[Tensor]:
        attended, _ = self.attention(window, window * 2, -window)
        return [self.camera(image), self.history(window), attended, self.encoder(window)]


class Extremes(nn.Module):
    """Infinities that must not become NaN, and integers that a double cannot hold."""

    def forward(self, x: Tensor, y: Tensor) -> List[Tensor]:
        up, down = x.masked_fill(x > 0.7, float("inf")), x.masked_fill(x > 0.7, float("-inf"))
        both, hidden, big = up.masked_fill(x < -0.7, float("-inf")), x[:, :3] > 0.3, 9007199254740993
        # fmt: off
        floats = [
            both.sigmoid(), both.tanh(), both.expm1(), F.elu(both), F.selu(both), F.celu(both, 0.5), F.leaky_relu(both),
            F.softplus(both), F.logsigmoid(both), F.hardtanh(both), F.hardsigmoid(both), F.softshrink(both),
            F.hardshrink(both), F.threshold(both, 0.1, 2.0), F.silu(up), F.mish(up), F.hardswish(up), up.sum(1),
            up.cumsum(1), up.mean(0), up.norm(2, 1), up.logsumexp(1), down.logsumexp(1), both.hypot(y), both.hypot(both),
            both.logaddexp(y), both.logaddexp(both), both.atan2(y), both.copysign(y), both.fmax(y), both.sign(),
            both.heaviside(y), both.round(), both.trunc(), both.erfc(), both.asinh(), y.xlogy(both.abs()), y / both,
            y.fmod(both), y.remainder(both), y // both, both.tril(), both[0].diag(), both.diag_embed(), up.trace(),
            both.sort(1)[0], both.topk(2)[0], both.median(1)[0], both.cummax(1)[0], both.clamp(-1.0), both.isclose(both),
            torch.addmm(both, y, torch.eye(4), beta=0), F.avg_pool1d(up, 2, 1, 1), F.max_pool1d(both, 2, 1, 1),
            F.scaled_dot_product_attention(x[None], y[None], y[None], hidden), F.pad(both, (1, 1)), up.lerp(up, 0.0).isnan(),
        ]
        whole = (x * 2).long() + big
        integers = [
            whole.clamp(big, big + 1), whole.masked_fill(x > 0, big + 2), torch.arange(big, big + 4) + x.long(),
            torch.full_like(whole, big), whole // 3, whole % 7, whole.add(x.long(), alpha=big), F.pad(whole, (1, 1)),
            whole.sum(0), (whole == big).long(), whole.abs(), whole.neg().sign(),
        ]
        # fmt: on
        return [value.float().nan_to_num(7.0, 8.0, -8.0) for value in floats] + integers


class Tuples(nn.Module):
    def forward(self, x: Tensor, state: Tuple[Tensor, Tensor]) -> Tuple[Result, Tuple[Tensor, None]]:
        return Result(x + state[0], x * state[1]), (x - 1, None)


class Noisy(nn.Module):
    def forward(self, x: Tensor) -> Dict[str, Tensor]:
        return {
            "plain": x * 2,
            "randn": torch.randn_like(x),
            "rand": torch.rand(3, 4),
            "randint": torch.randint(-2, 3, [3, 4]).float(),
            "normal": torch.normal(torch.full_like(x, 5.0), 2.0),
            "normal_": torch.empty(3, 4).normal_(1.0, 0.5),
            "uniform_": torch.empty(3, 4).uniform_(-1.0, 3.0),
            "exponential_": torch.empty(3, 4).exponential_(2.0),
            "bernoulli": torch.bernoulli(torch.full_like(x, 0.25)),
            "multinomial": torch.multinomial(torch.tensor([0.0, 3.0, 1.0]), 12, True).float(),
            "randperm": torch.randperm(12).float(),
        }


class Branching(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x if bool(x.sum() > 0) else -x


class Unknown(nn.Module):
    def forward(self, x: Tensor) -> Tuple[Tensor, Tensor]:
        return x + 1, torch.linalg.det(x[:, :3]) * 2


class Growing(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.seen = torch.zeros(1, 4)

    def forward(self, x: Tensor) -> Tensor:
        self.seen = torch.cat([self.seen, x])
        return self.seen.sum(0)


VERIFIED: list[type[nn.Module]] = [Walker, Twin, Attributes, Language, Layers, Extremes]
# These have no trace: they are refused, or have tests of their own.
OTHERS: list[type[nn.Module]] = [Tuples, Noisy, Branching, Unknown, Growing]
