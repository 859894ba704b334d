"""The GPU's recipe for products and convolutions of 16-bit and 8-bit types, on tensor cores.

A block's warps each take a tile of results, which stays in their registers. Each step of the sum brings a
tile of each operand into shared memory. It is laid out as in global memory, so that it moves 16 bytes at a
time. An operand that cannot move so is packed first, where it is used often enough to repay that.
"""

from codegen.ir import build
from codegen.ir.expr import Expr, Load, Named
from codegen.ir.instructions import Instruction
from codegen.ir.lanes import is_wide
from codegen.ir.stages import Loop, Reduction, Stage, trips
from codegen.ir.types import Type
from codegen.scheduling import loops as directives
from codegen.scheduling import storage
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import decoding, gpu_decoding
from codegen.scheduling.recipes.gpu_contractions import as_matrices, cached, rows_and_columns, share_sum
from codegen.scheduling.recipes.gpu_launches import bind, bind_blocks, cut
from codegen.scheduling.recipes.gpu_tilings import ProductShape, WarpTiling, best_warp_tilings
from codegen.scheduling.recipes.patterns import Side, arrange, loop_named, moving, stride
from codegen.scheduling.recipes.patterns import operands as operands_of
from codegen.scheduling.tensorizing import instruction_for, narrowed, tensorize

PRODUCT_OPS = ("matmul", "gemm", "conv", "conv_transpose")  # whose sums a profile can allow to be truncated
MIN_TERMS, MIN_RESULTS = 16, 128  # one instruction's worth of 16-bit floats
MAX_GROWTH = 2  # of a packed operand over its tensor. Beyond that it would be a matrix of windows
MIN_USES = 512  # of each element of an operand, for a kernel that packs it to pay


def _instruction(plan: Plan, stage: Stage, pair: list[Side]) -> Instruction | None:
    a, b = stage.terms[0].children
    return instruction_for(plan.machine, *((a, b) if pair[0].read in build.loads([a]) else (b, a)))


def _may_truncate(plan: Plan, reduction: Reduction) -> bool:
    """Whether a sum comes from an op of products. A `sum` that has taken in a `multiply` does not."""
    position, _ = plan.lowered.get(reduction.results[0].owner.removesuffix(" result"), (None, ()))
    return position is not None and plan.nodes[position].op in PRODUCT_OPS


def pays(plan: Plan, stage: Stage) -> bool:
    """Whether a contraction has an instruction, and is large enough for it."""
    pair, reduction = rows_and_columns(stage), stage.reduction
    if not reduction or reduction.guard or not (instruction := _instruction(plan, stage, pair)):
        return False
    return (
        (not instruction.relaxation or _may_truncate(plan, reduction))
        and trips(moving(stage.loops, "reduce")) >= MIN_TERMS
        and trips(pair[0].loops + pair[1].loops) >= MIN_RESULTS
    )


def _side(stage: Stage, own: Loop) -> Side:
    return next(side for side in operands_of(stage) or () if own.var in side.read.vars)


def _read(stage: Stage, own: Loop) -> Load:
    """The operand that a loop of rows or columns moves."""
    return _side(stage, own).read


