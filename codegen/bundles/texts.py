"""Fills the templates of a bundle. Users' names reach them only through `identifier`, `note` and `string`."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import jinja2

from codegen.bundles import interface, weights
from codegen.bundles.folder import MAKEFILE, check_folder, write_folder
from codegen.printers.names import comment, identifier, symbol
from codegen.printers.statements import wrapped
from codegen.runtime import host
from codegen.runtime.kernel import ALIGNMENT
from codegen.runtime.launches import FAULT_BYTES
from codegen.runtime.unit import HEADER_NAME, read_entry
from codegen.scheduling.plan import Plan
from codegen.targets import Target
from refimpl.graph.size_checks import SizeRule

_X86 = host.FEATURES["avx512"]  # which has those of every lower level


def text_names(target: Target) -> list[str]:
    return ["model.h", "model.c", f"kernels{target.suffix}", HEADER_NAME, "main.c", MAKEFILE]


def _rule(rule: str) -> str:
    return (
        f"for other sizes, make the bundle again with such inputs. {rule}"
        if isinstance(rule, SizeRule)
        else rule
    )


def write_bundle(folder: Path, plan: Plan, target: Target, name: str) -> None:
    check_folder(folder, text_names(target))
    lowered = target.lower(plan)
    module, machine = replace(lowered.module, name=name), plan.machine
    text = target.print(module)
    unit = replace(target.unit_of(lowered, text), entry=symbol(name))
    file, prefix = weights.WeightsFile.of(unit), identifier(name).rstrip("_")
    ports = list(interface.ports(plan.program, module, prefix, machine.is_gpu))
    entry = read_entry(unit)
    shared_bytes = weights.aligned(module.workspace.bytes)
    fault_bytes = weights.aligned(FAULT_BYTES) * (machine.is_gpu and "fault" in entry.extras)
    facts = {
        "name": name,
        "p": prefix,
        "P": prefix.upper(),
        "gpu": machine.is_gpu,
        "machine": machine,
        "cpu_flags": [f"-m{each}" for each in sorted(host.FEATURES.get(machine.name, set()) & _X86)],
        "features": sorted(_X86 - {"f16c"} | {"avx"}),  # not every compiler can test for f16c
        "max_threads": host.MAX_THREADS,
        "ports": ports,
        "inputs": len(module.inputs),
        "updated": [dict(unit.in_place).get(at, -1) for at in range(len(module.outputs))],
        "unit": replace(unit, faults=tuple(map(_rule, unit.faults))),
        "entry": entry,
        "body": text.removeprefix(f"{target.include}\n").strip(),
        "workspace": module.workspace,
        "fault_offset": shared_bytes,
        "workspace_bytes": shared_bytes + fault_bytes,
        "alignment": ALIGNMENT,
        "refusals": interface.refusals(machine.is_gpu),
        "file": file,
        "constants": list(zip(module.constants, file.offsets, strict=True)),
        "head": weights.MAGIC + file.digest,
        "magic": weights.MAGIC,
        "id": file.digest.hex()[:16],
        "checksum": weights.checksum(file.content),
        "step": weights.STEP,
        "multiplier": weights.MULTIPLIER,
        "float_mode": files("codegen.runtime").joinpath("float_mode.h").read_text().partition("\n\n")[2],
    }
    texts = {
        each: unit.header if each == HEADER_NAME else _template(each).render(facts)
        for each in text_names(target)
    }
    write_folder(folder, texts, file.content)


def _string(text: str) -> str:
    """A C literal. A question mark could begin a trigraph."""
    data = text.encode(errors="backslashreplace")
    plain = (chr(x) if 32 <= x < 127 and x not in b'"\\?' else f"\\{x:03o}" for x in data)
    return f'"{"".join(plain)}"'


def _code(line: str, indent: int = 0) -> str:
    return "\n".join(wrapped(" ".join(line.split()), " " * indent))


def _numbers(numbers: Iterable[int]) -> str:
    """An initialiser's items. C has no empty one."""
    return ", ".join(map(str, numbers)) or "0"


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("codegen.bundles"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "note": lambda text, indent=0: "\n".join(comment(text, " " * indent)),
        "quoted": repr,
        "string": _string,
        "code": _code,
        "numbers": _numbers,
    }
    return environment.get_template(f"{name.replace('.cu', '.c')}.jinja")
