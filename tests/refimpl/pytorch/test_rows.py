"""The rows against PyTorch itself, on the samples of its own `OpInfo` records."""

import random

import numpy as np
import pytest

import refimpl
from refimpl.libraries import as_array

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils import _pytree as tree  # noqa: E402

RECORDS = {each.full_name.removeprefix("nn.functional."): each for each in op_db}

# Between them these reach every file of rows.
QUICK = """add div.floor_rounding pow clamp where as_strided diagonal slice_scatter __getitem__ index_put
scatter_reduce.mean var topk linalg.vector_norm batch_norm group_norm rms_norm addmm conv_transpose2d
scaled_dot_product_attention max_pool2d adaptive_avg_pool2d interpolate.bilinear cross_entropy"""

OTHERS = """abs acos acosh addbmm addcdiv addcmul addmv addr all amax amin aminmax any arange argmax argmin
argsort as_strided_scatter asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_left_shift bitwise_not
bitwise_or bitwise_right_shift bitwise_xor block_diag bmm bool broadcast_to bucketize cat cdist ceil chunk
clamp_max clamp_min clone constant_pad_nd copysign cos cosh count_nonzero cross cumprod cumsum diag
diag_embed diagonal_scatter diff dist div.no_rounding_mode div.trunc_rounding dot einsum eq erf exp exp2
expand expm1 eye fill flatten flip floor floor_divide fmax fmin fmod frac frexp full full_like gather ge
grid_sampler_2d gt heaviside hypot index_add index_copy index_fill index_reduce.amax index_reduce.prod
index_select isclose isfinite isinf isnan kron kthvalue ldexp le lerp linspace log log10 log1p log2
log_softmax logaddexp logcumsumexp logical_and logical_not logical_or logical_xor logit logsumexp lt
masked_fill masked_scatter matmul max.binary max.reduction_no_dim max.reduction_with_dim maximum mean
min.reduction_with_dim minimum mm movedim mul mv nan_to_num nansum native_batch_norm
_native_batch_norm_legit native_layer_norm ne neg norm outer permute prod reciprocal remainder renorm repeat
reshape roll rot90 round round.decimals_3 rsqrt rsub scalar_tensor scatter scatter_add scatter_reduce.amax
scatter_reduce.amin scatter_reduce.prod scatter_reduce.sum select select_scatter sigmoid sign signbit sin
sinh slice softmax softmax.with_dtype sort split split_with_sizes sqrt square squeeze stack std std_mean sub
sum take take_along_dim tan tanh tensordot tile trace transpose tril triu trunc unbind unfold unsqueeze
var_mean view xlogy __rdiv__ __rpow__ __rmod__ adaptive_avg_pool1d adaptive_avg_pool3d adaptive_max_pool1d
adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d bilinear binary_cross_entropy
binary_cross_entropy_with_logits celu channel_shuffle conv1d conv2d conv3d conv_transpose1d conv_transpose3d
cosine_embedding_loss cosine_similarity elu embedding embedding_bag gelu glu grid_sample hardshrink
hardsigmoid hardswish hardtanh hinge_embedding_loss huber_loss instance_norm interpolate.area
interpolate.bicubic interpolate.linear interpolate.nearest interpolate.nearest-exact interpolate.trilinear
kl_div l1_loss layer_norm leaky_relu linear local_response_norm logsigmoid margin_ranking_loss max_pool1d
max_pool3d max_unpool2d mish mse_loss multi_margin_loss multilabel_soft_margin_loss nll_loss normalize
one_hot pad.circular pad.constant pad.reflect pad.replicate pairwise_distance pdist pixel_shuffle
pixel_unshuffle poisson_nll_loss prelu relu relu6 selu silu smooth_l1_loss soft_margin_loss softmin softplus
softshrink softsign tanhshrink threshold triplet_margin_loss max_pool2d_with_indices_backward"""


def out_of_scope(name, sample):
    """Samples that are random, that renormalise a weight in place, or whose shape depends on data."""
    leaves = tree.tree_leaves(sample.args)
    masked = name in ("__getitem__", "index_put") and any(
        getattr(x, "dtype", 0) == torch.bool for x in leaves
    )
    counted = name == "one_hot" and sample.kwargs["num_classes"] < 0
    return masked or counted or any(map(sample.kwargs.get, ["dropout_p", "max_norm"]))


def has_negative_epsilon(sample):
    return any(isinstance(each, float) and each < 0 for each in (sample.kwargs.get("eps"), *sample.args[3:]))


