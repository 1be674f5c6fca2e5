"""Serves an instance's first call of a function that another instance has had prepared. It needs the GIL."""

from emberjit.abi.wasm.layout import WasmFunction
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.intrinsics import span


@kernel
def wasm_adopt_body(function: WasmFunction) -> bool:
    """Counts a function's steps against its instance, and makes it callable. Near the limit, that is left to Python."""
    instance = function.instance
    body = instance.bodies + span(instance.records, function)
    quota = instance.quota
    room = quota.limit - quota.used + quota.uncounted_left
    if body.kept_bytes == 0 or max(body.kept_bytes, body.workspace_bytes) > room:
        return False
    if not function.is_paid_for:
        uncounted = min(body.kept_bytes, quota.uncounted_left)
        quota.uncounted_left -= uncounted
        quota.used += body.kept_bytes - uncounted
        function.is_paid_for = 1
    function.body = body
    return True
