"""Runs the test harnesses in JAX's wheel on Tenon, and compares with JAX's own CPU.

It needs the packages tenon, jax and absl-py. The run fails if a harness differs without a reason
in harness_differences.txt, or if more than one in a hundred of a whole run differ at all.

How close a result must be follows from the program, and never from what was measured:

- Integers and bools are equal. So are floats, with the signs of their zeros, if the program
  rounds at most once in a way that IEEE 754 defines.
- Otherwise each side may be 2 units off, where a unit is what rounding alone can do: the spacing of
  floats at the result, plus how far JAX's own result moves when each input moves by one float.
- NaN matches NaN, and a subnormal number matches 0, to which JAX's CPU flushes them.
"""

import argparse
import collections
import fnmatch
import pickle
import random
import re
import sys
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

UNITS = 4
NUDGES = 8
CORRECTLY_ROUNDED = {"add", "add_any", "sub", "mul"}
APPROXIMATE = set(
    """acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi bessel_i0e bessel_i1e cbrt
    conv_general_dilated cos cosh cospi cumlogsumexp cumprod cumsum digamma div dot_general
    erf erf_inv erfc exp exp10 exp2 expm1 igamma igammac integer_pow lgamma log log10 log1p
    log2 logistic lu pow reduce reduce_prod reduce_sum reduce_window reduce_window_sum
    regularized_incomplete_beta rsqrt scatter-add scatter-mul select_and_scatter_add sin
    sinh sinpi sqrt square tan tanh tanpi tridiagonal_solve""".split()
)
# What Tenon's documentation says that it lacks, by the words of the refusal.
LACKING = {
    "complex numbers": r"(?i)\bcomplex|\bC(64|128)\b",
    "narrow types": r"(?i)\b(f|float)[468]_?e\d|\b(u?i|u?int|[su])[24]\b",
    "FFT": r"FFT is not supported",
    "factorisations": r"factorisations are not supported|@(Qr|Eigh|ProductOfElementary)"
    r"|primitive '(eigh?|svd|schur|hessenberg|tridiagonal)'",
}


class Answer(NamedTuple):
    """One result of JAX's CPU, and how far nudging the inputs moves it."""

    values: Any
    movement: Any


def is_float(array: Any) -> bool:
    return hasattr(array, "dtype") and jnp.issubdtype(array.dtype, jnp.floating)


def is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def run(function: Any, arguments: Any, platform: str) -> list[Any]:
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.tree.leaves(function(*jax.device_put(arguments, device)))
        assert all(result.devices() == {device} for result in results)
        return [np.asarray(jax.random.key_data(each) if is_key(each) else each) for each in results]


def primitives(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives(inner)


def is_exact(function: Any, arguments: Any) -> bool:
    names = list(primitives(function.trace(*arguments).jaxpr.jaxpr))
    return APPROXIMATE.isdisjoint(names) and sum(name in CORRECTLY_ROUNDED for name in names) <= 1


def nudge(array: Any, generator: Any) -> Any:
    """Moves each element to a neighbouring float. Whole numbers are taken to be meant exactly."""
    if not is_float(array):
        return array
    array = np.asarray(array)
    towards = generator.choice([-np.inf, np.inf], array.shape).astype(array.dtype)
    return np.where(array == np.floor(array), array, np.nextafter(array, towards))


def ask_jax(function: Any, arguments: Any) -> list[Answer]:
    results = run(function, arguments, "cpu")
    generator = np.random.default_rng(0)
    answers = [Answer(each, np.zeros(each.shape)) for each in results]
    for _ in range(NUDGES):
        nudged = jax.tree.map(lambda array: nudge(array, generator), arguments)
        for answer, moved in zip(answers, run(function, nudged, "cpu"), strict=True):
            if is_float(moved):
                distance = abs(moved.astype(float) - answer.values.astype(float))
                np.fmax(answer.movement, np.nan_to_num(distance, posinf=0), out=answer.movement)
    return answers


def remembered_answers(cache: Path | None, name: str, function: Any, arguments: Any) -> Any:
    """JAX's answers, or the message of its failure."""
    path = cache and cache / jax.__version__ / f"{name[:100]}-{zlib.crc32(name.encode()):08x}"
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    answers: list[Answer] | str
    try:
        answers = ask_jax(function, arguments)
    except (jax.errors.JaxRuntimeError, NotImplementedError, TypeError, ValueError) as error:
        answers = str(error)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(answers))
    return answers


