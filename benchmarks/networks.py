"""Small networks in plain torch.nn, written as people write them. `models.py` exports them."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self, width: int, heads: int, *, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        activation = nn.GELU("tanh" if causal else "none")
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        parts = self.qkv(x).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.merge(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(x)


class Gpt(nn.Module):
    """A decoder of four layers, 256 wide, from 128 tokens to the logits of 4,096 words."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(4096, 256), nn.Embedding(128, 256)
        self.blocks = nn.Sequential(*(Block(256, 4, causal=True) for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 4096, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.words(tokens) + self.places(torch.arange(tokens.shape[1]))))


class Vit(nn.Module):
    """A vision transformer of six layers, 192 wide, on the 16×16 patches of a 224×224 image."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 192, 16, stride=16)
        self.token = nn.Parameter(torch.randn(1, 1, 192) / 4)
        self.places = nn.Parameter(torch.randn(1, 197, 192) / 4)
        self.blocks = nn.Sequential(*(Block(192, 3, causal=False) for _ in range(6)))
        self.norm, self.head = nn.LayerNorm(192), nn.Linear(192, 1000)

    def forward(self, image: Tensor) -> Tensor:
        patches = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(image), -1, -1), patches], dim=1) + self.places
        return self.head(self.norm(self.blocks(x))[:, 0])


def conv_norm(channels: int, filters: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(filters)]


class Excite(nn.Module):
    """Scales each channel by a function of all the channels' means."""

    def __init__(self, width: int) -> None:
        super().__init__()
        squeeze, expand = nn.Conv2d(width, width // 4, 1), nn.Conv2d(width // 4, width, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), expand, nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


class Bottleneck(nn.Module):
    """An inverted residual. Those with a 5×5 kernel use hard swish and excitation, and the others ReLU6."""

    def __init__(self, channels: int, filters: int, kernel: int, stride: int) -> None:
        super().__init__()
        width, activation = 4 * channels, nn.Hardswish if kernel == 5 else nn.ReLU6
        layers = [*conv_norm(channels, width, 1), activation()]
        layers += [*conv_norm(width, width, kernel, stride, groups=width), activation()]
        layers += [Excite(width)] if kernel == 5 else []
        self.body = nn.Sequential(*layers, *conv_norm(width, filters, 1))
        self.adds = stride == 1 and channels == filters

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.adds else self.body(x)


def mobilenet() -> nn.Module:
    """Nine inverted residuals, on a 224×224 image."""
    layers, channels = [*conv_norm(3, 16, 3, 2), nn.Hardswish()], 16
    for filters, kernel, count in (24, 3, 2), (40, 5, 2), (80, 3, 3), (160, 5, 2):
        layers.append(Bottleneck(channels, filters, kernel, 2))
        layers += [Bottleneck(filters, filters, kernel, 1) for _ in range(count - 1)]
        channels = filters
    layers += [*conv_norm(160, 960, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Dropout(), nn.Linear(960, 1000))


class Unet(nn.Module):
    """Three levels on a 128×128 image. It comes back up by transposed conv, bilinear and nearest in turn."""

    def __init__(self) -> None:
        super().__init__()

        def twice(channels: int, filters: int) -> nn.Module:
            first, second = conv_norm(channels, filters, 3), conv_norm(filters, filters, 3)
            return nn.Sequential(*first, nn.ReLU(), *second, nn.ReLU())

        self.down = nn.ModuleList([twice(3, 16), twice(16, 32), twice(32, 64)])
        self.bottom = twice(64, 128)
        linear, nearest = (nn.Upsample(scale_factor=2, mode=mode) for mode in ("bilinear", "nearest"))
        self.grow = nn.ModuleList([nn.ConvTranspose2d(128, 64, 2, stride=2), linear, nearest])
        self.up = nn.ModuleList([twice(128, 32), twice(64, 16), twice(32, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.down:
            skips.append(layer(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for grow, layer in zip(self.grow, self.up, strict=True):
            x = layer(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class LlamaLayer(nn.Module):
    """Rotary positions, grouped heads of 64, and a gated MLP."""

    def __init__(self, width: int, groups: int, hidden: int) -> None:
        super().__init__()
        self.first, self.second = RmsNorm(width), RmsNorm(width)
        sizes = (width, 64 * groups, 64 * groups, width, hidden, hidden)
        self.q, self.k, self.v, self.merge, self.gate, self.up = (nn.Linear(width, x, False) for x in sizes)
        self.down = nn.Linear(hidden, width, False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        (batch, length, width), h = x.shape, self.first(x)
        q, k, v = (each(h).view(batch, length, -1, 64).transpose(1, 2) for each in (self.q, self.k, self.v))
        q, k = (t * cos + torch.cat([-t[..., 32:], t[..., :32]], -1) * sin for t in (q, k))
        share = q.shape[1] // k.shape[1]
        k, v = (t[:, :, None].expand(-1, -1, share, -1, -1).reshape(q.shape) for t in (k, v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).reshape(batch, length, width))
        h = self.second(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    """A decoder of four layers, 512 wide, from 1,024 tokens to the logits of the next among 4,096 words."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm, self.head = nn.Embedding(4096, 512), RmsNorm(512), nn.Linear(512, 4096, False)
        self.layers = nn.ModuleList(LlamaLayer(512, 2, 1408) for _ in range(4))
        self.register_buffer("rates", 1e4 ** -(torch.arange(32) / 32))

    def forward(self, tokens: Tensor) -> Tensor:
        angles = torch.arange(tokens.shape[1])[:, None] * self.rates
        x, angles = self.words(tokens), torch.cat([angles, angles], -1)
        for layer in self.layers:
            x = layer(x, angles.cos(), angles.sin())
        return self.head(self.norm(x)[:, -1])


class Stylist(nn.Module):
    """From a 128×128 image to one of 256×256: reflected borders, instance norms and a pixel shuffle."""

    def __init__(self) -> None:
        super().__init__()

        def conv(channels: int, filters: int, kernel: int, stride: int = 1) -> list[nn.Module]:
            return [nn.ReflectionPad2d(kernel // 2), nn.Conv2d(channels, filters, kernel, stride)]

        def normed(channels: int, filters: int, kernel: int, stride: int = 1) -> list[nn.Module]:
            return [
                *conv(channels, filters, kernel, stride),
                nn.InstanceNorm2d(filters, affine=True),
                nn.ReLU(),
            ]

        self.down = nn.Sequential(*normed(3, 16, 7), *normed(16, 32, 3, 2), *normed(32, 64, 3, 2))
        self.middle = nn.ModuleList(
            nn.Sequential(*normed(64, 64, 3), *normed(64, 64, 3)[:-1]) for _ in range(3)
        )
        grow = [nn.ConvTranspose2d(64, 32, 3, 2, 1, 1), nn.ReLU(), nn.Upsample(scale_factor=2)]
        self.up = nn.Sequential(*grow, *normed(32, 16, 3), *conv(16, 12, 3), nn.PixelShuffle(2), nn.Tanh())

    def forward(self, image: Tensor) -> Tensor:
        x = self.down(image)
        for block in self.middle:
            x = x + block(x)
        return self.up(x)


class Tagger(nn.Module):
    """Two bidirectional LSTM layers of 256 cells, on 150 frames of 80 features."""

    def __init__(self) -> None:
        super().__init__()
        self.cells, self.head = nn.LSTM(80, 256, 2, batch_first=True, bidirectional=True), nn.Linear(512, 40)

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.cells(frames)[0]).log_softmax(-1)


class Listener(nn.Module):
    """An encoder with Whisper-tiny's sizes, on ten seconds of sound: 1,000 frames of 80 features."""

    def __init__(self) -> None:
        super().__init__()
        first, second = nn.Conv1d(80, 384, 3, padding=1), nn.Conv1d(384, 384, 3, 2, padding=1)
        self.stem, self.places = nn.Sequential(first, nn.GELU(), second, nn.GELU()), nn.Embedding(500, 384)
        self.blocks = nn.Sequential(*(Block(384, 6, causal=False) for _ in range(4)), nn.LayerNorm(384))

    def forward(self, frames: Tensor) -> Tensor:
        return self.blocks(self.stem(frames).transpose(1, 2) + self.places.weight)


class LongGpt(nn.Module):
    """A GPT-2 of three layers, 384 wide, from 1,024 tokens to the logits of the next among 4,096 words."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(4096, 384), nn.Embedding(1024, 384)
        self.blocks = nn.Sequential(*(Block(384, 6, causal=True) for _ in range(3)), nn.LayerNorm(384))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.blocks(self.words(tokens) + self.places.weight)[:, -1] @ self.words.weight.T


class ChannelsLast(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class NextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.gain = (
            nn.Conv2d(width, width, 7, padding=3, groups=width),
            nn.Parameter(torch.rand(width, 1, 1)),
        )
        self.mlp = ChannelsLast(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gain * self.mlp(self.mix(x))


def convnext() -> nn.Module:
    """With ConvNeXt-atto's sizes, on a 224×224 image."""
    layers = [nn.Conv2d(3, 40, 4, 4), ChannelsLast(nn.LayerNorm(40))]
    for width, count in (40, 2), (80, 2), (160, 6), (320, 2):
        if width > 40:
            layers += [ChannelsLast(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        layers += [NextBlock(width) for _ in range(count)]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(320), nn.Linear(320, 1000)
    )


class Denoiser(nn.Module):
    """Two convolutions and two GRU layers of 320 cells, which mask 200 frames of a spectrum of 161 bins."""

    def __init__(self) -> None:
        super().__init__()
        first, second = nn.Conv2d(1, 16, (3, 5), (1, 2), (1, 2)), nn.Conv2d(16, 16, (3, 5), (1, 2), (1, 2))
        self.stem = nn.Sequential(first, nn.PReLU(16), second, nn.PReLU(16))
        self.cells, self.mask = nn.GRU(16 * 41, 320, 2, batch_first=True), nn.Linear(320, 161)

    def forward(self, frames: Tensor) -> Tensor:
        features = self.stem(frames[:, None]).transpose(1, 2).flatten(2)
        return frames * self.mask(self.cells(features)[0]).sigmoid()


# Each network, its input's name, and that input's shape.
NETWORKS = {
    "gpt": (Gpt, "tokens", (1, 128)),
    "llama": (Llama, "tokens", (1, 1024)),
    "vit": (Vit, "image", (1, 3, 224, 224)),
    "mobilenet": (mobilenet, "image", (1, 3, 224, 224)),
    "unet": (Unet, "image", (1, 3, 128, 128)),
    "stylist": (Stylist, "image", (1, 3, 128, 128)),
    "tagger": (Tagger, "frames", (1, 150, 80)),
    "listener": (Listener, "frames", (1, 80, 1000)),
    "long_gpt": (LongGpt, "tokens", (1, 1024)),
    "convnext": (convnext, "image", (1, 3, 224, 224)),
    "denoiser": (Denoiser, "frames", (1, 200, 161)),
}


def seeded(name: str) -> tuple[nn.Module, dict[str, Tensor]]:
    """A network in evaluation mode, and an example of its input.

    Its norms get random scales and shifts, and the statistics of the example, so that no layer is idle.
    """
    torch.manual_seed(0)
    make, kind, shape = NETWORKS[name]
    net, example = make(), torch.randint(4096, shape) if kind == "tokens" else torch.randn(shape)
    with torch.no_grad():
        for module in net.modules():
            if isinstance(module, nn.BatchNorm2d | nn.LayerNorm | nn.InstanceNorm2d):
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.2)
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1
        net(example)
    return net.eval(), {kind: example}
