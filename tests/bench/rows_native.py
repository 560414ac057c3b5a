"""Ways of reading that leave the daemon out."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ztensor
from inputs import Inputs
from measure import MIB, Baseline, Race, Row, cached, timed
from rows_large import Extent, Reader, dd, memmap_sum

# Prints the seconds. The weights may be mapped, so it also reads them.
FROM_PRETRAINED = """
import sys, time, torch
from transformers import LlamaForCausalLM
start = time.perf_counter()
model = LlamaForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
for weight in model.parameters():
    weight.detach().view(torch.int16).max()
print(time.perf_counter() - start)
"""


def extent_in(container: Path, size: int) -> Extent:
    with ztensor.open(str(container)) as opened:
        start = opened["w"].location.offset
    return Extent(container, start, size)


def map_at_source(tensor: Path) -> object:
    source = Path(os.fsdecode(os.getxattr(tensor, "user.tensor.source")))
    offset = int(os.getxattr(tensor, "user.tensor.offset"))
    return memmap_sum(Extent(source, offset, tensor.stat().st_size))


def require_passthrough(mount: Path) -> None:
    if not json.loads((mount / ".meta/counters.json").read_text())["passthrough_opens"]:
        raise OSError("nothing was passed through; that takes Linux 6.9 and CAP_SYS_ADMIN")


def rows(inputs: Inputs) -> Iterator[Row]:
    size, mount = inputs.scale.size, inputs.mount
    small_dd = partial(dd, block="4k", share=max(size // (128 * MIB), 1))
    torch_python = mount.program.parents[1] / "torch/bin/python"

    def container() -> Path:
        return inputs.as_zt(inputs.large_container())

    def by_source() -> float:
        with mount.ours(cached(container())) as mounted:
            return timed(partial(map_at_source, mounted.path / "w"))

    def by_offset() -> float:
        return timed(partial(memmap_sum, extent_in(cached(container()), size)))

    def passthrough(name: str, read: Reader) -> Race:
        def ours() -> float:
            folder = inputs.as_folder(cached(inputs.large_container()))
            with mount.ours(folder, "model") as mounted:
                view = mounted.path / ".as/hf/model.safetensors"
                seconds = timed(partial(read, Extent(view, 0, size)))
                require_passthrough(mounted.path)
            return seconds

        def theirs() -> float:
            return timed(partial(read, Extent(cached(inputs.large_container()), 0, size)))

        return Race(f"passthrough-{name}", ours, [Baseline("the file itself", theirs, 0.90, 1.0)])

    def from_pretrained(folder: Path) -> float:
        return float(subprocess.check_output([torch_python, "-c", FROM_PRETRAINED, folder]))

    def llama_folder() -> Path:
        return inputs.as_folder(cached(inputs.llama()))

    def from_view() -> float:
        with mount.ours(llama_folder(), "model") as mounted:
            seconds = from_pretrained(mounted.path / ".as/hf")
            require_passthrough(mounted.path)
        return seconds

    def reflink(name: str, read: Reader) -> Race:
        def ours() -> float:
            with inputs.on_xfs(container()) as copy, mount.ours(copy) as mounted:
                extent = Extent(mounted.path / "w", 0, size)
                # The first pass checks the tensor, and the others bring it into the cache.
                for warm_up in dd, read, read:
                    warm_up(extent)
                seconds = timed(partial(read, extent))
                require_passthrough(mounted.path)
            return seconds

        def theirs() -> float:
            with inputs.on_xfs(container()) as copy:
                read(extent := extent_in(copy, size))
                return timed(partial(read, extent))

        return Race(f"reflink-{name}", ours, [Baseline("the container", theirs, 0.80, 1.0)])

    yield Race("source-memmap", by_source, [Baseline("the container", by_offset, 0.90, 1.0)])
    if os.geteuid() != 0:
        return
    yield passthrough("dd", dd)
    yield passthrough("memmap", memmap_sum)
    yield passthrough("4k", small_dd)
    if torch_python.exists():
        plain = Baseline("the plain folder", lambda: from_pretrained(llama_folder()), 0.90, 1.0)
        yield Race("passthrough-pretrained", from_view, [plain])
    if shutil.which("mkfs.xfs"):
        yield reflink("memmap", memmap_sum)
        yield reflink("4k", small_dd)
