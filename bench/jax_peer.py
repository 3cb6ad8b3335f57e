"""The workloads under jax.jit. compare.py runs this."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from peer import Results, Runner, Task, read_tasks, serve
from safetensors.flax import load_file

Arrays = dict[str, Array]
Loss = Callable[[Task, Arrays, Arrays], Array]


def layer_norm(x: Array, gain: Array) -> Array:
    centred = x.astype(jnp.float32) - x.mean(-1, jnp.float32, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * gain


def cross_entropy(logits: Array, labels: Array, smoothing: float = 0) -> Array:
    logits = logits.astype(jnp.float32)
    credit = jnp.take_along_axis(logits, labels[..., None], -1).squeeze(-1)
    if smoothing:
        credit += smoothing * (logits.mean(-1) - credit)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - credit)


def gpt2_loss(task: Task, weights: Arrays, data: Arrays) -> Array:
    def norm(name: str, x: Array) -> Array:
        normal = layer_norm(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]
        return normal.astype(task.dtype_name)

    def linear(name: str, x: Array) -> Array:
        matrix, bias = (weights[f"{name}.{role}"].astype(x.dtype) for role in ("weight", "bias"))
        return x @ matrix + bias

    x = weights["wte.weight"][data["ids"]] + weights["wpe.weight"]
    for block in (f"h.{layer}" for layer in range(task.count("layers"))):
        joined = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        q, k, v = (
            part.reshape(*x.shape[:2], task.count("heads"), -1) for part in jnp.split(joined, 3, -1)
        )
        mixed = jax.nn.dot_product_attention(
            q, k, v, is_causal=True, implementation="cudnn" if task.on_gpu else "xla"
        )
        x += linear(f"{block}.attn.c_proj", mixed.reshape(x.shape))
        wide = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        x += linear(f"{block}.mlp.c_proj", jax.nn.gelu(wide))
    logits = norm("ln_f", x) @ weights["wte.weight"].astype(task.dtype_name).T
    return cross_entropy(logits, data["labels"])


def mlp_loss(_task: Task, weights: Arrays, data: Arrays) -> Array:
    x = data["x"]
    for name in ("first", "second", "third"):
        x = x if name == "first" else jax.nn.relu(x)
        x = x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
    return cross_entropy(x, data["labels"])


def lm_loss(task: Task, data: Arrays) -> Arrays:
    def loss(hidden: Array, weight: Array) -> Array:
        return cross_entropy(hidden @ weight.T, data["labels"], task.fact("label_smoothing"))

    value, gradients = jax.value_and_grad(loss, (0, 1))(data["hidden"], data["weight"])
    return {"loss": value, "hidden_gradient": gradients[0], "weight_gradient": gradients[1]}


def flow(_task: Task, data: Arrays) -> Arrays:
    velocity, mask = data["noise"] - data["clean"], data["mask"]

    def loss(guess: Array) -> Array:
        weight = jnp.maximum(mask.sum() * guess.shape[1], 1)
        return (jnp.square(guess - velocity) * mask).sum() / weight

    value, gradient = jax.value_and_grad(loss)(data["prediction"])
    state = data["clean"] + data["time"].reshape(-1, 1, 1, 1) * velocity
    return {"state": state, "loss": value, "gradient": gradient}


def rows(task: Task, data: Arrays) -> Arrays:
    normal = layer_norm(data["x"] + data["residual"], data["gain"]).astype(task.dtype_name)
    return {"result": jax.nn.softmax(normal.astype(jnp.float32)).astype(task.dtype_name)}


def conv(_task: Task, data: Arrays) -> Arrays:
    def apply(x: Array, kernel: Array) -> Array:
        axes = ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=axes)

    result, pull_back = jax.vjp(apply, data["x"], data["kernel"])
    by_x, by_kernel = pull_back(data["cotangent"])
    return {"result": result, "x_gradient": by_x, "kernel_gradient": by_kernel}


def sort(_task: Task, data: Arrays) -> Arrays:
    return {"order": jnp.argsort(data["keys"])}


def scan(_task: Task, data: Arrays) -> Arrays:
    return {"places": jnp.cumsum(data["flags"])}


def loop(_task: Task, data: Arrays) -> Arrays:
    def step(state: Array, x: Array) -> tuple[Array, Array]:
        # By default a GPU would multiply in TF32, which Tenon and PyTorch do not.
        state = jnp.tanh(jnp.matmul(state, data["weight"], precision="highest") + x)
        return state, state

    return {"states": jax.lax.scan(step, jnp.zeros_like(data["xs"][0]), data["xs"])[1]}


LOSSES: dict[str, Loss] = {"gpt2": gpt2_loss, "mlp": mlp_loss}
FUNCTIONS = {
    "lm-loss": lm_loss,
    "flow": flow,
    "rows": rows,
    "conv": conv,
    "sort": sort,
    "scan": scan,
    "loop": loop,
}


def adamw(task: Task, state: tuple[Any, ...], data: Arrays) -> tuple[tuple[Any, ...], Arrays]:
    weights, means, squares, count = state
    loss, gradients = jax.value_and_grad(lambda w: LOSSES[task.name](task, w, data))(weights)
    rate, count = task.fact("learning_rate"), count + 1
    means = {name: 0.9 * means[name] + 0.1 * g for name, g in gradients.items()}
    squares = {name: 0.999 * squares[name] + 0.001 * g * g for name, g in gradients.items()}
    stride, unbias = rate / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
    weights = {
        name: value * (1 - rate * task.fact("weight_decay"))
        - stride * means[name] / (jnp.sqrt(squares[name]) * unbias + 1e-8)
        for name, value in weights.items()
    }
    return (weights, means, squares, count), {"loss": loss}


def initial_state(task: Task, tensors: Arrays) -> tuple[Any, ...]:
    if task.name not in LOSSES:
        return ()
    weights = {name: tensors.pop(name) for name in list(tensors) if "." in name}
    if task.name == "mlp":
        weights = {name: value.T for name, value in weights.items()}
    means, squares = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    return weights, means, squares, jnp.zeros(())


def make_runner(task: Task, _peer: str) -> Runner:
    data = load_file(task.file("inputs"))
    state = initial_state(task, data)
    trains = task.name in LOSSES
    function = jax.jit(
        lambda state, data: (
            adamw(task, state, data) if trains else ((), FUNCTIONS[task.name](task, data))
        ),
        donate_argnums=0,
    )

    def step() -> Results:
        nonlocal state
        results: Results
        state, results = function(state, data)
        return results

    def differences(results: Results) -> list[float]:
        def size(x: Array) -> float:
            return float(jnp.linalg.norm(x.astype(jnp.float32).ravel()))

        wanted = load_file(task.file("results"))
        return [size(results[name] - want) / size(want) for name, want in wanted.items()]

    def peak_bytes() -> float:
        plan: Any = function.lower(state, data).compile().memory_analysis()
        live = plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
        return float(live - plan.alias_size_in_bytes)

    return Runner(
        step,
        lambda results: jax.block_until_ready((state, results)),
        differences,
        lambda: None,
        peak_bytes,
    )


def main() -> None:
    for task in read_tasks()[0]:
        if task.name in LOSSES or task.name in FUNCTIONS:
            serve(task, ["jax"], make_runner)


if __name__ == "__main__":
    main()
