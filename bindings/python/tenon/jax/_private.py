"""Every use of a name that JAX keeps private, and so may change in any release."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax

TESTED_VERSIONS = "0.10, 0.11 and 0.12"

_BRIDGE = "jax._src.xla_bridge"
_NAMES = {
    "register_plugin": _BRIDGE,
    "register_backend_factory": _BRIDGE,
    "make_pjrt_c_api_client": _BRIDGE,
    "_platforms_with_donation": "jax._src.interpreters.mlir",
    "register_lowering": "jax._src.interpreters.mlir",
    "emit_python_callback": "jax._src.callback",
    "debug_callback_p": "jax._src.debugging",
    "debug_callback_lowering": "jax._src.debugging",
    "debug_print_p": "jax._src.debugging",
    "debug_print_lowering_rule": "jax._src.debugging",
    "check_p": "jax._src.checkify",
    "check_lowering_rule": "jax._src.checkify",
    "ArrayImpl": "jax._src.array",
    "_DL_DEVICE_TO_PLATFORM": "jax._src.dlpack",
}

# The primitives that call back, but have a rule only on JAX's own platforms.
_CALLBACK_RULES = {
    "debug_callback_p": "debug_callback_lowering",
    "debug_print_p": "debug_print_lowering_rule",
    "check_p": "check_lowering_rule",
}


def _find(name: str) -> Any:
    try:
        return getattr(importlib.import_module(_NAMES[name]), name)
    except (ImportError, AttributeError):
        raise RuntimeError(
            f"Tenon needs {_NAMES[name]}.{name}, which JAX {jax.__version__} does not have. "
            f"It is tested with JAX {TESTED_VERSIONS}."
        ) from None


def check() -> None:
    """Fails, before anything has been changed, if this JAX lacks one of the names."""
    for name in _NAMES:
        _find(name)


def register_plugin(platform: str, library: str, start: Callable[[], Any]) -> None:
    _find("register_plugin")(platform, library_path=library, factory=start)


def make_client(platform: str) -> Any:
    return _find("make_pjrt_c_api_client")(platform)


def register_failure(platform: str, error: Exception) -> None:
    """Makes starting the platform raise the error."""

    def start() -> NoReturn:
        raise error

    _find("register_backend_factory")(platform, start, fail_quietly=False)


def allow_donation(platform: str) -> None:
    _find("_platforms_with_donation").append(platform)


def lower_callbacks(platform: str, emit: Callable[..., tuple[Sequence[Any], object]]) -> None:
    """Has `emit(context, function, operands)` lower each callback of a program on the platform."""
    original = _find("emit_python_callback")

    @functools.wraps(original)
    def emit_python_callback(
        ctx: Any,
        callback: Any,
        token: Any,
        operands: Any,
        operand_avals: Any,
        result_avals: Any,
        **options: Any,
    ) -> Any:
        if tuple(ctx.module_context.platforms) != (platform,):
            return original(ctx, callback, token, operands, operand_avals, result_avals, **options)
        context = ctx.replace(avals_in=operand_avals, avals_out=result_avals)
        results, kept = emit(context, callback, operands)
        ctx.module_context.add_host_callback(kept)
        return results, token, kept

    vars(importlib.import_module(_NAMES["emit_python_callback"])).update(
        emit_python_callback=emit_python_callback
    )
    for primitive, rule in _CALLBACK_RULES.items():
        _find("register_lowering")(_find(primitive), _find(rule), platform=platform)


def replace_array_methods(platform: str, **methods: Callable[..., Any]) -> None:
    """Gives arrays on the platform these methods in place of their own."""
    array_type = _find("ArrayImpl")

    def replace(name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(array_type, name)

        @functools.wraps(original)
        def method(array: Any, *arguments: Any, **options: Any) -> Any:
            chosen = replacement if array.platform() == platform else original
            return chosen(array, *arguments, **options)

        setattr(array_type, name, method)

    for name, replacement in methods.items():
        replace(name, replacement)


def take_dlpack_tensors(platform: str, dlpack_type: int, named_platforms: Sequence[str]) -> None:
    """Sends DLPack tensors of this kind of device to the platform, unless JAX's own is named."""
    table = _find("_DL_DEVICE_TO_PLATFORM")
    if dlpack_type in table and table[dlpack_type] not in named_platforms:
        table[dlpack_type] = platform
