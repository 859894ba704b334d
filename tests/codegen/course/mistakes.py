"""Typical mistakes, as small edits of the model answers, with the reason and the hint that each must get."""

from typing import NamedTuple

from codegen.course.exercises import EXERCISES


class Mistake(NamedTuple):
    number: int
    edits: dict[str, str]
    reason: str
    says: str  # a pattern. `{text}` stands for the number of the line that holds that text

    @property
    def exercise(self):
        return EXERCISES[self.number - 1]


def edited(exercise, edits):
    text = exercise.text("answer")
    for old, new in edits.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


SECTORS, CONFLICTS = "goal missed: sectors of global memory", "goal missed: bank conflicts"
SHARED, THREADS = "goal missed: accesses to shared memory", "goal missed: threads"
RACE, BOUNDS, WRONG = "race on shared memory", "out of bounds", "wrong result"
STORE = "y[i] = a[i] + b[i];"
TREE = "for (int step = 128; step > 0; step /= 2) {"
ADD = "if (t < step) part[t] += part[t + step];"
RISING = "for (int step = 1; step < 256; step *= 2) {"
GROUP = "  float sums[4] = {0, 0, 0, 0};"
CACHE_B = '    steps = steps.cache_read("y", "b", at="k_outer", scope="shared")\n'

