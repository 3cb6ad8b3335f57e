"""Prints constants.glsl: the numbers and polynomials that functions.glsl uses.

Each polynomial is the Chebyshev fit of least degree that meets its bound. Needs mpmath.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

Number = Any
mp.mp.prec = 1500


@dataclass(frozen=True)
class FloatType:
    suffix: str
    real: str
    pair: str
    word: str
    bits: int
    mantissa: int

    def nearest(self, x: Number, digits: int = 0) -> Number:
        with mp.workprec(digits or self.mantissa + 1):
            return +x

    def literal(self, x: Number) -> str:
        value = float(self.nearest(x))
        return f"{value:.8e}" if self.bits == 32 else f"{value:.16e}lf"


@dataclass(frozen=True)
class Series:
    name: str
    meaning: str
    function: Callable[[Number], Number]
    low: float
    high: float
    weight: float  # the most that an error of 1 in it moves the result, relative to the result


def of_square(function: Callable[[Number], Number]) -> Callable[[Number], Number]:
    return lambda z: function(mp.sqrt(z))


def scaled_erfc(z: Number) -> Number:
    x = 5 / (z + 1) - 2
    return mp.erfc(x) * mp.exp(x * x) * (x + 2)


def inverse_erf_slope(w: Number) -> Number:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def stirling_rest(y: Number) -> Number:
    x = 1 / y
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


SERIES = [
    Series("exp", "(exp(z) - 1 - z) / z^2", lambda z: (mp.expm1(z) - z) / z**2, -0.35, 0.351, 0.4),
    Series(
        "tanh",
        "(tanh(x) - x) / x^3 for z = x^2",
        of_square(lambda x: (mp.tanh(x) - x) / x**3),
        0,
        1,
        1.3,
    ),
    Series(
        "atanh",
        "(2 atanh(x) - 2 x - 2 x^3 / 3) / x^5 for z = x^2",
        of_square(lambda x: (2 * mp.atanh(x) - 2 * x - 2 * x**3 / 3) / x**5),
        0,
        0.0295,
        1,
    ),
    Series(
        "sin",
        "(sin(x) - x) / x^3 for z = x^2",
        of_square(lambda x: (mp.sin(x) - x) / x**3),
        0,
        0.617,
        0.7,
    ),
    Series(
        "cos",
        "(cos(x) - 1 + x^2 / 2) / x^4 for z = x^2",
        of_square(lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4),
        0,
        0.617,
        0.55,
    ),
    Series(
        "atan",
        "(atan(x) - x) / x^3 for z = x^2",
        of_square(lambda x: (mp.atan(x) - x) / x**3),
        0,
        0.172,
        0.2,
    ),
    Series("erf", "erf(x) / x - 1 for z = x^2", of_square(lambda x: mp.erf(x) / x - 1), 0, 1, 1.2),
    Series("erfc", "(x + 2) exp(x^2) erfc(x) for z = 5 / (x + 2) - 1", scaled_erfc, -1, 1, 0.5),
    Series(
        "gamma",
        "x times what Stirling's formula lacks of lgamma(x), for z = 1 / x^2",
        of_square(stirling_rest),
        0,
        1 / 64,
        4,
    ),
]

SINGLE_SERIES = [
    Series(
        "central_inverse_erf",
        "erfinv(x) / x for z = -log(1 - x^2) - 2.5",
        lambda z: inverse_erf_slope(z + 2.5),
        -2.5,
        2.5,
        0.08,
    ),
    Series(
        "outer_inverse_erf",
        "erfinv(x) / x for z = sqrt(-log(1 - x^2)) - 3",
        lambda z: inverse_erf_slope((z + 3) ** 2),
        -0.77,
        1,
        0.04,
    ),
]


def fit(series: Series, kind: FloatType) -> list[Number]:
    """The coefficients, highest first, that cost the result at most an eighth of a rounding."""
    bound = mp.ldexp(1, -kind.mantissa - 4) / series.weight
    with mp.workprec(300):
        for count in range(2, 40):
            interval = [series.low + mp.mpf(10) ** -12, series.high]
            coefficients, error = mp.chebyfit(series.function, interval, count, error=True)
            if error < bound:
                return list(coefficients)
    raise ValueError(f"no polynomial fits {series.name}")


def polynomial(series: Series, kind: FloatType) -> str:
    first, *rest = (kind.literal(c) for c in fit(series, kind))
    lines = [
        f"/* {series.meaning}. */",
        f"{kind.real} {series.name}_series_{kind.suffix}({kind.real} z) {{",
        f"    {kind.real} sum = {first};",
        *(f"    sum = fma(sum, z, {c});" for c in rest),
        "    return sum;",
        "}",
    ]
    return "\n".join(lines)


def numbers(kind: FloatType) -> list[str]:
    exponent_bits = kind.bits - 1 - kind.mantissa
    bias = 2 ** (exponent_bits - 1) - 1
    unsigned = "u" if kind.bits == 32 else "ul"
    # Short enough that its product with any count of doublings is exact.
    ln2_high = kind.nearest(mp.ln2, kind.mantissa - exponent_bits)

    def pair(x: Number) -> str:
        return f"{kind.pair}({kind.literal(x)}, {kind.literal(x - kind.nearest(x))})"

    entries = [
        ("int", "MANTISSA", str(kind.mantissa)),
        ("int", "BIAS", str(bias)),
        ("int", "EXPONENT_REACH", str(bias + kind.mantissa + 4)),
        ("int", "EXTRA_STEPS", "0" if kind.bits == 32 else "2"),
        (kind.word, "SIGN", f"{1 << (kind.bits - 1):#x}{unsigned}"),
        (kind.word, "INFINITE_BITS", f"{(2 * bias + 1) << kind.mantissa:#x}{unsigned}"),
        (kind.real, "SMALL", kind.literal(mp.ldexp(1, 2 * kind.mantissa + 4 - bias))),
        (kind.real, "EXP_REACH", kind.literal(mp.ceil((bias + kind.mantissa + 2) * mp.ln2))),
        (kind.real, "LOG2_E", kind.literal(1 / mp.ln2)),
        (kind.real, "LN2_HIGH", kind.literal(ln2_high)),
        (kind.real, "LN2_LOW", kind.literal(mp.ln2 - ln2_high)),
        (kind.pair, "LN2", pair(+mp.ln2)),
        (kind.pair, "TWO_THIRDS", pair(mp.mpf(2) / 3)),
        (kind.pair, "QUARTER_PI", pair(mp.pi / 4)),
        (kind.pair, "STIRLING", pair((mp.log(2 * mp.pi) - 1) / 2)),
    ]
    return [f"const {type_} {name}_{kind.suffix} = {value};" for type_, name, value in entries]


def turn_bits() -> list[str]:
    words = [int(mp.floor(mp.ldexp(2 / mp.pi, 64 * i))) % 2**64 for i in range(21)]
    listed = textwrap.indent(textwrap.fill(", ".join(f"{w:#018x}ul" for w in words), 96), "    ")
    return [
        f"/* The first word is the whole part. */\nconst u64 TWO_OVER_PI[] = {{\n{listed}}};",
        f"const u64 QUARTER_PI_BITS = {int(mp.nint(mp.ldexp(mp.pi, 62))):#x}ul;",
    ]


def main() -> None:
    paragraphs = ["/* Written by constants.py. */", *turn_bits()]
    for kind in (
        FloatType("f32", "float", "vec2", "uint", 32, 23),
        FloatType("f64", "double", "dvec2", "u64", 64, 52),
    ):
        wanted = SERIES + (SINGLE_SERIES if kind.bits == 32 else [])
        paragraphs += numbers(kind) + [polynomial(series, kind) for series in wanted]
    print("\n\n".join(paragraphs))


if __name__ == "__main__":
    main()