def agreeing_floats(got: Any, answer: Answer, exactly: bool) -> Any:
    facts = jnp.finfo(got.dtype)
    actual, expected = got.astype(float), answer.values.astype(float)
    agrees = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if exactly:
        agrees &= np.isnan(actual) | (np.signbit(actual) == np.signbit(expected))
    else:
        spacing = np.maximum(float(facts.eps) * abs(expected), float(facts.smallest_subnormal))
        is_near = abs(actual - expected) <= UNITS * (spacing + answer.movement)
        agrees |= np.isfinite(expected) & is_near
    return agrees | ((expected == 0) & (actual != 0) & (abs(actual) < float(facts.tiny)))


def difference(results: list[Any], answers: list[Answer], exactly: bool) -> str:
    """The first way in which the results differ, or nothing."""
    for index, (got, answer) in enumerate(zip(results, answers, strict=True)):
        wanted = answer.values
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{got.dtype}{got.shape} is result {index}, not {wanted.dtype}{wanted.shape}"
        agrees = agreeing_floats(got, answer, exactly) if is_float(got) else got == wanted
        if not np.all(agrees):
            at = np.unravel_index(np.argmin(agrees), got.shape)
            return (
                f"result{index} differs in {np.size(agrees) - np.sum(agrees)} of {got.size} "
                f"elements; {[*map(int, at)]} is {got[at].item()}, not {wanted[at].item()}"
            )
    return ""


def judge(harness: Any, cache: Path | None) -> tuple[str, str]:
    """The verdict, and what differs if that is "differs"."""
    name = harness.fullname
    if not harness.filter("cpu"):
        return "left out: JAX's CPU does not run it", ""
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = harness.dyn_args_maker(np.random.RandomState(zlib.crc32(name.encode())))
    function = jax.jit(harness.dyn_fun)
    results, failure = [], ""
    try:
        results = run(function, arguments, "tenon")
    except (jax.errors.JaxRuntimeError, NotImplementedError, TypeError, ValueError) as error:
        failure = str(error).split("\n")[0] or repr(error)
    for feature, words in LACKING.items():
        if re.search(words, failure):
            return f"left out: {feature}", ""
    answers = remembered_answers(cache, name, function, arguments)
    if isinstance(answers, str):
        return "left out: JAX's CPU does not run it", ""
    failure = failure or difference(results, answers, is_exact(function, arguments))
    return "differs" if failure else "agrees", failure


def read_reasons() -> dict[str, str]:
    lines = Path(__file__).with_name("harness_differences.txt").read_text().splitlines()
    return dict(line.split(" ", 1) for line in lines if line and not line.startswith("#"))


def choose_harnesses(options: argparse.Namespace) -> list[Any]:
    # The import makes the harnesses, for the types that JAX has then, and draws some inputs.
    np.random.seed(0)
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    unique = {harness.fullname: harness for harness in all_harnesses}
    names = [name for name in sorted(unique) if re.search(options.filter, name)]
    if options.sample:
        names = sorted(random.Random(options.seed).sample(names, min(options.sample, len(names))))
    return [unique[name] for name in names]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--filter", default="", help="only names that this expression finds")
    parser.add_argument("--sample", type=int, help="only this many, chosen by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a folder of your own that keeps JAX's answers")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu,tenon")
    jax.config.update("jax_enable_x64", True)
    jax.devices("tenon")
    warnings.simplefilter("ignore")
    reasons = read_reasons()
    counts: collections.Counter[str] = collections.Counter()
    for number, harness in enumerate(choose_harnesses(options)):
        verdict, failure = judge(harness, options.cache)
        if failure:
            place = f"{harness.fullname}/{failure.split()[0]}"
            known = [why for key, why in reasons.items() if fnmatch.fnmatch(place, key)]
            verdict = "differs for a known reason" if known else verdict
            print(f"{'known' if known else 'FAIL'} {harness.fullname}: {failure}", flush=True)
        counts[verdict] += 1
        if number % 200 == 199:
            jax.clear_caches()
    for verdict, count in sorted(counts.items()):
        print(f"{count:5} {verdict}")
    agreed, explained = counts["agrees"], counts["differs for a known reason"]
    is_whole = not options.filter and not options.sample
    failed = counts["differs"] + (explained if is_whole and 99 * explained > agreed else 0)
    print(f"{agreed} passed, {failed} failed")
    return failed > 0 or agreed == 0


if __name__ == "__main__":
    sys.exit(main())
