"""`grad` of a spec in PyTorch is what autograd gives, or is refused."""

import numpy as np
import pytest

import refimpl

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def straight_through(x):
    return (x + (x.round() - x).detach()) * x


def shifted(x):
    powers = (x - x.amax(-1, keepdim=True).detach()).exp()
    return powers / powers.sum(-1, keepdim=True)


def scale_without_gradient(x):
    with torch.no_grad():
        scale = x.abs().amax(-1, keepdim=True)
        scale.clamp_(min=0.1)
    return x / scale


@torch.no_grad()
def squared(x):
    return x * x


def enabled_again(x):
    with torch.no_grad():
        a = x.exp()
        with torch.enable_grad():
            b = x.sin()
        c, same = b * 2, x.contiguous()  # which is x itself
    return a * b + c * same


def in_inference_mode(x):
    with torch.inference_mode():
        y = x.exp()
    return x + y


def filled_without_gradient(x):
    table, y = torch.zeros_like(x), torch.zeros_like(x)
    with torch.no_grad():
        table[0] = x[1]
        torch.mul(table, x, out=y)
    y += x
    return y * x


def written_after_a_detach(x):
    y = x * 2
    row, old = y[0], y.detach()
    y.add_(x.sin())
    with torch.no_grad():
        top = row.max()
    return row * top + old


SPECS = [
    straight_through,
    shifted,
    scale_without_gradient,
    enabled_again,
    in_inference_mode,
    filled_without_gradient,
    written_after_a_detach,
    pytest.param(lambda x: x * squared(x), id="decorated"),
    pytest.param(lambda x: x * x.new_tensor(x) + torch.tensor(x), id="copied"),
    pytest.param(lambda x: x * x.data, id="data"),
    pytest.param(lambda x: x * torch.detach(x).detach().flip(0), id="twice"),
    pytest.param(lambda x: x * x.sum().item(), id="item"),
    pytest.param(lambda x: (x.sin(), x.cos().detach()), id="output"),
    pytest.param(lambda x: F.embedding(torch.tensor([0, 1, 1]), x, padding_idx=1), id="padding"),
]


def backward(spec, x, *cotangents, create_graph=False):
    results = torch.utils._pytree.tree_leaves(spec(x))
    pairs = [(y, g) for y, g in zip(results, cotangents, strict=True) if y.requires_grad]
    return torch.autograd.grad([y for y, _ in pairs], x, [g for _, g in pairs], create_graph=create_graph)[0]


def drawn(program):
    torch.manual_seed(0)
    return [torch.randn(x.shape, dtype=torch.float64).requires_grad_() for x in program.inputs]


def evaluated(program, tensors):
    inputs = {x.name: each.detach().numpy() for x, each in zip(program.inputs, tensors, strict=True)}
    return next(iter(refimpl.evaluate(program, inputs).values()))


def traced(spec):
    return refimpl.from_torch(spec, torch.zeros(2, 3, dtype=torch.float64))


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("spec", SPECS)
def test_the_gradient_stops_where_autograd_s_does_also_after_saving(spec, tmp_path):
    refimpl.save(forward := traced(spec), tmp_path / "forward.onnx")
    for program in map(refimpl.grad, [forward, refimpl.load(tmp_path / "forward.onnx")]):
        tensors = drawn(program)
        np.testing.assert_allclose(evaluated(program, tensors), backward(spec, *tensors).detach(), rtol=1e-12)


def test_it_stops_there_in_a_second_derivative():
    def spec(x):
        return x * x * x.detach()

    program = refimpl.grad(refimpl.grad(traced(spec)))
    x, g, h = tensors = drawn(program)
    (theirs,) = torch.autograd.grad(backward(spec, x, g, create_graph=True), x, h)
    np.testing.assert_allclose(evaluated(program, tensors), theirs, rtol=1e-12)


def test_a_backward_kernel_is_judged_by_it():
    def kernel(x, g):
        return g * (x + x.round())

    program = refimpl.grad(refimpl.from_torch(straight_through, torch.zeros(2, 9)))
    refimpl.assert_matches(kernel, program, arrays="torch", ranges={"x": (-50, 50)})
    assert refimpl.check(lambda x, g: g * x.round(), program, arrays="torch").verdict == "wrong"


@pytest.mark.parametrize(
    "spec",
    [lambda x: x.norm(dim=1), lambda x: x.norm(3, 1), lambda x: x.std(1), F.normalize, lambda x: F.pdist(x)],
)
def test_a_norm_of_zeros_has_a_gradient_of_zeros(spec):
    program = refimpl.grad(traced(spec))
    x, g = drawn(program)
    x.detach()[0] = 0
    np.testing.assert_allclose(evaluated(program, [x, g]), backward(spec, x, g), rtol=1e-9)


