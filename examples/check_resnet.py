#!/usr/bin/env python3
"""Hold the resnet example to PyTorch with timm.

    examples/check_resnet.py build/examples/resnet/resnet [MODEL-FOLDER...]

Compares the logits of pictures that are saved in many ways. It uses each folder, and a narrow model
with random weights for every architecture that the example names. Needs timm, and Pillow 13 or
later: earlier ones round tall pictures differently. TENON_BACKEND chooses the device; falling back
to the reference is an error.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from checking import Verdict, run_example
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import save_file

LOGIT_BOUND = 2e-4


def draw_picture(width: int, height: int) -> Any:
    """Waves of colour under some noise, with no symmetry."""
    y, x = np.mgrid[:height, :width] / max(width, height)
    waves = np.stack([np.sin(9 * x * x + 3 * y), np.cos(14 * x * y), np.sin(20 * y * y - x)], -1)
    noise = np.random.default_rng(width).normal(0, 12, waves.shape)
    return Image.fromarray((128 + 120 * waves + noise).clip(0, 255).astype(np.uint8))


def orientation(number: int) -> Any:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = number
    return exif


def save_pictures(folder: Path, width: int, height: int) -> list[Path]:
    plain = draw_picture(width, height)
    clear = plain.copy()
    clear.putalpha(plain.getchannel("G"))
    ways: dict[str, tuple[Any, dict[str, Any]]] = {
        "plain.png": (plain, {}),
        "plain.jpg": (plain, {}),
        "progressive.jpg": (plain, {"progressive": True, "subsampling": 0}),
        "grey.jpg": (plain.convert("L"), {}),
        "grey.png": (plain.convert("L"), {}),
        "alpha.png": (clear, {}),
        "grey-alpha.png": (clear.convert("LA"), {}),
        "palette.png": (plain.quantize(200), {}),
        "tiny.png": (draw_picture(3, 7), {}),
        "tall.png": (draw_picture(height, 3 * width), {}),
        "turned.png": (plain, {"exif": orientation(8)}),
        "turned.webp": (plain, {"exif": orientation(6), "lossless": True}),
        "cmyk.jpg": (plain.convert("CMYK"), {}),
        "plain.gif": (plain, {}),
        "plain.bmp": (plain, {}),
        "plain.tif": (plain, {}),
    }
    ways |= {f"turned-{n}.jpg": (plain, {"exif": orientation(n)}) for n in range(2, 9)}
    for name, (picture, options) in ways.items():
        picture.save(folder / name, **options)
    return [folder / name for name in ways]


def save_narrow_model(folder: Path, architecture: str, **preprocessing: Any) -> Any:
    """Its weights are f16, as some files' are."""
    torch.manual_seed(0)
    sizes: dict[str, Any] = {"channels": (2, 2, 4, 4), "stem_width": 4, "num_classes": 10}
    sizes |= {"cardinality": 2, "base_width": 64} if "resnext" in architecture else {}
    model = timm.create_model(architecture, zero_init_last=False, **sizes)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            torch.nn.init.uniform_(layer.weight, 0.2, 0.8)
            torch.nn.init.uniform_(layer.bias, 0, 0.5)
    model(torch.randn(4, 3, 64, 64))  # sets the running statistics
    steps = {name: model.pretrained_cfg[name] for name in ("interpolation", "mean", "std")}
    steps |= {"input_size": [3, 50, 50], "crop_pct": 0.9} | preprocessing
    folder.mkdir()
    (folder / "config.json").write_text(
        json.dumps({"architecture": architecture, "pretrained_cfg": steps}) + "\n"
    )
    save_file(model.half().state_dict(), folder / "model.safetensors")
    model.pretrained_cfg = steps
    return model.float()


def expected_logits(model: Any, pictures: list[Path]) -> Any:
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    upright = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in pictures)
    with torch.no_grad():
        return model.eval()(torch.stack([transform(picture) for picture in upright])).numpy()


def run_logits(example: Path, folder: Path, pictures: list[Path]) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        run_example(example, "--model", folder, "--logits", f"{scratch}/logits.npy", *pictures)
        return np.load(f"{scratch}/logits.npy")


def list_architectures(example: Path, folder: Path) -> list[str]:
    """As the example names them when it refuses another."""
    (folder / "config.json").write_text("{}")
    done = subprocess.run([example, "--model", folder, "-"], capture_output=True, check=False)
    return done.stderr.decode().rpartition(":")[2].split()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    arguments = parser.parse_args()
    example, verdict = arguments.example.resolve(), Verdict()
    with tempfile.TemporaryDirectory() as scratch:
        pictures = save_pictures(Path(scratch), 531, 382)
        for folder in arguments.folders:
            theirs = expected_logits(timm.create_model(f"local-dir:{folder}", True), pictures)
            ours = run_logits(example, folder, pictures)
            for path, our, their in zip(pictures, ours, theirs, strict=True):
                verdict.check_close(our, their, LOGIT_BOUND, f"{folder.name}, {path.name}: logits")
        architectures = list_architectures(example, Path(scratch))
        verdict.check("resnet18" in architectures, "the example lists its architectures")
        for number, name in enumerate(architectures):
            folder = Path(scratch, name)
            model = save_narrow_model(folder, name, crop_mode=("center", "squash")[number % 2])
            ours = run_logits(example, folder, pictures)
            theirs = expected_logits(model, pictures)
            verdict.check_close(ours, theirs, LOGIT_BOUND, f"a narrow {name}: logits")
    print(f"{verdict.passed} passed, {verdict.failed} failed")
    return 1 if verdict.failed else 0


if __name__ == "__main__":
    sys.exit(main())
