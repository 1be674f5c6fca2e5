"""A translation that a call starts stays within the instance's limits, whatever other instances have had translated."""

import contextlib

import pytest
import wasmtime

from emberjit import LimitExceeded, Limits, ScriptError, TierPolicy, wasm
from emberjit.fusion.wasm.translation import translate
from emberjit.wasm import function_instances
from emberjit.wasm.tiers import compiling


def skipping(count):
    """Makes the body of a function that has this many steps, and runs none of them."""
    return f"(local i32) (if (local.get 0) (then local.get 0 {'i32.eqz ' * count} local.set 0))"


def calling(functions, steps):
    callees = "".join(f"(func {skipping(steps)})" for _ in range(functions))
    calls = "".join(f"call {index} " for index in range(functions))
    return wasm.Module(wasmtime.wat2wasm(f'{callees} (func (export "f") {calls}) (func (export "idle"))'))


def bytes_used(module, engine, memory=None):
    instance = module.instantiate(limits=Limits(memory=memory), engine=engine)
    try:
        instance.exports["f"]()
    except LimitExceeded as error:
        assert instance.exports["idle"]() is None
        return error.kind
    return instance.usage.memory


@pytest.mark.parametrize(("functions", "steps"), [(1, 40_000), (60, 2000)], ids=["workspace", "kept steps"])
def test_the_memory_limit_holds_whether_or_not_the_steps_exist(functions, steps):
    module = calling(functions, steps)
    cold = bytes_used(module, "interpreter", 1 << 20)
    used = bytes_used(module, "interpreter")
    assert (cold, bytes_used(module, "interpreter", 1 << 20)) == ("memory", "memory")
    assert 0 < used == bytes_used(module, "interpreter") < 20 * functions * steps


def test_a_function_that_is_too_large_for_the_limit_is_not_kept():
    module = calling(1, 40_000)
    assert bytes_used(module, "interpreter", 1 << 20) == "memory"
    assert 0 not in module.code_for("interpreter").prepared


def test_functions_that_native_code_inlines_are_paid_for_too(monkeypatch):
    monkeypatch.setattr(function_instances, "UNCOUNTED_BYTES", 0)
    module = calling(3, 10)
    assert len({bytes_used(module, engine) for engine in ("interpreter", "native", "native")}) == 1
    assert module.code_for("native").compiled == {3}


def test_code_that_is_not_called_costs_nothing():
    instance = calling(2, 40_000).instantiate(limits=Limits(memory=0))
    assert (instance.exports["idle"](), instance.usage.memory) == (None, 0)


def test_a_deadline_ends_a_translation_midway():
    module = wasm.Module(wasmtime.wat2wasm(f'(func (export "f") {skipping(200_000)})'))
    with pytest.raises(LimitExceeded, match="seconds"):
        module.instantiate(limits=Limits(seconds=0), engine="interpreter").exports["f"]()
    assert not module.code_for("interpreter").prepared
    assert module.instantiate(engine="interpreter").exports["f"]() is None


WIDE = "i32 " * 1000
LONG_BODIES = {
    "straight": skipping(200_000),
    "table": f"(block (br_table {'0 ' * 200_000} (i32.const 0)))",
    "nest": "block " * 100_000 + "end " * 100_000,
    "moves": f"(block (result {WIDE}) call $wide call $wide {'(br_if 0 (i32.const 0))' * 400} br 0) unreachable",
}


@pytest.mark.parametrize("body", LONG_BODIES.values(), ids=LONG_BODIES)
def test_a_long_function_of_any_shape_pauses_and_is_never_lowered_in_python(body, monkeypatch):
    text = (
        f'(func (export "f") (if (i32.const 0) (then call 2))) (func $wide (result {WIDE}) unreachable) (func {body})'
    )
    module, pauses = wasm.Module(wasmtime.wat2wasm(text + '(export "long" (func 2))')), []
    translate(module.structure, 2, module.code_for("auto").signatures, check=lambda: pauses.append(1))
    assert len(pauses) >= 6
    lowered, in_worker = [], compiling.in_worker

    def spy(name, key, parts, helpers, *rest):
        lowered.extend([*(each.function for each in parts), *helpers])
        return in_worker(name, key, parts, helpers, *rest)

    monkeypatch.setattr(compiling, "in_worker", spy)
    exports = module.instantiate(engine=TierPolicy(at_first_call=True)).exports
    exports["f"]()
    with contextlib.suppress(ScriptError):
        exports["long"]()
    assert 0 in lowered and 2 not in lowered