def judged(kernel, spec, *examples, **options):
    """The report on autograd's backward pass of a kernel."""

    def run(*tensors):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors[: len(examples)]]
        with torch.enable_grad():
            return torch.autograd.grad(kernel(*inputs), [x for x in inputs if x.requires_grad], tensors[-1])

    program = refimpl.grad(refimpl.from_torch(spec, *examples))
    return refimpl.check(run, program, arrays="torch", explain=False, **options)


@pytest.mark.parametrize(
    "spec", [lambda x: x.norm(dim=1), lambda x: x.std(1), lambda x: x.var(1), F.normalize]
)
def test_autograd_passes_on_norms_and_variances(spec):
    report = judged(spec, spec, torch.zeros(3, 8))
    assert report.ok, report


def test_the_gradient_of_an_embedding_gets_no_negative_index():
    report = judged(F.embedding, F.embedding, torch.zeros(6, dtype=torch.long), torch.zeros(5, 3))
    assert report.ok, report


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def spelled_out(q, k, v):
    scores = (q.float() @ k.float().mT * 8**-0.5).masked_fill(torch.ones(5, 5).triu(1) > 0, -torch.inf)
    return scores.softmax(-1).to(v.dtype) @ v


@pytest.mark.parametrize(("spec", "dtype"), [(attention, torch.bfloat16), (spelled_out, torch.float16)])
def test_flash_attention_s_backward_pass_passes(spec, dtype):
    def unscaled(q, k, v):
        return attention(q * 1.1 - q.detach() * 0.1, k, v)

    examples = [torch.zeros(1, 2, 5, 8, dtype=dtype)] * 3
    report = judged(attention, spec, *examples)
    assert report.ok, report
    assert judged(unscaled, spec, *examples).verdict == "wrong"


def test_it_passes_in_float32_where_one_key_has_all_the_weight():
    report = judged(attention, attention, *[torch.zeros(1, 2, 17, 16)] * 3, seed=3)
    assert report.ok and "'q' moved by 16384" in report.tried, report


def test_a_detach_adds_no_node():
    assert [node.op for node in traced(shifted).nodes] == ["max", "subtract", "exp", "sum", "divide"]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, g):
        return -g


reverse = Reversed.apply


def clamped_unseen(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(0, 1)
    return y


def rounded_in_its_data(x):
    y = x * 2
    y.data[0].round_()
    return y


def with_new_data(x):
    y = x * 2
    y.data = y.round()
    return y


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (lambda x: reverse(x).sin(), "autograd.Function Reversed has a backward of its own"),
        (clamped_unseen, "clamp_ writes to a tensor where autograd does not see it"),
        (rounded_in_its_data, "round_ writes to a tensor"),
        (with_new_data, r"assigns to a tensor's \.data"),
        (lambda x: F.embedding(torch.tensor([1, 1]), x, scale_grad_by_freq=True), "scale_grad_by_freq"),
    ],
)
def test_what_no_detach_expresses_is_refused_and_the_forward_pass_is_right(spec, words, tmp_path):
    refimpl.save(forward := traced(spec), tmp_path / "forward.onnx")
    (x,) = drawn(forward)
    np.testing.assert_allclose(evaluated(forward, [x]), spec(x).detach(), rtol=1e-12)
    for program in forward, refimpl.load(tmp_path / "forward.onnx"):
        with pytest.raises(refimpl.Unsupported, match=words):
            refimpl.grad(program)


def test_a_custom_function_of_a_constant_is_no_obstacle():
    weight = nn.Parameter(torch.full((3,), 2.0, dtype=torch.float64))
    program = refimpl.grad(traced(lambda x: x * reverse(weight)))
    np.testing.assert_array_equal(evaluated(program, tensors := drawn(program)), 2 * tensors[1].detach())


def test_tracing_leaves_the_mode_of_autograd_as_it_was():
    for mode in False, True:
        with torch.set_grad_enabled(mode):
            traced(scale_without_gradient)
            assert torch.is_grad_enabled() == mode


def test_a_recurrent_module_s_gradient_is_a_loop_that_matches_autograd():
    torch.manual_seed(0)
    module, x = nn.LSTM(3, 4, 2, bidirectional=True).double(), torch.randn(5, 2, 3).double().requires_grad_()
    backward = refimpl.grad(refimpl.from_torch(module, x.detach()))
    y, state = module(x)
    cotangents = [torch.randn_like(each) for each in (y, *state)]
    inputs = {
        value.name: each.detach().numpy()
        for value, each in zip(backward.inputs, (x, *cotangents), strict=True)
    }
    (ours,) = refimpl.evaluate(backward, inputs).values()
    np.testing.assert_allclose(ours, torch.autograd.grad((y, *state), x, cotangents)[0], 1e-9, 1e-12)
    assert "loop" in {node.op for node in backward.nodes}
