"""Small torch programs. `forward` names its inputs from INPUTS, and returns many results."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

INPUTS = {
    "x": lambda: torch.randn(3, 4),
    "y": lambda: torch.randn(3, 4),
    "v": lambda: torch.randn(4),
    "s": lambda: torch.randn(()),
    "cube": lambda: torch.randn(2, 3, 4),
    "image": lambda: torch.randn(1, 4, 5, 6),
    "quat": lambda: F.normalize(torch.randn(3, 4), dim=-1),
    "half": lambda: torch.randn(3, 4).half(),
    "double": lambda: torch.randn(3, 4).double(),
    "n": lambda: torch.randint(-9, 10, (3, 4)),
    "small": lambda: torch.randint(1, 6, (3, 4), dtype=torch.int32),
    "byte": lambda: torch.randint(0, 256, (3, 4), dtype=torch.uint8),
    "index": lambda: torch.randperm(3)[:2],
    "mask": lambda: torch.rand(3, 4) > 0.5,
}
Results = list[Tensor]


class Arithmetic(nn.Module):
    def forward(self, x: Tensor, y: Tensor, v: Tensor, s: Tensor) -> Results:
        unit, positive = x.tanh() * 0.9, y.abs() + 0.5
        odd = torch.stack([x[0] / 0, x[1].log(), x[2]])
        # fmt: off
        return [
            -x, x.sign(), x.sgn(), x.floor(), x.ceil(), x.round(), x.round(decimals=1), x.trunc(), x.fix(), x.frac(),
            positive.sqrt(), positive.rsqrt(), x.exp(), x.exp2(), x.expm1(), positive.log2(), positive.log10(),
            positive.log1p(), x.erf(), x.erfc(), x.sin(), x.cos(), unit.tan(), unit.asin(), unit.arccos(), x.atan(),
            x.sinh(), x.cosh(), x.asinh(), (positive + 1).acosh(), unit.atanh(), 2 / positive, x.square(), x.sinc(),
            x.deg2rad(), x.rad2deg(), x.logit(0.1), torch.special.expit(x), x.signbit(), x + v, x.add(y, alpha=2),
            x.sub(s, alpha=0.5), 1 - x, torch.rsub(x, y, alpha=3), x * s, x / positive, x // 0.3, x % 0.7, x % -0.7,
            x.div(0.3, rounding_mode="trunc"), x.fmod(positive), torch.remainder(2, positive), x**2, x**3, 2**x,
            positive**-0.5, positive**y, x.atan2(y), x.hypot(y), x.copysign(y), x.maximum(y), torch.min(x, y),
            x.logaddexp(y), x.xlogy(positive), x.heaviside(y), x.lerp(y, 0.3), x.lerp(y, v), x.addcmul(y, v, value=2),
            x.addcdiv(y, positive), x.clamp(-0.5, 0.5), x.clip(max=0.1), x.clamp(min=v), x.clamp_min(0), x.clamp_max(y),
            x < y, x <= 0, x > s, x >= v, x == x.relu(), x != x.relu(), x.isclose(y, atol=0.5), x.where(x > y, 0),
            torch.where(x > 0, 1.0, -1.0), x.masked_fill(y > 0, -2), x.masked_fill(y > 0, s), odd.isnan(), odd.isinf(),
            odd.isfinite(), odd.isposinf(), odd.isneginf(), odd.nan_to_num(), odd.nan_to_num(1, 2, -3),
            odd.fmax(y).clamp(max=9), y.fmin(odd).clamp(min=-9),
        ]
        # fmt: on


class Types(nn.Module):
    def forward(
        self, x: Tensor, s: Tensor, half: Tensor, double: Tensor, n: Tensor, small: Tensor, byte: Tensor, mask: Tensor
    ) -> Results:
        # TorchScript cannot trace `|` with a Python boolean.
        never = mask & ~mask if torch.jit.is_tracing() else False
        # fmt: off
        return [
            n + 0.5, n / small, n // small, n // -4, n % small, n.fmod(3), n.div(small, rounding_mode="trunc"), n * x,
            small + n, small * n[0, 0], small**2, 2**small, small**0.5, small.sqrt(), n.sin(), n.clamp(-1.5, 2),
            n.clamp(max=3), n.sum(), small.sum(0), n.float().mean(), small.cumsum(1), small.prod(1), n.abs(), n.relu(),
            byte + 200, byte * byte, byte - small, byte > 127.5, byte == n, ~byte, byte >> 2, n << 3, n & 6, n | small,
            n ^ 5, half + x, half * s, half * 1e5 * 1e-5 > 9, half + 0.1, half.softmax(-1), half @ half.T, half > s,
            half.sum(1), double + x, x * double[0, 0], double.exp(), double / 3, double @ double.T, n > 0.5, n == x,
            mask + mask, mask * x, mask + 1, mask / 2, ~mask, mask & (x > 0), mask | never, mask ^ (n > 0), mask.sum(),
            x.logical_and(n), n.logical_or(mask), n.logical_xor(x), n.logical_not(), torch.where(mask, n, x),
            torch.where(mask, half, 2), torch.where(mask, 1, 0), torch.cat([n, x, mask]), (x * 3).long(), n.bool(),
            x.to(half), x.type_as(n), x.to("cpu", torch.float64), x.bfloat16().float(), n.to(torch.int8), mask.float(),
            x.sum(1, dtype=torch.float64), x.softmax(0, dtype=torch.float64), torch.full_like(n, 2.7), n.any(0),
            byte.all(), n.maximum(x), torch.arange(4) * s, torch.tensor(2.5, dtype=torch.float64) * x,
            x.floor().float_power(2), n.sum(dtype=torch.float32), mask.long().argmax(1), mask.amax(0),
        ]
        # fmt: on


class Activations(nn.Module):
    def forward(self, x: Tensor, v: Tensor, cube: Tensor) -> Results:
        x = x * 3
        # fmt: off
        return [
            F.relu(x), F.relu6(x), F.elu(x), F.elu(x, 0.5), F.selu(x), F.celu(x, 2), F.leaky_relu(x), F.rrelu(x),
            F.leaky_relu(x, 0.2), F.prelu(cube, v[:3]), F.prelu(x, v[:1]), F.gelu(x), F.gelu(x, approximate="tanh"),
            F.silu(x), F.mish(x), x.sigmoid(), F.softplus(x), F.softplus(x, 2, 1), F.hardtanh(x), F.hardtanh(x, -2, 3),
            F.hardsigmoid(x), F.hardswish(x), F.hardshrink(x), F.softshrink(x, 1), F.tanhshrink(x), F.softsign(x),
            F.threshold(x, 0.5, -7), F.logsigmoid(x), F.glu(x), cube.softmax(1), F.log_softmax(cube, -1),
            F.softmin(x, 0), F.dropout(x, 0.5, False), F.dropout1d(cube, 0.5, False), F.alpha_dropout(x, 0.5, False),
        ]
        # fmt: on


class Movement(nn.Module):
    def forward(self, x: Tensor, y: Tensor, v: Tensor, s: Tensor, cube: Tensor, image: Tensor) -> Results:
        # fmt: off
        results = [
            cube.view(-1, 4), cube.mT.reshape(6, 4), cube.flatten(1), s.flatten(), x.ravel(), x.unflatten(1, (2, -1)),
            image.squeeze(), image.squeeze((0, 1)), x[None, :, None], cube.permute(2, 0, 1), x.t(), x.T.contiguous(),
            cube.movedim(0, -1), cube.movedim((0, 1), (2, 0)), cube.swapaxes(0, 1), v.expand(2, -1), s.expand_as(x),
            v.broadcast_to(3, 4), x.T.reshape_as(y), cube[1, ::2, -3:], cube[..., -1], x.narrow(1, -3, 2), x.diagonal(1),
            cube.diagonal(-1, 2, 1), v.unfold(0, 2, 1), x.as_strided((2, 2), (5, 2), 1), *x.split(3, 1),
            *x.split([1, 2]), *v.chunk(3), *cube.unbind(1), *v.tensor_split(3), *x.tensor_split([1, 3], 1),
            torch.cat([x, y], -1), torch.cat([x, torch.empty(0)]), torch.stack([x, y], 2), torch.hstack([v, s]),
            torch.vstack([x, v]), torch.dstack([x, y]), torch.column_stack([x.T, v]), cube.flip(0, 2), x.fliplr(),
            x.roll(1), cube.roll((1, -5), (1, 2)), v.repeat(2, 2), x.tile(2), v.repeat_interleave(2), x.tril(),
            x.repeat_interleave(2, 0), cube.triu(1), v.diag(), x.diag(-1), x.diag_embed(1), x.diff(), x.diff(2, 0),
            F.pad(x, (1, -1, 2, 0), value=3), F.pad(cube, (2, 1), "reflect"), F.pad(image, (1, 2, 0, 1), "replicate"),
            F.pad(cube, (1, 2), "circular"), F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[:, :, 1:], 2),
            *torch.meshgrid(v, x[:, 0], indexing="ij"), *torch.meshgrid(v, x[:, 0], indexing="xy"),
            *torch.broadcast_tensors(x, v), torch.atleast_2d(v), x.slice_scatter(y[:, :2], 1, 1, None, 2),
            x.select_scatter(v, 0, 1), torch.zeros(2), torch.ones_like(x), x.new_full((2,), 3), x.new_zeros(1, 2),
            torch.arange(1, 2, 0.3), torch.arange(5, 0, -2), torch.linspace(-1, 2, 5), torch.eye(2, 3),
            torch.tensor([[1.0, 2.0]]) * s, x.rot90(), cube.rot90(-1, (2, 0)), *x.hsplit(2), *x.vsplit([1]),
        ]
        # fmt: on
        return [result + s for result in results]


class Indexing(nn.Module):
    def forward(self, x: Tensor, y: Tensor, cube: Tensor, index: Tensor, small: Tensor, mask: Tensor) -> Results:
        columns, chosen = small.long() % 4, torch.tensor([True, False, True])
        assigned, masked = x.clone(), x.clone()
        assigned[index, 1:] = y[:2, :3]
        assigned[[0, 2], [1, 3]] += 5
        masked[mask] = 7
        masked[mask[:, 0]] = y[0]
        # fmt: off
        return [
            x[index], x[:, [3, -4]], x[index, index], cube[:, index[:, None], index], cube[index % 2, :, index],
            cube[1, :, index], x[chosen], x.index_select(1, index), x.gather(1, columns[:2]),
            x.take_along_dim(columns[:1], 1), x.take(columns), F.embedding(index, x), F.one_hot(index, 4), assigned,
            masked, x.index_put((index * 0,), y[:2], accumulate=True), x.scatter(1, columns[:, :1], y),
            x.scatter(1, columns, 2.0), x.scatter_add(1, columns, y), x.scatter_reduce(1, columns, y, "amax"),
            x.scatter_reduce(1, columns, y, "mean", include_self=False), x.index_add(0, index, y[:2], alpha=2),
            x.index_copy(0, index, y[:2]), x.index_fill(1, index, -1), *x.topk(2), *x.topk(1, 0, False), *x.sort(0),
            x.argsort(descending=True), torch.bucketize(x, torch.tensor([-1.0, 0.0, 1.0])), *x.median(1),
            torch.searchsorted(x.sort().values, y, right=True), x[:, torch.nonzero(chosen)[:, 0]], *x.kthvalue(2),
        ]
        # fmt: on


class Assignments(nn.Module):
    """`x[key] = number` as LEAPP records it: through the positions that the key selects."""

    def forward(self, x: Tensor, s: Tensor, mask: Tensor, index: Tensor) -> Results:
        positions = torch.arange(12).reshape(3, 4)
        chosen = [positions[mask], positions[mask[:, 0]], positions[1:, mask[0]], positions[index]]
        return [x.reshape(-1).index_put((each.reshape(-1),), s.reshape(-1)).reshape(3, 4) for each in chosen]


class Reductions(nn.Module):
    def forward(self, x: Tensor, y: Tensor, v: Tensor, s: Tensor, cube: Tensor, mask: Tensor) -> Results:
        # fmt: off
        return [
            x.sum(), s.sum(0), cube.sum((0, -1), keepdim=True), cube.mean(), cube.mean(1), x.prod(), x.prod(0), x.max(),
            *x.max(1), *x.min(0, keepdim=True), cube.amax((1, 2)), x.amin(), *x.aminmax(dim=1), x.argmax(), x.argmin(0),
            mask.any(), mask.all(1), mask.count_nonzero(), x.var(), x.var(1, unbiased=False), x.std(0, correction=0.5),
            *torch.var_mean(x, 1), *torch.std_mean(x), x.logsumexp(1), x.norm(), x.norm(1, 0), x.norm(dim=-1, p=3),
            torch.linalg.norm(x, dim=1, keepdim=True), torch.linalg.norm(x), torch.linalg.vector_norm(x, float("inf")),
            F.normalize(x), x.cumsum(0), x.cumprod(1), x.trace(), F.cosine_similarity(x, y), F.pairwise_distance(x, y),
            torch.cdist(x, y), x @ v, v @ v, cube @ x.T, x.mm(y.T), cube.bmm(cube.mT), x.mv(v), v.dot(v), x.inner(y),
            v.outer(x[:, 0]), torch.addmm(v, x.T, y, beta=2, alpha=3), torch.addmv(s, x, v), F.linear(cube, x, v[:3]),
            torch.baddbmm(s, cube, cube.mT, beta=0), torch.einsum("bij,kj->bik", cube, x), torch.tensordot(cube, x),
            torch.linalg.vecdot(x, y), torch.linalg.cross(x[:, :3], v[None, 1:]), torch.cross(x, y, dim=0),
            F.bilinear(x, y[:, :3], cube.mT, v[:2]), F.mse_loss(x, y), F.l1_loss(x, y, reduction="none"),
            *x.cummax(1), *x.cummin(0),
        ]
        # fmt: on


class Layers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # fmt: off
        self.planar = nn.ModuleList([
            nn.Conv2d(4, 2, 3, 2, 1), nn.Conv2d(4, 4, (2, 3), padding="same", dilation=(1, 2), groups=2, bias=False),
            nn.Conv2d(4, 1, 3, padding=1, padding_mode="circular"), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
            nn.Conv3d(1, 1, 2), nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AvgPool2d(2, divisor_override=3), nn.LPPool2d(2, 2),
            nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((2, 4)), nn.AdaptiveMaxPool2d((3, 2)), nn.BatchNorm2d(4),
            nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm([5, 6]), nn.LocalResponseNorm(2),
            nn.Upsample((3, 8)), nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Unfold(3, stride=3),
            nn.Upsample((2, 3), mode="bilinear", align_corners=True), nn.Upsample((3, 4), mode="nearest-exact"),
        ])
        self.linear = nn.ModuleList([
            nn.Conv1d(3, 2, 2, dilation=2), nn.ConvTranspose1d(3, 2, 2, 3), nn.MaxPool1d(2, 1), nn.AvgPool1d(3, 1, 1),
            nn.AdaptiveAvgPool1d(3), nn.BatchNorm1d(3, affine=False), nn.BatchNorm1d(3, track_running_stats=False),
            nn.InstanceNorm1d(3, track_running_stats=True), nn.RMSNorm(4), nn.LayerNorm(4, elementwise_affine=False),
            nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)), nn.Upsample(scale_factor=2, mode="linear"),
        ])
        # fmt: on
        for tensor in self.state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.2, 1)

    def forward(self, image: Tensor, cube: Tensor) -> Results:
        unbatched = self.linear[0](cube[0])
        return [unbatched, *(layer(image) for layer in self.planar), *(layer(cube) for layer in self.linear)]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True, dropout=0.5)
        self.gru, self.plain = nn.GRU(4, 4), nn.RNN(4, 3, nonlinearity="relu", bias=False)
        self.projected = nn.LSTM(4, 3, proj_size=2)
        self.cells = nn.ModuleList([nn.LSTMCell(4, 4), nn.GRUCell(4, 4), nn.RNNCell(4, 4, bias=False)])

    def forward(self, cube: Tensor, x: Tensor, y: Tensor) -> Results:
        sequence, state = self.lstm(cube)
        cells = [*self.cells[0](x, (y, -y)), self.cells[1](x, y), self.cells[2](x[0])]
        return [sequence, *state, *self.gru(cube, x[None]), *self.plain(x), self.projected(cube)[0], *cells]


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.MultiheadAttention(4, 2, batch_first=True)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 1)
        self.layer = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True, norm_first=True)
        self.decoder = nn.TransformerDecoderLayer(4, 2, 6, activation="gelu", batch_first=True, norm_first=True)

    def forward(self, cube: Tensor, image: Tensor, x: Tensor, mask: Tensor) -> Results:
        attend, seen = F.scaled_dot_product_attention, mask[:, :3] & torch.tensor([[True], [False], [True]])
        causal = nn.Transformer.generate_square_subsequent_mask(3)
        padding = torch.tensor([[False, False, True], [False, True, True]])
        return [
            attend(cube, cube, cube, is_causal=True),
            attend(cube, x, x, seen),
            attend(cube, cube, cube, x[:, :3], scale=0.3),
            attend(image, image[:, :2], image[:, 2:], enable_gqa=True),
            *self.heads(cube, cube, cube),
            self.heads(cube, -cube, cube * 2, padding, need_weights=False)[0],
            self.encoder(cube),
            self.layer(cube, causal < 0, padding),
            *self.heads(cube, cube, cube, padding, average_attn_weights=False),
            self.decoder(cube, -cube, tgt_mask=causal, tgt_is_causal=True),
        ]


class InPlace(nn.Module):
    """Writes must show through every view of the same memory, and through no copy."""

    def forward(self, x: Tensor, y: Tensor, v: Tensor, n: Tensor, mask: Tensor) -> Results:
        base = x.clone()
        row, flat, turned, same = base[1], base.reshape(-1), base.T, base.contiguous().float()
        copies = [base.T.reshape(-1), base.T.contiguous(), base.double(), base.to(torch.float32, copy=True)]
        before = row * 1
        base[:, 1:3] = y[:, :2]
        row.mul_(2).add_(v, alpha=2)
        turned[0].clamp_(-0.5, 0.5)
        flat[::5] = 1
        base.diagonal().neg_()
        left, right = base.chunk(2, 1)
        left += right
        base.unbind()[2].masked_fill_(mask[0], 3)
        F.dropout(base, 0.5, False)[0, 0] = v[0]
        copies[0].zero_()

        counts, flags, history, built = n.clone(), mask.clone(), y.clone(), torch.empty(2, 4)
        counts //= 2
        counts[0] = v * 3
        flags &= x > 0
        flags[1] |= y[1] > 0
        history[1:] = history[:-1].clone()
        history[0] = v
        history.unsqueeze_(0).transpose_(1, 2)
        built[0].fill_(2)
        torch.add(v, 1, out=built[1])
        activated = F.elu(F.relu(x - 0.5, inplace=True).sub_(0.5), inplace=True).sigmoid_().pow_(2).tril_()
        views = [base, row * 1, flat * 1, turned * 1, same * 1, right * 1]
        return [*views, *copies, before, counts, flags, history, built, activated]


class State(nn.Module):
    """Buffers that it writes last from one call to the next."""

    history: Tensor
    ticks: Tensor
    average: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("history", torch.randn(4, 3).T)
        self.register_buffer("ticks", torch.tensor(5))
        self.register_buffer("average", torch.ones(4), persistent=False)

    def forward(self, v: Tensor) -> Results:
        oldest = self.history[0].clone()
        self.history.copy_(self.history.roll(-1, 0))
        self.history[-1] = v
        self.ticks += 1
        self.average.lerp_(v, 0.25)
        return [oldest, self.history.flatten() * self.ticks, self.average * 1]


class Weights(nn.Module):
    """Weights that are tied, transposed, expanded, empty, or parts of one block as cuDNN lays them out."""

    strided: Tensor
    spread: Tensor
    nothing: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        block = torch.randn(40)
        self.block, self.part = nn.Parameter(block), nn.Parameter(block[7:19].view(4, 3).T)
        self.register_buffer("strided", torch.randn(6, 9)[::2, 1::2])
        self.register_buffer("spread", torch.randn(4).expand(3, 4), persistent=False)
        self.register_buffer("nothing", torch.zeros(3, 0))
        self.plain, self.order = torch.randn(4).half(), torch.tensor([2, 0, 3, 1])

    def forward(self, x: Tensor) -> Results:
        mixed = x * self.part + self.strided - self.spread + self.block[:4] + self.plain
        return [self.second(self.first(x)), torch.cat([mixed, self.nothing], 1)[:, self.order]]


class Control(nn.Module):
    """Blocks, branches and Python numbers that come from tensors."""

    def forward(self, x: Tensor, s: Tensor, index: Tensor) -> Results:
        with torch.enable_grad():
            doubled = x * 2
            doubled[0] += 1
        with torch.autocast("cpu", enabled=False):
            product = x @ doubled.T
        branched = torch.cond(s > 0, lambda x: (x.sin(), x.sum()), lambda x: (x.cos(), x.mean()), (x,))
        row = index[0].item()
        torch._check(row >= 0)
        torch._check(row < 3)
        return [product, *branched, x[row] * (row * 2 + 1), x * s.item()]


class Quaternions(nn.Module):
    def forward(self, quat: Tensor, x: Tensor) -> Results:
        w, axis, vector = quat[..., :1], quat[..., 1:], x[:, :3]
        twice = axis.cross(vector, dim=-1) * 2
        rotated = vector - w * twice + axis.cross(twice, dim=-1)
        along = axis * torch.bmm(axis.view(3, 1, 3), vector.view(3, 3, 1)).squeeze(-1)
        qw, qx, qy, qz = quat.unbind(-1)
        yaw = torch.atan2(2 * (qw * qz + qx * qy), 1 - 2 * (qy * qy + qz * qz))
        heading = torch.zeros_like(quat)
        heading[:, 0], heading[:, 3] = (yaw / 2).cos(), (yaw / 2).sin()
        wrapped = (yaw + 3 * torch.pi) % (2 * torch.pi) - torch.pi
        return [rotated, along, heading / heading.norm(dim=-1, keepdim=True).clamp(min=1e-9), wrapped]


class Batched(nn.Module):
    """Exported with a symbolic first axis."""

    def forward(self, x: Tensor, y: Tensor) -> Results:
        rows = x.shape[0]
        joined = torch.cat([x, y]).view(rows * 4, 2)
        return [joined, x.view(rows, 2, 2) / rows, torch.arange(rows)[:, None] + y, x.new_ones(rows // 2 + 1, 2)]


# fmt: off
PROGRAMS: list[type[nn.Module]] = [
    Arithmetic, Types, Activations, Movement, Indexing, Assignments, Reductions, Layers, Recurrent, Attention, InPlace,
    State, Weights, Control, Quaternions, Batched,
]
# fmt: on
