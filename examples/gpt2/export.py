"""Makes a bundle of one decoding step of GPT-2, builds generate.c with it, and compares with PyTorch.

It needs `pip install torch transformers`, make and a C compiler. README.md says more.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch

import codegen
import refimpl


class Step(torch.nn.Module):
    """One token in, and the logits of the next one out. Each layer has a cache of keys and one of values.

    A cache has a row for each position. It comes back with the new row in it, so it can be updated in place.
    """

    def __init__(self, model, context):
        super().__init__()
        self.gpt, self.head, self.context = model.transformer, model.lm_head, context
        self.heads, self.layers = model.config.n_head, model.config.n_layer
        self.width = model.config.n_embd // self.heads
        # A position past the cache's end is then a bad index, which the kernels report.
        self.places = torch.nn.Embedding.from_pretrained(self.gpt.wpe.weight[:context].clone())

    def examples(self):
        token, position = torch.zeros(1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
        caches = [torch.zeros(self.heads, self.context, self.width) for _ in range(2 * self.layers)]
        return token, position, *caches

    def forward(self, token, position, *caches):
        x = self.gpt.wte(token) + self.places(position)
        later, updated = torch.arange(self.context) > position, {}
        for layer, block in enumerate(self.gpt.h):
            query, key, value = block.attn.c_attn(block.ln_1(x)).view(3, self.heads, 1, self.width)
            keys = updated[f"keys{layer}"] = caches[2 * layer].index_copy(1, position, key)
            values = updated[f"values{layer}"] = caches[2 * layer + 1].index_copy(1, position, value)
            scores = (query @ keys.mT * self.width**-0.5).masked_fill(later, -torch.inf)
            x = x + block.attn.c_proj((scores.softmax(-1) @ values).view(1, -1))
            x = x + block.mlp(block.ln_2(x))
        return {"logits": self.head(self.gpt.ln_f(x))[0], **updated}


def build(model, folder, context):
    step, start = Step(model, context).eval(), time.perf_counter()
    codegen.bundle(refimpl.from_torch(step, *step.examples()), folder, name="gpt2")
    written = time.perf_counter()
    caches = ", ".join(f"cache[{at}]" for at in range(2 * step.layers))
    (folder / "caches.h").write_text(f"#define CACHE_COUNT {2 * step.layers}\n#define CACHES {caches}\n")
    if not (folder / "generate.c").exists():  # which you may have edited
        shutil.copy(Path(__file__).with_name("generate.c"), folder)
    subprocess.run(["make", "-s", "MAIN=generate.c"], cwd=folder, check=True)
    print(f"bundle: {written - start:.1f} s, make: {time.perf_counter() - written:.1f} s")
    print(f"weights.bin: {(folder / 'weights.bin').stat().st_size / 1e6:.0f} MB")


def from_c(folder, prompt, count):
    command = [folder.absolute() / "run", folder / "weights.bin", str(count), *map(str, prompt)]
    return [int(word) for word in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()]


def from_pytorch(model, prompt, count):
    """By the model's own `generate`, which shares nothing with `Step` but the layers."""
    model.generation_config.eos_token_id = None  # generate.c does not stop early
    given, start = torch.tensor([prompt]), time.perf_counter()
    tokens = model.generate(
        given, attention_mask=torch.ones_like(given), max_new_tokens=count, do_sample=False
    )
    print(f"PyTorch: {(time.perf_counter() - start) / count * 1e3:.1f} ms a token")
    return tokens[0, len(prompt) :].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the bundle goes")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on the hub, or its folder")
    parser.add_argument("--prompt", default="The best way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--context", type=int, default=128, help="how many tokens the cache holds")
    options = parser.parse_args()

    from transformers import AutoTokenizer, GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(options.model, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt)
    if not 0 < len(prompt) < len(prompt) + options.tokens <= options.context <= model.config.n_positions:
        parser.error(
            f"the prompt ({len(prompt)} tokens) and --tokens must each be at least 1, and fit --context "
            f"together, which may be up to {model.config.n_positions}"
        )
    build(model, options.folder, options.context)
    ours = from_c(options.folder, prompt, options.tokens)
    theirs = from_pytorch(model, prompt, options.tokens)
    print(tokenizer.decode(prompt + ours))
    if ours != theirs:
        sys.exit(f"PyTorch gives other tokens:\n{tokenizer.decode(prompt + theirs)}")
    print(f"All {len(ours)} tokens are the same as PyTorch's.")


if __name__ == "__main__":
    main()
