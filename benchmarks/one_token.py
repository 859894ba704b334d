"""One token of a 4-bit decoder with SmolLM2-135M's shape and seeded weights, beside other runtimes.

The model has the form that onnxruntime-genai's builder saves. Each runtime updates its cache in place.
llama.cpp is timed if `llama-bench` is on the path and the package `gguf` is installed.
"""

import importlib.util
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import contenders
import numpy as np
import onnx
from race import Contender, race
from whole_models import compile_seconds, in_new_process

import codegen
import refimpl

LAYERS, WIDTH, HEADS, SHARED_HEADS, HEAD, HIDDEN, WORDS = 30, 576, 9, 3, 64, 1536, 49152
BLOCK = 32  # weights that share a scale
ROOM, PAST = 512, 300  # tokens that the cache can hold, and that it does
DIMS = {"batch": 1, "new": 1, "room": ROOM}
TOLERANCE = 1e-3  # of logits whose deviation is about 1, from ONNX Runtime's at its default accuracy


def decoder(accuracy_level=0, layers=LAYERS):
    random, ms = np.random.default_rng(0), "com.microsoft."
    angles = np.arange(ROOM)[:, None] * 1e5 ** -(np.arange(0, HEAD, 2) / HEAD)
    weights = {"cos": np.cos(angles).astype("f4"), "sin": np.sin(angles).astype("f4")}
    weights |= {"axis": np.int64([1]), "one": np.int64(1), "table": random.random((WORDS, WIDTH), "f4") - 0.5}

    def product(name, x, terms, columns):
        shape = columns, terms // BLOCK
        codes = np.frombuffer(random.bytes(columns * terms // 2), np.uint8)
        weights[f"{name}_codes"] = codes.reshape(*shape, -1)
        signs = random.choice([-1, 1], shape)
        weights[f"{name}_scales"] = (signs * random.uniform(0.1, 0.3, shape) / terms**0.5).astype("f4")
        sizes = f"K = {terms}, N = {columns}, block_size = {BLOCK}, accuracy_level = {accuracy_level}"
        return f"{name} = {ms}MatMulNBits <{sizes}> ({x}, {name}_codes, {name}_scales)"

    def gain(name):
        weights[f"{name}_gain"] = random.uniform(0.5, 1.5, WIDTH).astype("f4")
        return f"{name}_gain"

    def norm(name, total, residual, x):
        op = f"{ms}SkipSimplifiedLayerNormalization <epsilon = 1e-5>"
        return f'{name}, "", "", {total} = {op} ({residual}, {x}, {gain(name)})'

    lines = [
        "ones = ReduceSum (mask, axis)  last = Sub (ones, one)  lengths = Cast <to = 6> (last)",
        "shape = Shape (mask)  columns = Gather (shape, one)  total = Cast <to = 6> (columns)",
        f"sum0 = Gather (table, ids)  x0 = SimplifiedLayerNormalization (sum0, {gain('x0')})",
    ]
    attention = f"{ms}GroupQueryAttention <num_heads = {HEADS}, kv_num_heads = {SHARED_HEADS}, do_rotary = 1>"
    for n in range(layers):
        lines += [
            product(f"qkv{n}", f"x{n}", WIDTH, (HEADS + 2 * SHARED_HEADS) * HEAD),
            f"mixed{n}, present_key{n}, present_value{n} = {attention} "
            f'(qkv{n}, "", "", past_key{n}, past_value{n}, lengths, total, cos, sin)',
            product(f"out{n}", f"mixed{n}", HEADS * HEAD, WIDTH),
            norm(f"y{n}", f"middle{n}", f"sum{n}", f"out{n}"),
            product(f"gate{n}", f"y{n}", WIDTH, HIDDEN),
            product(f"up{n}", f"y{n}", WIDTH, HIDDEN),
            f"open{n} = Sigmoid (gate{n})  act{n} = Mul (gate{n}, open{n})  gated{n} = Mul (act{n}, up{n})",
            product(f"down{n}", f"gated{n}", HIDDEN, WIDTH),
            norm(f"x{n + 1}", f"sum{n + 1}", f"middle{n}", f"down{n}"),
        ]
    lines.append(product("logits", f"x{layers}", WIDTH, WORDS))
    caches = [f"{kind}{n}" for n in range(layers) for kind in ("key", "value")]
    past, present = (
        ", ".join(f"float[batch, {SHARED_HEADS}, room, {HEAD}] {when}_{each}" for each in caches)
        for when in ("past", "present")
    )
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> '
        f"decoder (int64[batch, new] ids, int64[batch, room] mask, {past}) "
        f"=> (float[batch, new, {WORDS}] logits, {present}) {{ {' '.join(lines)} }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), k) for k, x in weights.items())
    return model


def _save(path, accuracy_level):
    onnx.save(decoder(accuracy_level), path)


def arrays(layers=LAYERS):
    """The inputs, and the outputs, in which each present is its past."""
    random, shape = np.random.default_rng(1), (1, SHARED_HEADS, ROOM, HEAD)
    caches = [random.standard_normal(shape, "f4") for _ in range(2 * layers)]
    mask = (np.arange(ROOM)[None] <= PAST).astype("i8")
    return [np.int64([[1234]]), mask, *caches], [np.empty((1, 1, WORDS), "f4"), *caches]


def _ours(path, threads):
    inputs, outputs = arrays()
    return [codegen.compile(refimpl.load(path, dims=DIMS), threads=threads).bind(*inputs, out=outputs)]


def _onnx_runtime(path, threads):
    session, (inputs, outputs) = contenders.session(path, threads), arrays()
    bound = session.io_binding()
    for bind, ports, given in (
        (bound.bind_input, session.get_inputs(), inputs),
        (bound.bind_output, session.get_outputs(), outputs),
    ):
        for port, array in zip(ports, given, strict=True):
            bind(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def way(held=inputs):
        session.run_with_iobinding(bound)
        return outputs

    return [way]


def _save_gguf(path):
    """Q4_0 blocks are a float16 scale and 16 bytes of codes. The table of words is also the last product."""
    import gguf

    random, file = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(WORDS)
    file.add_context_length(ROOM)
    file.add_block_count(LAYERS)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(HIDDEN)
    file.add_head_count(HEADS)
    file.add_head_count_kv(SHARED_HEADS)
    file.add_layer_norm_rms_eps(1e-5)
    shapes = {"attn_q": (HEADS * HEAD, WIDTH), "attn_output": (WIDTH, HEADS * HEAD)}
    shapes |= dict.fromkeys(["attn_k", "attn_v"], (SHARED_HEADS * HEAD, WIDTH))
    shapes |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    matrices = {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in shapes.items()}
    for name, (rows, terms) in (matrices | {"token_embd": (WORDS, WIDTH)}).items():
        blocks = random.integers(0, 256, (rows, terms // BLOCK, 2 + BLOCK // 2), np.uint8)
        blocks[..., :2] = np.float16([0.2 / terms**0.5]).view(np.uint8)
        file.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    for name in ["output", *(f"blk.{n}.{part}" for n in range(LAYERS) for part in ("attn", "ffn"))]:
        file.add_tensor(f"{name}_norm.weight", np.ones(WIDTH, "f4"))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def llama_seconds(folder, threads):
    """The least of its samples, each of which is the mean of a few tokens."""
    path, tokens = folder / "decoder.gguf", 4
    _save_gguf(path)
    options = {"-m": path, "-t": threads, "-p": 0, "-n": tokens, "-d": PAST, "-r": 10, "-o": "json"}
    command = ["llama-bench", *(str(word) for option in options.items() for word in option)]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return min(result["samples_ns"]) * 1e-9 / tokens


def run(threads, quick=False):
    """With `quick`, compiling is not timed."""
    with (
        tempfile.TemporaryDirectory() as name,
        Contender(threads) as ours,
        Contender(threads) as exact,
        Contender(threads) as rounding,
    ):
        folder = Path(name)
        paths = {level: str(folder / f"level{level}.onnx") for level in (0, 4)}
        for level, path in paths.items():
            in_new_process(_save, path, level)
        (got,) = ours.prepare(_ours, paths[0], threads)
        (expected,) = exact.prepare(_onnx_runtime, paths[0], threads)
        (rounded,) = rounding.prepare(_onnx_runtime, paths[4], threads)
        for one, other in zip(got, expected, strict=True):
            np.testing.assert_allclose(one, other, rtol=0, atol=TOLERANCE)
        racing = {"exactop": ours, "ONNX Runtime": exact, "ONNX Runtime, accuracy_level=4": rounding}
        times = race(racing, rounds=15)
        if shutil.which("llama-bench") and importlib.util.find_spec("gguf"):
            times["llama.cpp, Q4_0"] = llama_seconds(folder, threads)
        print(f"\n## token: ms after {PAST} tokens, {threads} threads\n")
        print("| Runtime | ms | Its time over ours |\n|---|--:|--:|")
        for runtime, seconds in times.items():
            print(f"| {runtime} | {seconds * 1e3:.2f} | {seconds / times['exactop']:.2f} |")
        apart = [np.abs(each[0] - expected[0]).max() for each in (got, rounded)]
        print(
            f"\nLogits differ from ONNX Runtime's by {apart[0]:.1e}, and its own at level 4 by {apart[1]:.1e}"
        )
        if not quick:
            cache = str(folder / "cache")
            print(f"Compiling: {in_new_process(compile_seconds, paths[0], DIMS, cache):.1f} s")
