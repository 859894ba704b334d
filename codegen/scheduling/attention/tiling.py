"""The directive that takes attention a tile of queries and of keys at a time."""

from dataclasses import replace

from codegen.scheduling.attention.cpu import on_cpu
from codegen.scheduling.attention.form import attention_of
from codegen.scheduling.attention.formulas import Expansion
from codegen.scheduling.attention.gpu import on_gpu
from codegen.scheduling.attention.gpu_products import SHARED_BYTES, RegisterTiles
from codegen.scheduling.attention.tensor_cores import Fragments, instruction_for
from codegen.scheduling.binding import LIMITS
from codegen.scheduling.plan import Plan, directive
from refimpl.errors import Error
from refimpl.graph.shapes import as_int


@directive
def tile_attention(plan: Plan, stage: str, /, queries: int, keys: int, tensor_cores: bool = False) -> None:
    """Computes an online softmax's scores inside it, a tile at a time, so that they are never stored whole.

    The scores may be any formula of a product of queries and keys. The sums are rescaled once for each
    tile of keys, and tiles that are wholly masked are skipped. Sizes are rounded up to fit the machine.
    The stage keeps its outer loops and gains `query_tile`. On the GPU, they are bound to blocks, and with
    `tensor_cores` those take both products of 16-bit floats.

    Before:

        temporary s: float32[16, 16]
        ...

    After `tile_attention("y", queries=8, keys=8)`:

        for query_tile in 0..2:
          ...
          for key_tile in 0..2:
            ...
    """
    through, machine = Expansion(plan), plan.machine
    queries, keys = as_int(queries, "queries", least=1), as_int(keys, "keys", least=1)
    form = attention_of(through, plan[stage])
    if isinstance(form, str):
        raise Error(f"cannot apply tile_attention to {stage!r}: {form}")
    if tensor_cores and not (machine.is_gpu and instruction_for(form)):
        raise Error(
            f"cannot apply tile_attention to {stage!r} with tensor cores: they need a GPU, and queries, "
            "keys, values and weights that are all float16 or all bfloat16. Leave tensor_cores out."
        )
    if not machine.is_gpu:
        return through.commit(replace(on_cpu(form, machine, queries, keys), notes=plan[stage].notes))
    own = (Fragments if tensor_cores else RegisterTiles)(form, queries, keys)
    if own.shared_bytes > SHARED_BYTES:
        raise Error(
            f"cannot apply tile_attention to {stage!r}: tiles of {own.queries} queries and {own.keys} keys "
            f"need {own.shared_bytes} bytes of shared memory, and a block has {SHARED_BYTES}. Use fewer."
        )
    tiled = on_gpu(form, own)
    if wide := [loop for loop in tiled.loops if loop.extent > LIMITS[loop.kind]]:
        raise Error(
            f"cannot apply tile_attention to {stage!r}: its loop {wide[0].name!r} has {wide[0].extent} "
            f"trips, and {wide[0].kind} takes at most {LIMITS[wide[0].kind]}. Use tiles of more queries."
        )
    through.commit(replace(tiled, notes=plan[stage].notes))
