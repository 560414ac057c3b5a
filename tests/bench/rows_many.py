"""Many small tensors, and how mounting and listing grow with their number."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import safetensors
import ztensor
from inputs import SMALL_ELEMENTS, Inputs
from measure import KIB, MIB, Amount, Baseline, Gauge, Race, Row, Trial, cached, run, timed
from mounts import Mounting

LIST = "ls -l"
READ = "printf '%s\\0' * | xargs -0 cat"
ATTRIBUTES = "printf '%s\\0' * | xargs -0 getfattr -d"

DD_EACH = "for name in *; do dd if=$name of=/dev/null bs=4k status=none; done"

# For 300 tensors, 2.5 GB: as much as a model of a billion parameters.
USUAL_ELEMENTS = 4 * MIB


def list_with_safetensors(path: Path) -> object:
    with safetensors.safe_open(path, "numpy") as file:
        tensors = ((name, file.get_slice(name)) for name in file.keys())  # noqa: SIM118
        return [(name, tensor.get_dtype(), tensor.get_shape()) for name, tensor in tensors]


def list_with_ztensor(path: Path) -> object:
    with ztensor.open(str(path)) as source:
        listing = [(name, tensor.dtype, tensor.shape) for name, tensor in source.items()]
    return listing


def file_rows(inputs: Inputs) -> Iterator[Row]:
    mount = inputs.mount

    def time_script(script: str, directory: Path) -> float:
        pages = inputs.scale.small_count * (3 if script in (READ, DD_EACH) else 1)
        return timed(
            lambda: run("bash", "-o", "pipefail", "-c", script, cwd=directory), pages * 4 * KIB
        )

    def through(mounting: Callable[[], Mounting], script: str) -> Trial:
        def trial() -> float:
            with mounting() as mounted:
                return time_script(script, mounted.path)

        return trial

    def plain(script: str) -> float:
        time_script(script, inputs.small())
        return time_script(script, inputs.small())

    def ours() -> Mounting:
        return mount.ours(cached(inputs.small_container()))

    def squashfuse() -> Mounting:
        return mount.squashfuse(cached(inputs.as_squashfs(inputs.small())))

    for name, script, floor, goal in [("ls", LIST, 1.0, 2.0), ("cat", READ, 0.33, 0.9)]:
        baselines = [
            Baseline("plain files", partial(plain, script), floor, goal),
            Baseline("squashfuse_ll", through(squashfuse, script)),
        ]
        yield Race(f"small-{name}", through(ours, script), baselines)
    baseline = Baseline("squashfuse_ll", through(squashfuse, ATTRIBUTES), 1.0, 2.0)
    yield Race("small-getfattr", through(ours, ATTRIBUTES), [baseline])

    def our_twenty() -> Mounting:
        return mount.ours(cached(inputs.twenty_container()))

    def squashed_twenty() -> Mounting:
        return mount.squashfuse(cached(inputs.as_squashfs(inputs.twenty())))

    baseline = Baseline("squashfuse_ll", through(squashed_twenty, DD_EACH), 0.85, 1.2)
    yield Race("each-4k", through(our_twenty, DD_EACH), [baseline])


def growth_rows(inputs: Inputs) -> Iterator[Row]:
    mount, many = inputs.mount, inputs.scale.small_count

    def time_call(call: Callable[[Path], object], source: Callable[[], Path]) -> Trial:
        return lambda: timed(partial(call, source()), 64 * MIB)

    def our_ls(path: Path) -> None:
        run(mount.program, "ls", path)

    def listing_rows(count: int, *targets: float) -> Iterator[Row]:
        def zt() -> Path:
            return inputs.as_zt(inputs.hollow(count, SMALL_ELEMENTS), "compress")

        libraries: list[tuple[str, Callable[[], Path], Callable[[Path], object]]] = [
            ("safetensors", partial(inputs.hollow, count, SMALL_ELEMENTS), list_with_safetensors),
            ("ztensor", zt, list_with_ztensor),
        ]
        for library, source, list_it in libraries:
            baseline = Baseline(library, time_call(list_it, source), *targets)
            yield Race(f"list-{count}-{library}", time_call(our_ls, source), [baseline])

    yield from listing_rows(300, 0.5, 1.0)
    yield from listing_rows(many, 1.0, 3.0)

    def time_mounting(mounting: Callable[[], Mounting]) -> float:
        with mounting() as mounted:
            return mounted.seconds_to_mount

    def squashfuse() -> Mounting:
        return mount.squashfuse(inputs.as_squashfs(inputs.small()))

    def fuse_zip() -> Mounting:
        return mount.fuse_zip(inputs.as_zip(inputs.small()))

    def ratarmount() -> Mounting:
        return mount.ratarmount(inputs.as_tar(inputs.small()))

    def mounting_rows(name: str, count: int, elements: int) -> Iterator[Row]:
        source = partial(inputs.hollow, count, elements)

        def peak_memory(row: str) -> list[Amount]:
            with mount.ours(source()) as mounted:
                for path in sorted(mounted.path.iterdir())[:: count // 300]:
                    run("head", "-c", "2M", path)
                peak = mounted.peak_memory() / MIB
            return [Amount(row, "peak resident", peak, "MiB", 32 + count * KIB / MIB)]

        others = {"squashfuse_ll": squashfuse}
        if count == many:
            others |= {"fuse-zip": fuse_zip, "ratarmount": ratarmount}
        baselines = [Baseline(key, partial(time_mounting, each)) for key, each in others.items()]
        baselines.append(Baseline("safetensors", time_call(list_with_safetensors, source)))
        yield Race(f"mount-{name}", partial(time_mounting, lambda: mount.ours(source())), baselines)
        yield Gauge(f"memory-{name}", peak_memory)

    yield from mounting_rows("300", 300, USUAL_ELEMENTS)
    yield from mounting_rows("300-tenfold", 300, 10 * USUAL_ELEMENTS)
    yield from mounting_rows(str(many), many, SMALL_ELEMENTS)
    yield from mounting_rows(str(10 * many), 10 * many, SMALL_ELEMENTS)


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from file_rows(inputs)
    yield from growth_rows(inputs)
