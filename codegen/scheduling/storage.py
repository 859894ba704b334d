"""Directives on where and how a stage's inputs and results are held in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Address, Buffer, Expr, Load, Named
from codegen.ir.stages import Loop, Place, Prefetch, Stage, trips
from codegen.ir.stmt import Axis, Store
from codegen.ir.types import Type
from codegen.scheduling import binding
from codegen.scheduling.fusing import is_inside, separated
from codegen.scheduling.loops import outside_instruction, refusal
from codegen.scheduling.plan import Plan, directive, listed, position_of
from refimpl.errors import Error
from refimpl.graph.shapes import as_axes

_LASTING = ("input", "constant", "temporary", "output")


def _temporary(plan: Plan, verb: str, stage: Stage) -> Buffer:
    def is_temporary(each: Stage) -> bool:
        return [buffer.scope for buffer in each.outputs] == ["temporary"]

    if not is_temporary(stage):
        raise Error(
            f"cannot apply {verb} to {stage.name!r}: its result is not a temporary in the workspace. "
            f"Those that are: {listed(name for name in plan.names if is_temporary(plan[name]))}."
        )
    return stage.outputs[0]


def _move(plan: Plan, stage: Stage, new: Buffer, place: Callable[[Sequence[Expr]], Sequence[Expr]]) -> None:
    """Points a stage and its readers to another buffer."""
    (old,) = stage.outputs

    def moved(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer == old:
            return build.load(new, place(node.indices), node.guard, node.fill)
        return node

    users = [stage, *plan.readers(stage)]
    if any(each.prefetches for each in users):
        raise Error(
            f"cannot move the result of {stage.name!r}: a prefetch depends on it. Apply prefetch last."
        )
    for each in users:
        plan.put(each.rewritten(build.rewriter(moved)))


@directive
def store_as(plan: Plan, stage: str, /, *axes: int) -> None:
    """Lays out a temporary with its axes in another order, the slowest first.

    Before:

        temporary t: float32[4, 8]
        ...

    After `store_as("t", 1, 0)`:

        temporary t: float32[4, 8] in order [1, 0]
        ...
    """
    old = _temporary(plan, "store_as", plan[stage])
    order = as_axes(axes, len(old.shape))
    if len(order) != len(old.shape):
        raise Error(f"store_as needs all {len(old.shape)} axes of {stage!r}, not {list(axes)}.")
    _move(plan, plan[stage], replace(old, order=order), lambda at: at)


@directive
def store_at(plan: Plan, stage: str, loop: str, /) -> None:
    """Makes a stage's buffer local to a loop that it shares, and only as large as one trip needs.

    Before:

        temporary t: float32[4, 8]
        for i in 0..4:
          for j in 0..8:
            t[i, j] = -x[i, j]
          for j in 0..8:
            y[i, j] = abs(t[i, j])

    After `store_at("t", "i")`:

        for i in 0..4:
          local t: float32[1, 8]
          for j in 0..8:
            t[0, j] = -x[i, j]
          for j in 0..8:
            y[i, j] = abs(t[0, j])
    """
    found = plan[stage]
    old, path = _temporary(plan, "store_at", found), plan.path(found.computed_at)
    names = [each.name for _, each in path]
    if loop not in names:
        reason = f"it shares only {listed(names)}" if names else "it shares no loop. Apply compute_at first"
        raise Error(f"cannot store {stage!r} at {loop!r}: {reason}.")
    path = path[: names.index(loop) + 1]
    if outside := [each.name for each in plan.readers(found) if not is_inside(plan, each, path[-1][0])]:
        raise Error(f"cannot store {stage!r} at {loop!r}: it is read outside that loop by {listed(outside)}.")
    shared = frozenset(each.var for _, each in path)
    parts = [separated(at, shared) for at in found.writes[0].indices]
    origin = [start for start, _ in parts]
    shape = tuple(
        size if start is index.number(0) else min(size, rest.span[1] + 1)
        for (start, rest), size in zip(parts, old.shape, strict=True)
    )
    new = replace(old, shape=shape, scope="local")
    if new.size == 1:
        new = Buffer(old.name, old.dtype, (), "register")
    found = replace(found, stored_at=path[-1][0])
    _move(plan, found, new, lambda at: [a - b for a, b in zip(at, origin, strict=True)][: len(new.shape)])


def uses(stage: Stage, tensor: str) -> Sequence[Load | Named]:
    """A tensor's loads, or else its values where it was inlined. Those in a reduction's terms come first."""
    reads = [each for each in build.loads(stage.terms) if each.buffer.name == tensor]
    reads = reads or [each for each in stage.reads if each.buffer.name == tensor and not stage.routine]
    return reads or [
        each for each in build.nodes(stage.terms) if isinstance(each, Named) and each.name == tensor
    ]


def _one_read(verb: str, stage: Stage, tensor: str, first: bool = False) -> Load | Named:
    reads = uses(stage, tensor)
    if len(reads) != 1 and not (reads and first):
        legal = listed(dict.fromkeys(each.buffer.name for each in stage.reads))
        raise Error(
            f"cannot {verb} {tensor!r} in {stage.name!r}: it is read at {len(reads)} places, "
            f"not at one. The stage reads {legal}."
        )
    return reads[0]


def cache_name(plan: Plan, stage: str, tensor: str, role: str = "cache") -> str:
    name = f"{tensor}_{role}"
    while plan.is_taken(name) or name in plan.packed:
        name = f"{stage}_{name}"
    return name


@directive
def cache_read(plan: Plan, stage: str, tensor: str, /, at: str | None = None, scope: str = "local") -> None:
    """Copies what the loops inside `at` read of a tensor, in the order in which they read it.

    The copy is a stage, `<tensor>_cache`, with a loop for each inner loop that the read depends on. It holds
    zeros where a tile overhangs. With no `at` it is made before the stage; if the tensor is a constant,
    it is then made once, at build time, and named `<tensor>_packed`. In C and CUDA a copy is named for
    where it lies: `<tensor>_packed`, `_local`, `_shared` or `_register`.

    With `scope="shared"` the threads of a GPU block fill it together, between barriers, so their loops
    belong inside `at`. If the stage reads the tensor at several places, each call caches the next of them.

    The tensor may be one that was inlined into a reduction's terms. The copy then computes it, which is how
    packed weights are decoded a panel at a time.

    Before:

        for j in 0..3:
          for i in 0..2:
            ...
              sum = sum + a[i, k] * b[k, j]
            y[i, j] = sum

    After `cache_read("y", "b", at="j")`:

        for j in 0..3:
          local b_cache: float32[8]
          for k in 0..8:
            b_cache[k] = b[k, j]
          for i in 0..2:
            ...
              sum = sum + a[i, k] * b_cache[k]
            y[i, j] = sum
    """
    found = plan[stage]
    read = _one_read("cache", found, tensor, first=scope == "shared")
    if reason := binding.against_scope(plan, found, at, scope):
        raise Error(f"cannot cache {tensor!r} in {stage!r}: {reason}")
    inner = found.loops[outside_instruction("cache at", found, at) + 1 :] if at else found.loops
    if at and not inner:
        legal = listed([*(each.name for each in found.loops[:-1]), None])
        raise refusal("cache at", found, at, f"there is no loop inside it. `at` can be one of {legal}.")
    depth = len(found.loops) - len(inner)
    is_summing = any(loop.role != "spatial" and loop.extent != 1 for loop in found.loops[:depth])
    is_summing |= bool(found.reduction and found.reduction.joined)
    is_term = read in build.nodes(found.terms)
    if is_summing and not is_term:
        raise Error(
            f"cannot cache {tensor!r} in {stage!r}: it is read only once the reduction has ended. "
            "Cache it at a loop outside the reduction."
        )
    for guest in plan.guests(found):
        made_inside = guest.computed_at and position_of(found, guest.computed_at.loop) >= depth
        for maker in plan.family(guest) if made_inside else ():
            if any(each.buffer in maker.outputs for each in build.loads([read])):
                raise Error(
                    f"cannot cache {tensor!r} in {stage!r}: {maker.name!r} is computed further inside. "
                    "Cache it at that loop, or within it."
                )
    used = [loop for loop in inner if loop.var in read.vars]
    unused = [loop.var for loop in inner if loop not in used]
    tests = found.tests if is_term else found.guard
    guard = tuple(index.at_best(test, unused) for test in tests if not test.vars.isdisjoint(read.vars))
    source, padding = Buffer(tensor, read.type.dtype, ()), None
    if isinstance(read, Load):
        source, padding = read.buffer, read.fill
        if "shared" in (scope, source.scope) and source.copy_of and build.in_bounds(read):
            guard = ()  # such a cache is filled to its very end

    place = Place(stage, at) if at else found.computed_at
    fixed = place is None and source.scope == "constant" and len(build.loads([read])) == 1
    name = cache_name(plan, stage, tensor, "packed" if fixed else "cache")
    shape = tuple(loop.extent for loop in used)
    where = "constant" if fixed else scope if place else "temporary"
    buffer = Buffer(name, source.dtype, shape, where, copy_of=source.tensor)
    loops = tuple(Loop.over(loop.name, name, loop.extent) for loop in used)
    own = build.substituter({old.var: new.at for old, new in zip(used, loops, strict=True)})
    value = own(
        build.guarded(
            read.value if isinstance(read, Named) else read, guard, padding or build.const(0, read.type)
        )
    )
    axes = tuple(Axis(x.name, buffer.tensor, own(x.value)) for x in found.axes if x.value.vars <= read.vars)
    fill = Store(buffer, tuple(x.at for x in loops), value)
    copy = Stage(name, loops, (fill,), computed_at=place, stored_at=place, axes=axes)
    if fixed:
        plan.packed[buffer.name] = copy
    else:
        plan.put(copy, plan.rank_before(stage))
    cached = buffer[tuple(loop.at for loop in used)]
    reader = found.rewritten(build.rewriter(lambda node: cached if node is read else node))
    plan.put(replace(reader, stores=found.stores) if is_summing else reader)  # the stores outlive the copy


def _is_used_after_sum(stage: Stage, use: Load, depth: int) -> bool:
    """Whether a reduction starts just inside the loop at that depth, and only its end makes the access."""
    starts = next((at for at, loop in enumerate(stage.loops) if loop.role != "spatial"), None)
    is_direct = len(build.loads([use])) == 1 and use.vars <= {loop.var for loop in stage.loops}
    return starts == depth + 1 and is_direct and use not in build.loads(stage.terms)


@directive
def prefetch(plan: Plan, stage: str, tensor: str, /, at: str) -> None:
    """Fetches into the cache what the next trip of loop `at` uses of a tensor, a little in each inner trip.

    The tensor must be used in contiguous blocks, one for each trip, as it is after cache_read. If `at` is a
    loop that the stage shares, the tensor may be one that another stage in that loop reads or writes.
    If `at` is the last loop around a sum, and the tensor is its result or an operand of its epilogue,
    each trip fetches its own tile, which then arrives while the terms are summed.

    Before:

        for i in 0..4:
          for j in 0..256:
            y[i, j] = -x[i, j]

    After `prefetch("y", "x", at="i")`:

        for i in 0..4:
          for j in 0..256:
            prefetch(&x[256 * i + j + 256])
            y[i, j] = -x[i, j]
    """
    found = plan[stage]
    if plan.machine.is_gpu:
        raise refusal("prefetch at", found, at, "on the GPU, a shared cache looks ahead by itself.")
    shared = [loop for _, loop in plan.path(found.computed_at)]
    loops = [*shared, *found.loops]
    depth = position_of(replace(found, loops=tuple(loops)), at)
    users = [found, plan.root(found), *plan.guests(plan.root(found))] if depth < len(shared) else [found]
    uses = [use for user in users for use in (*user.reads, *user.writes) if use.buffer.scope in _LASTING]
    read = next((use for use in uses if use.buffer.name == tensor), None)
    if read is None:
        legal = listed(dict.fromkeys(use.buffer.name for use in uses))
        raise Error(f"cannot prefetch {tensor!r} in {stage!r}: the tensors in memory there are {legal}.")
    position = index.flat(read.buffer, read.indices)
    flat = replace(read.buffer, shape=(read.buffer.size,), order=())
    if depth >= len(shared) and _is_used_after_sum(found, read, depth - len(shared)):
        tile = Prefetch(at, Address(flat, (position // flat.per_byte,)))
        return plan.put(replace(found, prefetches=(*found.prefetches, tile)))
    inner = position.vars - {loop.var for loop in loops[: depth + 1]}
    steps = [loop for loop in loops[depth + 1 :] if loop.kind == "serial" and loop.extent > 1]
    block = index.stride(position, loops[depth].var)
    if not steps or steps[-1] in shared or not block or len(build.loads([read])) > 1:
        raise refusal("prefetch at", found, at, f"it must step through {tensor!r}, around a serial loop.")
    line = 64 * 8 // Type(read.buffer.dtype).bits * read.buffer.per_byte
    start = build.substituter(dict.fromkeys(inner, index.number(0)))(position) + block
    (done,) = index.reshaped([x.at for x in steps], [x.extent for x in steps], [trips(steps)])
    pace = -(-abs(block) // max(trips(steps), 1))
    lines = range(0, min(pace, 4 * line), line)
    places = [(start + pace * done + ahead) // flat.per_byte for ahead in lines]
    added = [Prefetch(steps[-1].name, Address(flat, (each,))) for each in places]
    plan.put(replace(found, prefetches=(*found.prefetches, *added)))