MISTAKES = {
    "a fixed block size": Mistake(1, {"* blockDim.x": "* 64"}, BOUNDS, "written as a constant"),
    "a sum for a product": Mistake(
        1, {"blockIdx.x * blockDim.x": "blockIdx.x"}, "unwritten output", r"first is y\[67\]"
    ),
    "threads interleaved": Mistake(
        1,
        {"blockIdx.x * blockDim.x + threadIdx.x": "threadIdx.x * gridDim.x + blockIdx.x"},
        SECTORS,
        "line {y[i] = a[i] + b[i];} are not coalesced",
    ),
    "adding to the output": Mistake(
        1, {STORE: "y[i] += a[i] + b[i];"}, "unset global memory", "cannot add to it"
    ),
    "one thread does it all": Mistake(
        1,
        {STORE: "if (i == 0) for (; i < gridDim.x * blockDim.x; i++) y[i] = a[i] + b[i];"},
        SECTORS,
        "only a few threads",
    ),
    "no work": Mistake(1, {STORE: ""}, "unwritten output", "stores nothing"),
    "fixed outputs": Mistake(1, {STORE: "y[i] = 0.5f * i;"}, WRONG, "whatever the inputs"),
    "a stray word": Mistake(1, {STORE: "y[i] = a[i] + b[i] y;"}, "compile error", "Look at line {b[i] y;}"),
    "an open brace": Mistake(1, {STORE: "if (i >= 0) { " + STORE}, "compile error", "every brace"),
    "a renamed kernel": Mistake(1, {"void add(": "void plus("}, "no kernel", "no kernel 'add', but 'plus'"),
    "no __global__": Mistake(1, {"__global__ ": ""}, "no kernel", r"__global__ void add\(const float"),
    "another parameter": Mistake(
        1, {"float *y)": "float *y, int n)"}, "wrong parameters", "must be declared as"
    ),
    "an endless loop": Mistake(
        1,
        {STORE: "for (volatile int k = 0; k >= 0; k = (k + 1) % 999983); " + STORE},
        "endless loop",
        "never ends",
    ),
    "a guard one too wide": Mistake(2, {"i < n - 1": "i < n"}, BOUNDS, "one less than the size"),
    "a guard one too narrow": Mistake(
        2, {"i < n - 1": "i < n - 2"}, "unwritten output", r"first is y\[255\]"
    ),
    "the wrong row length": Mistake(3, {"= x[row * n": "= x[row * m"}, WRONG, "first row is right"),
    "no padding": Mistake(
        4, {"[32][33]": "[32][32]"}, CONFLICTS, "line {= tile[threadIdx.x][c]} takes 32 turns"
    ),
    "no barrier": Mistake(
        4,
        {"  __syncthreads();\n": ""},
        RACE,
        "Line {tile[r][threadIdx.x] =} writes .* reads at line {= tile[threadIdx.x][c]}",
    ),
    "a tile that is not turned": Mistake(
        4, {"tile[threadIdx.x][c]": "tile[c][threadIdx.x]"}, WRONG, "right values are in the wrong places"
    ),
    "an interleaved tree": Mistake(
        5,
        {TREE: RISING, "t < step": "t % (2 * step) == 0"},
        "goal missed: divergent branches",
        "go different ways",
    ),
    "a strided tree": Mistake(
        5,
        {TREE: RISING, ADD: "if (2 * step * t < 256) part[2 * step * t] += part[2 * step * t + step];"},
        CONFLICTS,
        "one bank",
    ),
    "a barrier in the branch": Mistake(
        5,
        {ADD: "if (t < step) { part[t] += part[t + step];", "__syncthreads();  //": "__syncthreads(); }  //"},
        "divergent barrier",
        "Take it out of any `if`",
    ),
    "no barrier in the tree": Mistake(5, {"__syncthreads();  //": "//"}, RACE, "each trip needs"),
    "a loop that reaches 0": Mistake(5, {"step > 0": "step >= 0"}, "endless loop", "stays at 0"),
    "every thread stores": Mistake(
        5,
        {"if (t == 0) y[row] = part[0];": "y[row] = part[t];"},
        "race on global memory",
        "Two threads write",
    ),
    "atomics": Mistake(
        5, {TREE: "{", ADD: "if (t) atomicAdd(part, sum);"}, "goal missed: atomic instructions", "take turns"
    ),
    "a shuffle in a branch": Mistake(
        6,
        {"if (warp == 0)": "if (t < 8)"},
        "divergent shuffle",
        "Every lane",
    ),
    "unset shares": Mistake(
        6,
        {"part[8]": "part[32]", "lane < 8 ? part[lane] : 0.0f": "part[lane]"},
        "unset shared memory",
        "neutral value",
    ),
    "no second barrier": Mistake(
        7, {"__syncthreads();  // everyone": "//"}, RACE, "between the read and the next write"
    ),
    "a lost last step": Mistake(
        7, {"start < k;": "start + 16 <= k;"}, WRONG, "partial tile must still be visited"
    ),
    "an early return": Mistake(
        7,
        {"  float sum = 0;": "  if (row >= m || column >= n) return;\n  float sum = 0;"},
        "divergent barrier",
        "Let no thread return early",
    ),
    "no maximum": Mistake(
        8, {"own_peak = -FLT_MAX": "own_peak = 0", "fmaxf(own_peak, value)": "0"}, WRONG, "overflows"
    ),
    "an infinite start": Mistake(8, {"-FLT_MAX": "-INFINITY"}, WRONG, "Infinity minus infinity"),
    "no rescaling": Mistake(8, {"sum * expf(own_peak - higher) +": "sum +"}, WRONG, "off by one factor"),
    "an epsilon": Mistake(8, {"/ sum;": "/ (sum + 0.005f);"}, WRONG, "errors are small"),
    "lanes that leave": Mistake(
        9,
        {GROUP: GROUP + "\n  if (top + group >= m) return;"},
        "divergent matrix instruction",
        "All 32 lanes",
    ),
    "a fragment out of order": Mistake(
        9,
        {"start + pair + e % 2 + 8 * (e / 2)": "start + pair + e / 2 + 8 * (e % 2)"},
        WRONG,
        "from the right place",
    ),
    "an mma for show": Mistake(
        9,
        {
            "mma(sums, a_fragment, b_fragment);": "float unused[4] = {}; mma(unused, a_fragment, b_fragment);"
            "for (int e = 0; e < 4; e++) for (int p = start; p < start + 16; p++)"
            " sums[e] += float(element(a, m, k, top + group + 8 * (e / 2), p))"
            " * float(element(b, k, n, p, left + pair + e % 2));"
        },
        "goal missed: multiplications of floats outside mma",
        "Leave every product to mma",
    ),
    "a reduction that is bound": Mistake(
        10,
        {'    steps = steps.split_reduction("y", k=128)\n': "", '"k_inner", "thread': '"k", "thread'},
        "refused schedule",
        'split_reduction first.* line {"k", "thread}',
    ),
    "a dropped result": Mistake(
        10, {'steps = steps.bind("y", "k_inner"': 'steps.bind("y", "k_inner"'}, THREADS, "not bound"
    ),
    "no return": Mistake(10, {"return steps": "pass"}, "no schedule", "ends with `return steps`"),
    "a renamed function": Mistake(
        10, {"def schedule(": "def mine("}, "no schedule", "defines no function 'schedule'"
    ),
    "a syntax error": Mistake(10, {"k=128)": "k=128"}, "Python error", "SyntaxError.* line {k=128}"),
    "an exit": Mistake(
        10, {"return steps": "raise SystemExit(0)"}, "Python error", "line {raise SystemExit}"
    ),
    "the tuned schedule": Mistake(
        10,
        {"return steps": 'return codegen.schedule(program, "cuda", "tuned")'},
        "not your schedule",
        "yourself",
    ),
    "one operand cached": Mistake(11, {CACHE_B: ""}, SECTORS, "fetched again"),
    "threads outside the step": Mistake(
        11,
        {'"k_outer", "i_inner", "j_inner"': '"i_inner", "j_inner", "k_outer"'},
        SECTORS,
        "not coalesced",
    ),
    "no online_softmax": Mistake(
        12, {'\n    steps = steps.online_softmax("y")': ""}, "goal missed: kernels", "takes 5 kernels"
    ),
    "a difference negated": Mistake(
        2, {"1) y[i] = x[i + 1] - x[i];": "1) y[i] = -(x[i] - x[i + 1]);"}, WRONG, "sign of a zero"
    ),
    "dynamic shared memory": Mistake(
        5, {"__shared__ float part[256]": "extern __shared__ float part[]"}, BOUNDS, "Drop `extern`"
    ),
    "padding that is not needed": Mistake(7, {"a_tile[16][16]": "a_tile[16][17]"}, CONFLICTS, "several rows"),
    "a huge local array": Mistake(
        1, {STORE: "float t[100000000]; t[i] = a[i]; y[i] = t[int(b[i])];"}, "cannot be launched", "bytes"
    ),
    "a template": Mistake(1, {"__global__": "template <int> __global__"}, "wrong parameters", "declared as"),
    "an interrupt raised": Mistake(
        10, {"return steps": "raise KeyboardInterrupt"}, "Python error", "line {raise Keyboard}"
    ),
    "a tile of the wrong shape": Mistake(13, {"j_inner=8": "j_inner=16"}, "refused schedule", "16 × 8 × 16"),
}

# Other right ways, which no goal may shut out.
ALTERNATIVES = {
    "a swizzle for padding": (
        4,
        {
            "[32][33]": "[32][32]",
            "tile[r][threadIdx.x]": "tile[r][threadIdx.x ^ r]",
            "tile[threadIdx.x][c]": "tile[threadIdx.x][c ^ threadIdx.x]",
        },
    ),
    "a last warp by itself": (
        5,
        {"__syncthreads();  //": "if (step > 32) __syncthreads(); else __syncwarp();  //"},
    ),
    "one thread adds the warps": (
        6,
        {
            "if (warp == 0)": "if (t == 0) for (int w = 1; w < 8; w++)",
            "= warp_sum(lane < 8 ? part[lane] : 0.0f)": "+= part[w]",
        },
    ),
    "a test for masks": (
        8,
        {"-FLT_MAX": "-INFINITY", "    sum = sum *": "    if (value != -INFINITY) sum = sum *"},
    ),
    "the fast exp": (8, {"#include <cfloat>": "#include <cfloat>\n#define expf __expf"}),
    "larger tiles": (11, {"i=16, j=16, k=16": "i=32, j=16, k=32"}),
    "a block for a row": (12, {"k=32": "k=128"}),
}