def sampled(name, dtype, count, requires_grad=False):
    """A spec that makes several calls, and their arguments. One export of all is quicker."""
    record = RECORDS[name]
    samples = [
        each
        for each in record.sample_inputs("cpu", dtype, requires_grad, set_seed=True)
        if not out_of_scope(name, each) and not (requires_grad and has_negative_epsilon(each))
    ]
    samples = random.Random(0).sample(samples, min(count, len(samples)))
    calls = [((each.input, *each.args), each.kwargs) for each in samples]
    calls = tree.tree_map_only(torch.Tensor, lambda x: x.clone(memory_format=torch.contiguous_format), calls)

    def spec(calls):
        return [record.op(*args, **kwargs) for args, kwargs in calls]

    return spec, calls


def compare_samples(name, dtype, count):
    spec, calls = sampled(name, dtype, count)
    program = refimpl.from_torch(spec, calls)
    tensors = [each for each in tree.tree_leaves(calls) if isinstance(each, torch.Tensor)]
    inputs = {x.name: as_array(each).copy() for x, each in zip(program.inputs, tensors, strict=True)}
    results = [as_array(each) for each in tree.tree_leaves(spec(calls)) if each is not None]
    results += [as_array(each) for x, each in zip(inputs, tensors, strict=True) if x in program.in_place]
    theirs = dict(zip([y.name for y in program.outputs], results, strict=True))
    report = refimpl.compare(program, inputs, theirs)
    assert report.verdict in ("pass", "inconclusive"), report
    for label, ours in refimpl.evaluate(program, inputs).items():
        if ours.dtype == np.float64:  # attributes such as an epsilon are float32
            np.testing.assert_allclose(ours, theirs[label], rtol=1e-6, atol=1e-7, err_msg=label)


def compare_gradients(name, count):
    """Where autograd's is finite. The samples are moved a little, off any kink or tie."""
    spec, calls = sampled(name, torch.float64, count, requires_grad=True)
    calls = tree.tree_map_only(torch.Tensor, lambda x: moved(x) if x.is_floating_point() else x, calls)
    backward = refimpl.grad(refimpl.from_torch(spec, calls))
    tensors = [each for each in tree.tree_leaves(calls) if isinstance(each, torch.Tensor)]
    floats = [each for each in tensors if each.is_floating_point()]
    wanted = [each for each in floats if each.requires_grad]
    results = [
        each for each in tree.tree_leaves(spec(calls)) if each is not None and each.is_floating_point()
    ]
    cotangents = [torch.randn_like(y) * y.requires_grad for y in results]
    cotangents += [
        torch.zeros(g.shape, dtype=torch.float64) for g in backward.inputs[len(tensors) + len(results) :]
    ]
    total = sum((y * g).sum() for y, g in zip(results, cotangents, strict=False))
    theirs = dict(zip(wanted, torch.autograd.grad(total, wanted, materialize_grads=True), strict=True))
    inputs = {x.name: as_array(each) for x, each in zip(backward.inputs, tensors + cotangents, strict=True)}
    for x, (label, ours) in zip(floats, refimpl.evaluate(backward, inputs).items(), strict=True):
        if x in theirs:
            finite = np.isfinite(expected := as_array(theirs[x]))
            np.testing.assert_allclose(ours[finite], expected[finite], rtol=1e-5, atol=1e-6, err_msg=label)


def moved(x):
    return (x.detach() * (1 - 1e-3 * torch.rand_like(x))).requires_grad_(x.requires_grad)


def widest(name):
    return torch.float64 if RECORDS[name].supports_dtype(torch.float64, "cpu") else torch.int64


@pytest.mark.parametrize("name", QUICK.split())
def test_a_few_samples(name):
    compare_samples(name, widest(name), 6)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*QUICK.split(), *OTHERS.split()])
def test_more_samples(name):
    compare_samples(name, widest(name), 12)


def differentiable(names):
    """PyTorch's gradients of these two fail its own finite differences: the second where an index repeats."""
    names = [name for name in names.split() if name not in ("as_strided_scatter", "max_unpool2d")]
    return [name for name in names if torch.float64 in RECORDS[name].supported_backward_dtypes("cpu")]


@pytest.mark.parametrize("name", differentiable(QUICK))
def test_a_few_gradients(name):
    compare_gradients(name, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", differentiable(f"{QUICK} {OTHERS}"))
def test_more_gradients(name):
    compare_gradients(name, 6)
