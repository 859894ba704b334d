"""Wrappers that give a right kernel a fault of memory: one that it shows only over several calls."""

from .problem import Fault


def result_cached_by_address(kernel):
    results = {}

    def run(*arrays):
        key = tuple(x.ctypes.data for x in arrays)
        if key not in results:
            results[key] = kernel(*arrays), arrays  # holding the inputs keeps their addresses from reuse
        return tuple(y.copy() for y in results[key][0])

    return run


def second_input_cached_by_address(kernel):
    packed = {}

    def run(first, second, *others):
        copy, _ = packed.setdefault(second.ctypes.data, (second.copy(), second))
        return kernel(first, copy, *others)

    return run


def second_input_kept_from_first_call(kernel):
    packed = {}
    return lambda first, second, *others: kernel(first, packed.setdefault("it", second.copy()), *others)


def output_not_cleared(kernel):
    totals = {}

    def run(*arrays):
        for i, y in enumerate(kernel(*arrays)):
            totals[i] = totals[i] + y if i in totals else y
        return tuple(y.copy() for y in totals.values())

    return run


def last_element_one_call_late(kernel):
    pending = []

    def run(*arrays):
        y, *others = kernel(*arrays)
        pending.append(y.flat[-1])
        y.flat[-1] = pending[-2:][0]
        return y, *others

    return run


def workspace_returned(kernel):
    workspace = {}

    def run(*arrays):
        for i, y in enumerate(kernel(*arrays)):
            workspace.setdefault(i, y)[...] = y
        return tuple(workspace.values())

    return run


def input_used_as_scratch(kernel):
    def run(*arrays):
        results = kernel(*arrays)
        arrays[0][...] = results[0]
        return results

    return run


CACHED_RESULT = Fault("result cached by address", wrapper=result_cached_by_address)
CACHED_OPERAND = Fault("operand packed once for each address", wrapper=second_input_cached_by_address)
FIRST_OPERAND = Fault("operand packed at the first call only", wrapper=second_input_kept_from_first_call)
ACCUMULATES = Fault("output accumulates over calls", wrapper=output_not_cleared)
LATE_ELEMENT = Fault("last element is that of the call before", wrapper=last_element_one_call_late)
SHARED_RESULT = Fault("the next call overwrites the result", wrapper=workspace_returned)
WRITES_INPUT = Fault("an input is used as scratch", wrapper=input_used_as_scratch)
