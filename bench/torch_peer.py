"""The workloads in PyTorch, and oneDNN called directly. compare.py runs this."""

import contextlib
import ctypes
import ctypes.util
import gc
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peer import Results, Runner, Task, emit, read_tasks, relative_difference, serve
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = dict[str, Tensor]
Step = Callable[[], Results]


def compiled(function: Callable[..., Any], peer: str) -> Callable[..., Any]:
    if peer == "torch-eager":
        return function
    result: Callable[..., Any] = torch.compile(
        function, mode="reduce-overhead" if peer == "torch-graph" else None
    )
    return result


def parameters_of(tensors: Tensors) -> Tensors:
    return {name: torch.nn.Parameter(value) for name, value in tensors.items() if "." in name}


def graphed(step: Step) -> Step:
    """The step as one CUDA graph. Warming up for that takes three steps."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay() -> Results:
        graph.replay()
        return results

    return replay


def trainer(task: Task, parameters: Tensors, loss: Callable[[], Tensor], whole: bool) -> Step:
    """AdamW steps; with `whole`, each is one CUDA graph."""
    optimizer = torch.optim.AdamW(
        parameters.values(),
        task.fact("learning_rate"),
        weight_decay=task.fact("weight_decay"),
        fused=True,
        capturable=whole,
    )

    def step() -> Results:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return {"loss": value.detach()}

    if not whole:
        return step
    initial = {name: value.detach().clone() for name, value in parameters.items()}
    replay = graphed(step)
    # Warming up has trained the model, which must start where Tenon's did.
    for name, value in parameters.items():
        value.detach().copy_(initial[name])
        for state in optimizer.state[value].values():
            state.zero_()
    return replay


def gpt_loss(weights: Tensors, layers: int, heads: int, ids: Tensor, labels: Tensor) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        gain = weights[f"{name}.weight"]
        return functional.layer_norm(x, gain.shape, gain, weights[f"{name}.bias"])

    def linear(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = functional.embedding(ids, weights["wte.weight"]) + weights["wpe.weight"]
    for block in (f"h.{layer}" for layer in range(layers)):
        joined = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in joined.chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(f"{block}.attn.c_proj", mixed.transpose(1, 2).flatten(2))
        wide = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        x = x + linear(f"{block}.mlp.c_proj", functional.gelu(wide, approximate="tanh"))
    logits = functional.linear(norm("ln_f", x), weights["wte.weight"])
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def gpt2(task: Task, tensors: Tensors, peer: str) -> Step:
    for name, value in tensors.items():
        if name.startswith("h.") and value.dim() == 2:
            tensors[name] = value.T.contiguous()
    weights = parameters_of(tensors)
    ids, labels = tensors["ids"].long(), tensors["labels"].long()
    layers, heads, dtype = (
        task.count("layers"),
        task.count("heads"),
        getattr(torch, task.dtype_name),
    )
    forward = compiled(lambda: gpt_loss(weights, layers, heads, ids, labels), peer)

    def loss() -> Tensor:
        fastest = peer == "torch-graph"
        with (
            sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if fastest else contextlib.nullcontext(),
            torch.autocast(ids.device.type, dtype, enabled=dtype != torch.float32),
        ):
            value: Tensor = forward()
            return value

    return trainer(task, weights, loss, whole=False)


def meta(task: Task, _tensors: Tensors, _peer: str) -> Step:
    width, tokens = task.count("width"), task.count("tokens")
    shapes: dict[str, tuple[int, ...]] = {"ln_f.weight": (width,)}
    for layer in range(task.count("layers")):
        shapes |= {
            f"h.{layer}.ln_1.weight": (width,),
            f"h.{layer}.ln_2.weight": (width,),
            f"h.{layer}.attn.c_attn.weight": (3 * width, width),
            f"h.{layer}.attn.c_proj.weight": (width, width),
            f"h.{layer}.mlp.c_fc.weight": (4 * width, width),
            f"h.{layer}.mlp.c_proj.weight": (width, 4 * width),
        }
    shapes |= {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items()}
    shapes |= {"wte.weight": (task.count("vocabulary"), width), "wpe.weight": (tokens, width)}
    weights = parameters_of({name: torch.empty(s, device="meta") for name, s in shapes.items()})
    ids = torch.empty(task.count("batch"), tokens, dtype=torch.long, device="meta")

    def step() -> Results:
        loss = gpt_loss(weights, task.count("layers"), task.count("heads"), ids, ids)
        torch.autograd.grad(loss, list(weights.values()))
        return {}

    return step


def mlp(task: Task, tensors: Tensors, peer: str) -> Step:
    weights, labels = parameters_of(tensors), tensors["labels"].long()

    def loss() -> Tensor:
        x = tensors["x"]
        for name in ("first", "second", "third"):
            x = x if name == "first" else x.relu()
            x = functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
        return functional.cross_entropy(x, labels)

    whole = peer == "torch-graph"
    return trainer(task, weights, loss if whole else compiled(loss, peer), whole)


def lm_loss(task: Task, tensors: Tensors, peer: str) -> Step:
    operands = tensors["hidden"].requires_grad_(), tensors["weight"].requires_grad_()
    labels, smoothing = tensors["labels"].long(), task.fact("label_smoothing")
    forward = compiled(
        lambda hidden, weight: functional.cross_entropy(
            (hidden @ weight.T).float(), labels, label_smoothing=smoothing
        ),
        peer,
    )

    def step() -> Results:
        loss = forward(*operands)
        by_hidden, by_weight = torch.autograd.grad(loss, operands)
        return {"loss": loss, "hidden_gradient": by_hidden, "weight_gradient": by_weight}

    return step


def flow(_task: Task, tensors: Tensors, peer: str) -> Step:
    clean, noise, mask = tensors["clean"], tensors["noise"], tensors["mask"]
    times, prediction = tensors["time"].view(-1, 1, 1, 1), tensors["prediction"].requires_grad_()

    def match(guess: Tensor) -> tuple[Tensor, Tensor]:
        velocity = noise - clean
        weight = (mask.sum() * clean.shape[1]).clamp(min=1)
        return clean + times * velocity, ((guess - velocity).square() * mask).sum() / weight

    forward = compiled(match, peer)

    def step() -> Results:
        state, loss = forward(prediction)
        return {"state": state, "loss": loss, "gradient": torch.autograd.grad(loss, prediction)[0]}

    return step


def rows(_task: Task, tensors: Tensors, peer: str) -> Step:
    x, residual, gain = tensors["x"], tensors["residual"], tensors["gain"]
    forward = compiled(
        lambda: functional.layer_norm(x + residual, gain.shape, gain).softmax(-1), peer
    )
    return lambda: {"result": forward()}


def gemm(_task: Task, tensors: Tensors, peer: str) -> Step:
    a, b = tensors["a"], tensors["b"]
    if peer != "onednn":
        return lambda: {"product": a @ b}
    sgemm = ctypes.CDLL(ctypes.util.find_library("dnnl") or "libdnnl.so").dnnl_sgemm
    count, real, address = ctypes.c_int64, ctypes.c_float, ctypes.c_void_p
    sgemm.argtypes = [ctypes.c_char] * 2 + [count] * 3 + [real, address, count, address, count]
    sgemm.argtypes += [real, address, count]
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n)

    def step() -> Results:
        sgemm(b"N", b"N", m, n, k, 1, a.data_ptr(), k, b.data_ptr(), n, 0, c.data_ptr(), n)
        return {"product": c}

    return step


def conv(_task: Task, tensors: Tensors, _peer: str) -> Step:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    x, kernel, cotangent = (
        tensors[name].permute(0, 3, 1, 2) for name in ("x", "kernel", "cotangent")
    )
    operands = x.requires_grad_(), kernel.requires_grad_()

    def step() -> Results:
        result = functional.conv2d(*operands, padding=1)
        by_x, by_kernel = torch.autograd.grad(result, operands, cotangent)
        found = {"result": result, "x_gradient": by_x, "kernel_gradient": by_kernel}
        return {name: value.permute(0, 2, 3, 1) for name, value in found.items()}

    return step


def sort(_task: Task, tensors: Tensors, _peer: str) -> Step:
    return lambda: {"order": tensors["keys"].argsort(stable=True)}


def scan(_task: Task, tensors: Tensors, peer: str) -> Step:
    forward = compiled(lambda: tensors["flags"].cumsum(0, dtype=torch.int32), peer)
    return lambda: {"places": forward()}


def loop(_task: Task, tensors: Tensors, peer: str) -> Step:
    xs, weight = tensors["xs"], tensors["weight"]

    def step() -> Results:
        states = torch.empty_like(xs)
        state = torch.zeros_like(xs[0])
        for x, place in zip(xs, states, strict=True):
            state = torch.tanh(torch.addmm(x, state, weight), out=place)
        return {"states": states}

    return graphed(step) if peer == "torch-graph" else step


def dispatch(_task: Task, tensors: Tensors, _peer: str) -> Step:
    a, b = tensors["a"], tensors["b"]
    results = {}

    def step() -> Results:
        results["sum"] = a + b
        return results

    return step


BOTH = ("torch-eager", "torch-compile")
WORKLOADS: dict[str, tuple[Callable[[Task, Tensors, str], Step], tuple[str, ...]]] = {
    "gpt2": (gpt2, (*BOTH, "torch-graph")),
    "lm-loss": (lm_loss, BOTH),
    "flow": (flow, BOTH),
    "rows": (rows, BOTH),
    "mlp": (mlp, (*BOTH, "torch-graph")),
    "gemm": (gemm, ("torch-eager", "onednn")),
    "gemm-16": (gemm, ("torch-eager",)),
    "conv": (conv, ("torch-eager",)),
    "sort": (sort, ("torch-eager",)),
    "scan": (scan, BOTH),
    "loop": (loop, ("torch-eager", "torch-graph")),
    "dispatch": (dispatch, ("torch-eager",)),
    "meta": (meta, ("torch-eager",)),
}


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0


def reset_resident_peak() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def load(task: Task, kind: str) -> Tensors:
    if task.name == "meta":
        return {}
    device = "cuda" if task.on_gpu else "cpu"
    return {name: value.to(device, copy=True) for name, value in load_file(task.file(kind)).items()}


def make_runner(task: Task, peer: str) -> Runner:
    torch.compiler.reset()
    gc.collect()
    # What earlier peers have freed must not count as this one's starting point.
    ctypes.CDLL(None).malloc_trim(0)
    before = torch.cuda.memory_allocated() if task.on_gpu else resident_bytes("VmRSS")
    step = WORKLOADS[task.name][0](task, load(task, "inputs"), peer)

    def differences(results: Results) -> list[float]:
        return [
            relative_difference(results[name], want) for name, want in load(task, "results").items()
        ]

    if task.on_gpu:
        return Runner(
            step,
            lambda _: torch.cuda.synchronize(),
            differences,
            torch.cuda.reset_peak_memory_stats,
            lambda: torch.cuda.max_memory_allocated() - before,
        )
    return Runner(
        step,
        lambda _: None,
        differences,
        reset_resident_peak,
        lambda: max(0, resident_bytes("VmHWM") - before),
    )


def best_seconds(work: Callable[[], object], on_gpu: bool) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def product_rate(task: Task) -> float:
    side = 8192 if task.on_gpu else 2048
    dtype, device = getattr(torch, task.dtype_name), "cuda" if task.on_gpu else "cpu"
    a, b, c = (torch.randn(side, side, dtype=dtype, device=device) for _ in range(3))
    ways: list[Callable[[], object]] = [lambda: torch.mm(a, b, out=c)]
    if not task.on_gpu and ctypes.util.find_library("dnnl"):
        ways.append(gemm(task, {"a": a, "b": b}, "onednn"))
    return 2 * side**3 / min(best_seconds(way, task.on_gpu) for way in ways)


def memory_rate(on_gpu: bool) -> float:
    source = torch.ones(2**28, device="cuda") if on_gpu else torch.ones(2**26)
    target = torch.empty_like(source)
    # A processor reads the lines that a copy writes, so work in place can be quicker.
    copied = 2 / best_seconds(lambda: target.copy_(source), on_gpu)
    added = 3 / best_seconds(lambda: target.add_(source), on_gpu)
    return float(source.nbytes * max(copied, added))


def floor_ms(task: Task) -> float:
    """The work over the best rate that this machine shows for it now."""
    if task.tenon["flops"]:
        return float(task.tenon["flops"] / product_rate(task) * 1e3)
    return float(task.tenon["bytes"] / memory_rate(task.on_gpu) * 1e3) if task.tenon["bytes"] else 0


def main() -> None:
    tasks, wanted = read_tasks()
    for task in tasks:
        emit({"workload": task.name, "floor_ms": floor_ms(task)})
        absent = "onednn" if task.on_gpu else "torch-graph"
        peers = [peer for peer in WORKLOADS[task.name][1] if peer in wanted and peer != absent]
        serve(task, peers, make_runner)


if __name__ == "__main__":
    main()