def _runs_along(read: Load, loop: Loop) -> bool:
    """Whether aligned pieces of 16 bytes lie along a loop."""
    count = GPU.vector_bytes * 8 // read.type.bits
    if loop.extent % count:
        return False
    piece, lane = Loop.over("piece", "trial", loop.extent // count), Loop.over("lane", "trial", count)
    trial: Expr = build.substituter({loop.var: count * piece.at + lane.at})(read)
    return isinstance(trial, Load) and is_wide(trial, lane.var)


class _Operand:
    """How one factor reaches shared memory."""

    def __init__(
        self, stage: Stage, own: Loop, other: Loop, terms: Loop, type: Type, lies_across: bool
    ) -> None:
        """It `lies_across` the sum if its neighbouring elements belong to different results."""
        read = _read(stage, own)
        self.tensor, self.is_decoded = read.buffer.name, False
        can_turn = type.bits == 16  # as `ldmatrix` can transpose nothing else
        if (decoded := _side(stage, own).decoded) and isinstance(factor := narrowed(decoded, type), Named):
            self.tensor, self.is_decoded, self.is_packed, self.is_wide = factor.name, True, False, False
            self.is_turned = can_turn and lies_across
            return
        self.is_turned = can_turn and lies_across and not _runs_along(read, terms)
        is_direct = _runs_along(read, own if self.is_turned else terms)
        is_alone = self.tensor != _read(stage, other).buffer.name
        size, is_fixed = trips(x for x in stage.loops if x.var in read.vars), read.buffer.scope == "constant"
        is_window = size > MAX_GROWTH * read.buffer.size and not is_fixed
        is_worth_it = is_fixed or other.extent >= MIN_USES or (lies_across and not can_turn)
        self.is_packed = not is_direct and is_alone and not is_window and is_worth_it
        self.is_wide = is_direct or self.is_packed

    def order(self, own: str, terms: str) -> list[str]:
        return [terms, own] if self.is_turned else [own, terms]


def _pack(plan: Plan, name: str, operand: _Operand) -> list[str]:
    """Tile by tile, with zeros past the ends. Gives the stage that does it, unless the operand is fixed."""
    before = {*plan.names, *plan.packed}
    storage.cache_read(plan, name, operand.tensor)
    (operand.tensor,) = {*plan.names, *plan.packed} - before
    return [operand.tensor] * (operand.tensor in plan)


def _among_warps(
    plan: Plan, name: str, instruction: Instruction, tiling: WarpTiling, tile: list[str], terms: str
) -> None:
    """Cuts a block's tile into those of its warps, and those into the instruction's."""
    warps, own = zip(
        *(cut(plan, name, x, size) for x, size in zip(tile, tiling.each, strict=True)), strict=True
    )
    outer, inner = zip(
        *(
            cut(plan, name, x, size)
            for x, size in zip((*own, terms), instruction.loops.values(), strict=True)
        ),
        strict=True,
    )
    arrange(plan, name, [*warps, outer[2], *outer[:2], *inner])
    axes = iter(["threadIdx.y", "threadIdx.z"])
    for loop in moving(loop_named(plan, name, each) for each in reversed(warps)):
        bind(plan, name, loop.name, next(axes))
    directives.unroll(plan, name, *outer)
    tensorize(plan, name, inner[0], instruction.name)


def contraction(plan: Plan, name: str) -> list[str]:
    """Gives the stages that it adds, which pack operands."""
    gpu_decoding.lay_out_scales(plan, name)
    pair = rows_and_columns(plan[name])
    instruction = _instruction(plan, plan[name], pair)
    assert instruction
    outer, rows, columns, terms = as_matrices(plan, name, pair)
    stage, sizes = plan[name], (rows.extent, columns.extent)
    across = [any(stride(side.read, loop) == 1 for loop in side.loops) for side in pair]
    operands = [
        _Operand(stage, rows, columns, terms, instruction.a.type, across[0]),
        _Operand(stage, columns, rows, terms, instruction.b.type, across[1]),
    ]
    batches = trips(loop_named(plan, name, each) for each in outer)
    product = ProductShape(batches, sizes, terms.extent, instruction.a.type.bits // 8)
    asynchronous = all(each.is_wide for each in operands)
    has_room = asynchronous and not instruction.a.type.is_narrow  # float8 is widened in registers
    tiling = plan.choose(name, "tiling", best_warp_tilings(product, asynchronous, has_room))

    step, term = cut(plan, name, share_sum(plan, name, tiling.parts, tiling.depth), tiling.depth)
    cuts = [cut(plan, name, x.name, size) for x, size in zip((rows, columns), tiling.tile, strict=True)]
    blocks, tile = [each[0] for each in cuts], [each[1] for each in cuts]
    # Of two reads of one tensor, `cache_read` takes the first.
    turns = (0, 1) if build.loads(stage.terms)[0] is _read(stage, rows) else (1, 0)
    copies: list[str] = []
    for side in (each for each in turns if operands[each].is_packed):
        arrange(plan, name, [*outer, *blocks, step, tile[1 - side], *operands[side].order(tile[side], term)])
        copies += _pack(plan, name, operands[side])
    arrange(plan, name, [*outer, *blocks, step, *tile, term])
    bind_blocks(plan, name, [*outer, *blocks])
    for side in turns:  # a cache is laid out in the order of the loops
        arrange(plan, name, [tile[1 - side], *operands[side].order(tile[side], term)])
        if operands[side].is_decoded:
            decoding.lay_out(plan, name, [_read(plan[name], loop_named(plan, name, tile[side]))])
        cached(plan, name, operands[side].tensor, step, "shared")
    _among_warps(plan, name, instruction, tiling, tile, term)
    return copies
