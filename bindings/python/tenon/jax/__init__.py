"""Tenon as the JAX platform `tenon`. JAX calls `initialize` itself."""

from typing import Any

import jax

from tenon._paths import explain_absence, library_path
from tenon.jax import _callbacks, _dlpack, _private

PLATFORM = "tenon"


def initialize() -> None:
    """Does nothing unless JAX_PLATFORMS, or the option jax_platforms, names the platform."""
    platforms = (jax.config.jax_platforms or "").split(",")
    if PLATFORM not in platforms:
        return
    try:
        _register(platforms)
    except Exception as error:
        # JAX would only log the error, and then say that it knows no such platform.
        _private.register_failure(PLATFORM, error)


def _register(platforms: list[str]) -> None:
    def start() -> Any:
        try:
            client = _private.make_client(PLATFORM)
        except jax.errors.JaxRuntimeError as error:
            raise RuntimeError(f"{error}{explain_absence(None)}") from None
        _private.take_dlpack_tensors(PLATFORM, client.devices()[0].dlpack_type, platforms)
        return client

    _private.check()
    # This loads the package's library, so the plugin uses that one whatever else is installed.
    _callbacks.register()
    _private.register_plugin(PLATFORM, str(library_path(_dlpack.PLUGIN)), start)
    _private.allow_donation(PLATFORM)
    _private.lower_callbacks(PLATFORM, _callbacks.emit)
    _private.replace_array_methods(
        PLATFORM, __dlpack__=_dlpack.export, __dlpack_device__=_dlpack.device_of
    )
    if "cpu" not in platforms:
        # JAX puts the arguments of a callback on its own CPU device.
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
