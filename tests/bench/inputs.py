"""Generated files. Each is made when a row first needs it, and kept for later runs."""

import json
import math
import os
import shutil
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from measure import MIB, run
from mounts import Mounter

Shapes = dict[str, tuple[int, ...]]
SMALL_ELEMENTS = 5000


@dataclass(frozen=True)
class Scale:
    name: str
    size: int  # of the one large tensor
    layers: int
    vocabulary: int
    small_count: int
    patience: float  # seconds for a row


FULL = Scale("full", 1024 * MIB, 16, 128_256, 50_000, 6)
QUICK = Scale("quick", 64 * MIB, 1, 4096, 5000, 0)


def llama_shapes(scale: Scale) -> Shapes:
    """Those of Llama-3.2-1B."""
    layer: Shapes = {
        "input_layernorm": (2048,),
        "mlp.down_proj": (2048, 8192),
        "mlp.gate_proj": (8192, 2048),
        "mlp.up_proj": (8192, 2048),
        "post_attention_layernorm": (2048,),
        "self_attn.k_proj": (512, 2048),
        "self_attn.o_proj": (2048, 2048),
        "self_attn.q_proj": (2048, 2048),
        "self_attn.v_proj": (512, 2048),
    }
    shapes: Shapes = {"model.embed_tokens.weight": (scale.vocabulary, 2048)}
    for number in range(scale.layers):
        shapes |= {f"model.layers.{number}.{name}.weight": shape for name, shape in layer.items()}
    return shapes | {"model.norm.weight": (2048,)}


def expert_shapes(count: int, elements: int = SMALL_ELEMENTS) -> Shapes:
    names = (f"model.layers.{i // 500}.mlp.experts.{i % 500}.weight" for i in range(count))
    return dict.fromkeys(sorted(names), (elements,))


def safetensors_header(shapes: Shapes) -> tuple[bytes, int]:
    """For bf16 tensors. Also gives the size of their data."""
    entries, offset = {}, 0
    for name, shape in shapes.items():
        end = offset + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text, offset


