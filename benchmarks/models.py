"""The benchmark models. Each function fetches or builds its model once, and returns the file's path.

    python benchmarks/models.py     # prints the paths

They need huggingface_hub, all but MiniLM need torch, and ResNet-18 also needs safetensors.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

CACHE = user_cache_path("exactop") / "models"
MINILM_DIMS = {"batch_size": 1, "sequence_length": 128}


def minilm(file: str = "model.onnx") -> Path:
    """all-MiniLM-L6-v2 as published: opset 11, with symbolic sizes. Load it with `dims=MINILM_DIMS`."""
    path = CACHE / "minilm" / "onnx" / file
    if not path.exists():
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}", local_dir=CACHE / "minilm")
    return path


def resnet18() -> Path:
    """ResNet-18 with timm's a1_in1k weights, exported from PyTorch for one 224×224 image."""
    return _exported("resnet18", _resnet18)


def network(name: str) -> Path:
    """One of those in networks.py, with seeded weights."""

    def build() -> tuple[Any, dict[str, Any]]:
        from networks import seeded

        return seeded(name)

    return _exported(name, build)


def _exported(name: str, build: Callable[[], tuple[Any, dict[str, Any]]]) -> Path:
    """`build` gives a PyTorch module and its example inputs, by name."""
    path = CACHE / f"{name}.onnx"
    if path.exists():
        return path
    import torch

    net, inputs = build()
    CACHE.mkdir(parents=True, exist_ok=True)
    # An interrupted export leaves no file.
    with tempfile.TemporaryDirectory(dir=CACHE) as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net,
            tuple(inputs.values()),
            Path(folder) / path.name,
            input_names=list(inputs),
            output_names=["logits"],
            opset_version=17,
            dynamo=False,  # the newer exporter needs onnxscript too
        )
        return (Path(folder) / path.name).replace(path)


def _resnet18() -> tuple[Any, dict[str, Any]]:
    import torch
    from safetensors.torch import load_file
    from torch import nn

    def conv(channels: int, filters: int, kernel: int, stride: int) -> nn.Conv2d:
        return nn.Conv2d(channels, filters, kernel, stride, padding=kernel // 2, bias=False)

    # The attributes have the names that the checkpoint uses.
    class Block(nn.Module):
        def __init__(self, channels: int, filters: int, stride: int) -> None:
            super().__init__()
            self.conv1, self.bn1 = conv(channels, filters, 3, stride), nn.BatchNorm2d(filters)
            self.conv2, self.bn2 = conv(filters, filters, 3, 1), nn.BatchNorm2d(filters)
            shortcut = [conv(channels, filters, 1, stride), nn.BatchNorm2d(filters)] if stride > 1 else []
            self.downsample = nn.Sequential(*shortcut)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            y = self.bn1(self.conv1(x)).relu()
            return torch.relu(self.bn2(self.conv2(y)) + self.downsample(x))

    def layer(channels: int, filters: int, stride: int) -> nn.Sequential:
        return nn.Sequential(Block(channels, filters, stride), Block(filters, filters, 1))

    layers = {
        "conv1": conv(3, 64, 7, 2),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, padding=1),
        "layer1": layer(64, 64, 1),
        "layer2": layer(64, 128, 2),
        "layer3": layer(128, 256, 2),
        "layer4": layer(256, 512, 2),
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, 1000),
    }
    net = nn.Sequential()
    for name, module in layers.items():
        net.add_module(name, module)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net.eval(), {"image": torch.zeros(1, 3, 224, 224)}


# What gives each model's file, and its open sizes.
MODELS: dict[str, tuple[Callable[[], Path], dict[str, int]]] = {
    "MiniLM": (minilm, MINILM_DIMS),
    "MiniLM, int8": (partial(minilm, "model_quantized.onnx"), MINILM_DIMS),
    "ViT": (partial(network, "vit"), {}),
    "Llama-style decoder": (partial(network, "llama"), {}),
    "ResNet-18": (resnet18, {}),
    "MobileNet-style": (partial(network, "mobilenet"), {}),
    "Style transfer": (partial(network, "stylist"), {}),
    "Bidirectional LSTM": (partial(network, "tagger"), {}),
    # These four were chosen after the recipes were tuned.
    "Whisper-style encoder": (partial(network, "listener"), {}),
    "GPT-2-style decoder": (partial(network, "long_gpt"), {}),
    "ConvNeXt-style": (partial(network, "convnext"), {}),
    "Speech denoiser, GRU": (partial(network, "denoiser"), {}),
}

if __name__ == "__main__":
    print(*(fetch() for fetch, _ in MODELS.values()), sep="\n")
