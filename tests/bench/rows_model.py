"""Loading whole models, and tensors of another type than they are stored in."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy
import ztensor
from inputs import Inputs, llama_shapes
from measure import Baseline, Race, Row, Trial, cached, timed

Source = Callable[[], Path]
Loader = Callable[[Path], object]


def load_files(directory: Path) -> object:
    return [np.fromfile(path, np.uint8) for path in directory.iterdir()]


def load_with_ztensor(path: Path) -> object:
    with ztensor.open(str(path)) as source:
        tensors = [tensor.tobytes() for tensor in source.values()]
    return tensors


def load_view(directory: Path) -> object:
    return safetensors.numpy.load_file(directory / ".as/model.safetensors")


def dequantize(path: Path) -> object:
    tensor = gguf.GGUFReader(path).tensors[0]
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def rows(inputs: Inputs) -> Iterator[Row]:
    sizes = [2 * math.prod(shape) for shape in llama_shapes(inputs.scale).values()]
    f32_size = inputs.scale.size // 4

    def direct(source: Source, load: Loader, allocates: int = sum(sizes)) -> Trial:
        return lambda: timed(partial(load, cached(source())), allocates)

    def mounted(
        source: Source, load: Loader, options: str = "ro", allocates: int = sum(sizes)
    ) -> Trial:
        def trial() -> float:
            with inputs.mount.ours(cached(source()), options) as mount:
                return timed(partial(load, mount.path), allocates)

        return trial

    def load_ranges(path: Path) -> object:
        with path.open("rb") as file:
            file.seek(-sum(sizes), 2)
            return [np.fromfile(file, np.uint8, size) for size in sizes]

    def zstd() -> Path:
        return inputs.as_zt(inputs.llama(), "compress")

    def planes() -> Path:
        return inputs.as_zt(inputs.llama(), "compress,planes")

    container = Baseline("the container", direct(inputs.llama, load_ranges))
    upstream = direct(zstd, load_with_ztensor)
    yield Race("llama-raw", mounted(inputs.llama, load_files), [container])
    yield Race("llama-zstd", mounted(zstd, load_files), [Baseline("ztensor", upstream, 1.3)])
    yield Race("llama-planes", mounted(planes, load_files), [Baseline("ztensor, zstd", upstream)])
    yield Race(
        "llama-view",
        mounted(inputs.llama, load_view, allocates=2 * sum(sizes)),
        [Baseline("a real file", direct(inputs.llama, safetensors.numpy.load_file))],
    )

    def load_f32(directory: Path) -> object:
        return np.fromfile(directory / "w", np.float32, f32_size // 4)

    def widen(path: Path) -> object:
        start = path.stat().st_size - inputs.scale.size
        return np.fromfile(path, ml_dtypes.bfloat16, f32_size // 4, offset=start).astype(np.float32)

    def as_f32(name: str, source: Source, library: str, load: Loader, *targets: float) -> Race:
        baseline = Baseline(library, direct(source, load, 2 * f32_size), *targets)
        return Race(
            f"f32-from-{name}", mounted(source, load_f32, "dtype=f32", f32_size), [baseline]
        )

    yield as_f32("bf16", inputs.large_container, "NumPy", widen, 0.60, 1.0)
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_K):
        yield as_f32(kind.name.lower(), partial(inputs.quantized, kind), "gguf", dequantize)
