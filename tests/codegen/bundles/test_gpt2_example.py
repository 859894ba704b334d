"""examples/gpt2, whose C program must generate the tokens that PyTorch does."""

import runpy
from pathlib import Path

import pytest

EXAMPLE = str(Path(__file__).parents[3] / "examples/gpt2/export.py")
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def libraries():
    """These tests are not among the `extras`, which neither install transformers nor download a model."""
    try:
        import torch  # noqa: F401
        import transformers  # noqa: F401
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")


def test_distilgpt2(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [EXAMPLE, str(tmp_path)])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "All 40 tokens are the same as PyTorch's." in capsys.readouterr().out


def test_a_random_model_up_to_the_end_of_its_cache(tmp_path):
    """Its weights are large, so that each token depends on all of the cache."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"vocab_size": 101, "n_positions": 32, "n_embd": 24, "n_layer": 2, "n_head": 3}
    model = GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)).eval()
    example = runpy.run_path(EXAMPLE)
    example["build"](model, tmp_path, 23)
    tokens = example["from_c"](tmp_path, [5, 9, 2], 20)
    assert tokens == example["from_pytorch"](model, [5, 9, 2], 20) and len(set(tokens)) > 5