def write_weights(path: Path, size: int, header: bytes = b"") -> None:
    """Normally distributed bf16."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(header)
        for done in range(0, size, 8 * MIB):
            values = rng.standard_normal(min(size - done, 8 * MIB) // 2, np.float32) * 0.02
            file.write(values.astype(ml_dtypes.bfloat16).tobytes())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Inputs:
    scale: Scale
    directory: Path
    mount: Mounter

    def _kept(self, name: str, make: Callable[[Path], object], by_us: bool = False) -> Path:
        """What tensormount wrote is written again once the program is newer."""
        path, partial = self.directory / name, self.directory / f"partial.{name}"
        if by_us and path.exists() and path.stat().st_mtime < self.mount.program.stat().st_mtime:
            path.unlink()
        if not path.exists():
            remove(partial)
            make(partial)
            partial.rename(path)
            os.sync()
        return path

    def scratch(self, name: str) -> Path:
        """A free name, for a row to write to and remove."""
        remove(self.directory / name)
        return self.directory / name

    def large(self) -> Path:
        """A directory that holds the one large tensor, as `w`."""

        def make(path: Path) -> None:
            path.mkdir()
            write_weights(path / "w", self.scale.size)

        return self._kept("large", make)

    def large_container(self) -> Path:
        header, size = safetensors_header({"w": (self.scale.size // 2,)})
        return self._kept("large.safetensors", lambda path: write_weights(path, size, header))

    def large_npz(self) -> Path:
        def make(path: Path) -> None:
            with path.open("wb") as file:
                np.savez(file, w=np.memmap(self.large() / "w", np.uint16, "r"))

        return self._kept("large.npz", make)

    def large_zstd(self) -> Path:
        return self._kept(
            "large.zst", lambda path: run("zstd", "-q", self.large() / "w", "-o", path)
        )

    def llama(self) -> Path:
        header, size = safetensors_header(llama_shapes(self.scale))
        return self._kept("llama.safetensors", lambda path: write_weights(path, size, header))

    def small_container(self) -> Path:
        header, size = safetensors_header(expert_shapes(self.scale.small_count))
        return self._kept("small.safetensors", lambda path: write_weights(path, size, header))

    def small(self) -> Path:
        """Those tensors as files, with the same extended attributes."""

        def make(path: Path) -> None:
            with self.mount.ours(self.small_container()) as mount:
                run("cp", "-a", mount.path, path)

        return self._kept("small", make)

    def twenty_container(self) -> Path:
        """Twenty tensors, each a 64th of the large one."""
        header, size = safetensors_header(expert_shapes(20, self.scale.size // 128))
        return self._kept("twenty.safetensors", lambda path: write_weights(path, size, header))

    def twenty(self) -> Path:
        """Those tensors as files."""
        extract = partial(run, self.mount.program, "extract", self.twenty_container())
        return self._kept("twenty", extract)

    def hollow(self, count: int, elements: int) -> Path:
        """A safetensors file whose data is a hole."""

        def make(path: Path) -> None:
            header, size = safetensors_header(expert_shapes(count, elements))
            path.write_bytes(header)
            os.truncate(path, len(header) + size)

        return self._kept(f"hollow-{count}-{elements}.safetensors", make)

    def as_folder(self, weights: Path) -> Path:
        """A model's folder, with the configuration of llama()."""
        config = {
            "model_type": "llama",
            "hidden_size": 2048,
            "intermediate_size": 8192,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "num_hidden_layers": self.scale.layers,
            "vocab_size": self.scale.vocabulary,
            "tie_word_embeddings": True,
            "torch_dtype": "bfloat16",
        }

        def make(path: Path) -> None:
            path.mkdir()
            os.link(weights, path / "model.safetensors")
            (path / "config.json").write_text(json.dumps(config))

        return self._kept(f"{weights.stem}-folder", make)

    @contextmanager
    def on_xfs(self, source: Path) -> Iterator[Path]:
        """A copy of the file on a filesystem with reflinks, which is mounted meanwhile."""
        disk = self.directory / "xfs"
        disk.mkdir(exist_ok=True)

        def make(path: Path) -> None:
            run("truncate", "-s", str(source.stat().st_size + 512 * MIB), path)
            run("mkfs.xfs", "-q", path)

        run("mount", "-o", "loop", self._kept(f"{source.stem}.xfs", make, by_us=True), disk)
        try:
            if not (disk / source.name).exists():
                shutil.copy(source, disk / "partial")
                (disk / "partial").rename(disk / source.name)
            yield disk / source.name
        finally:
            run("umount", disk)

    def as_zt(self, source: Path, options: str = "") -> Path:
        def make(path: Path) -> None:
            run(self.mount.program, "convert", *(["-o", options] if options else []), source, path)

        return self._kept(f"{source.stem}-{options or 'raw'}.zt", make, by_us=True)

    def as_squashfs(self, directory: Path, compressed: bool = False) -> Path:
        options = ["-comp", "zstd", "-Xcompression-level", "3", "-b", "1M"]
        options = options if compressed else ["-noI", "-noD", "-noF", "-noX"]
        return self._kept(
            f"{directory.name}-{'zstd' if compressed else 'raw'}.squashfs",
            lambda path: run("mksquashfs", directory, path, "-quiet", "-no-progress", *options),
        )

    def as_zip(self, directory: Path) -> Path:
        def make(path: Path) -> None:
            with zipfile.ZipFile(path, "w") as archive:
                for file in sorted(directory.iterdir()):
                    archive.write(file, file.name)

        return self._kept(f"{directory.name}.zip", make)

    def as_tar(self, directory: Path) -> Path:
        def make(path: Path) -> None:
            with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
                for file in sorted(directory.iterdir()):
                    archive.add(file, file.name)

        return self._kept(f"{directory.name}.tar", make)

    def quantized(self, kind: gguf.GGMLQuantizationType) -> Path:
        """A GGUF file whose tensor `w` would take a quarter of the large one's size as f32."""

        def make(path: Path) -> None:
            elements, block_size = gguf.GGML_QUANT_SIZES[kind]
            count, rng = self.scale.size // 16 // elements, np.random.default_rng(0)
            blocks = rng.integers(256, size=(count, block_size), dtype=np.uint8)
            # Q8_0 and Q4_K begin with f16 scales, which should be ordinary numbers.
            blocks[:, :4] = rng.uniform(0.001, 0.01, (count, 2)).astype("<f2").view(np.uint8)
            writer = gguf.GGUFWriter(path, "llama")
            writer.add_tensor("w", blocks.reshape(count * elements // 4096, -1), raw_dtype=kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()

        return self._kept(f"{kind.name}.gguf", make)
