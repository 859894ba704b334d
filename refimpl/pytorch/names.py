"""The ops that have no attributes and mean the same in PyTorch. The rows and the `torch` backend read it."""

_ALIKE = """exp expm1 log log1p log2 log10 sqrt rsqrt erf sigmoid sin cos tan asin acos atan atan2 sinh cosh
tanh asinh acosh atanh floor ceil trunc abs sign relu isnan isinf isfinite logical_not add remainder fmod pow
maximum minimum bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift logical_and
logical_or logical_xor where matmul mish"""

# ATen's name for each of ours.
ATEN = {name: name for name in _ALIKE.split()} | {
    "negative": "neg",
    "subtract": "sub",
    "multiply": "mul",
    "bitwise_invert": "bitwise_not",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "hard_swish": "hardswish",
}
