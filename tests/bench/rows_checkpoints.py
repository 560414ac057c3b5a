"""PyTorch's distributed checkpoints: converting one of 8 ranks, and listing one of many."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from inputs import Inputs
from measure import MIB, Amount, Baseline, Gauge, Race, Row, cached, run, timed

# Arguments: folder, ranks, axis, tensors, rows, columns. One process writes every rank's file with
# PyTorch's own writer, since the ranks of a real save would not fit in memory together.
WRITE = """
import sys, torch
from torch.distributed.checkpoint import FileSystemWriter, metadata as m, planner as p
folder, (ranks, axis, count, *shape) = sys.argv[1], map(int, sys.argv[2:])
local = torch.Size(n // ranks if i == axis else n for i, n in enumerate(shape))
piece, whole = torch.randn(local).bfloat16(), torch.Size(shape)
properties = m.TensorProperties.create_from_tensor(piece)
starts = [torch.Size(r * n * (i == axis) for i, n in enumerate(local)) for r in range(ranks)]
names = [f"layers.{i}.weight" for i in range(count)]
def chunk(start):
    return m.ChunkStorageMetadata(torch.Size(list(start)), torch.Size(list(local)))
class Planner:
    def resolve_data(self, item):
        return piece
writer, results = FileSystemWriter(folder, sync_files=False), []
writer.set_up_storage_writer(True)
writer.prepare_local_plan(p.SavePlan([]))
plans = [p.SavePlan([p.WriteItem(m.MetadataIndex(name, start, rank), p.WriteItemType.SHARD,
                                 tensor_data=p.TensorWriteData(chunk(start), properties, whole))
                     for name in names]) for rank, start in enumerate(starts)]
for plan in writer.prepare_global_plan(plans):
    results.append(writer.write_data(plan, Planner()).wait())
items = {n: m.TensorStorageMetadata(properties, whole, [chunk(s) for s in starts]) for n in names}
writer.finish(m.Metadata(items), results)
"""

# Prints the seconds, without those of importing PyTorch. It syncs, as convert does.
THEIRS = """
import os, sys, time
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
start = time.perf_counter()
dcp_to_torch_save(*sys.argv[1:])
os.fsync(os.open(sys.argv[2], os.O_RDONLY))
print(time.perf_counter() - start)
"""

# From a small process, since a child's peak starts at that of its parent.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def number_from(*command: str | Path) -> float:
    return float(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def rows(inputs: Inputs) -> Iterator[Row]:
    program, size = inputs.mount.program, 4 * inputs.scale.size
    python = program.parents[1] / "torch/bin/python"

    def checkpoint(*numbers: int) -> Path:
        words = [str(number) for number in numbers]
        name = "-".join(["dcp", *words])
        path = inputs._kept(name, lambda p: run(python, "-c", WRITE, p, *words))
        for file in path.iterdir():
            cached(file)
        return path

    def large(axis: int) -> Path:
        return checkpoint(8, axis, size // (32 * MIB), 4096, 4096)

    def converted(axis: int, *command: str | Path) -> float:
        """Runs the command on the checkpoint and an output. It prints its result, or is timed."""
        source = large(axis)
        target = source.with_name("joined.safetensors")
        try:
            if command[0] == program:
                return timed(partial(run, *command, source, target), size)
            timed(lambda: None, 2 * size)
            return number_from(*command, source, target)
        finally:
            target.unlink(missing_ok=True)

    def memory(axis: int, row: str) -> list[Amount]:
        peak = converted(axis, sys.executable, "-c", PEAK, program, "convert")
        return [Amount(row, "peak memory", peak / MIB, "MiB", 350)]

    for axis, name in enumerate(["dcp-rows", "dcp-columns"]):
        theirs = partial(converted, axis, python, "-c", THEIRS)
        ours = partial(converted, axis, program, "convert")
        yield Race(name, ours, [Baseline("dcp_to_torch_save", theirs, 2.0, 4.0)])
        yield Gauge(f"{name}-memory", partial(memory, axis))

    def listing(row: str) -> list[Amount]:
        most = 512 if inputs.scale.name == "full" else 16
        seconds = []
        for ranks in most // 4, most:
            ls = partial(run, program, "ls", checkpoint(ranks, 0, 1000, 512, 1))
            seconds.append(min(timed(ls) for _ in range(3)))
        peak = number_from(sys.executable, "-c", PEAK, *ls.args)
        return [
            Amount(row, f"{most} ranks", 1000 * seconds[1], "ms"),
            Amount(row, "peak memory", peak / MIB, "MiB"),
            Amount(row, f"over {most // 4} ranks", seconds[1] / seconds[0], "times", 6),
        ]

    yield Gauge("dcp-ls", listing)
