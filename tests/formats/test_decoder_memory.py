"""Decoders that have stopped in the middle of their data stay within the memory bound."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import zstandard

import samples
from harness import KIB, MIB

DATA = samples.noise(1000) * 6000


def folder_of(count):
    samples.write_safetensors("m", [(name, "U8", [len(DATA)], DATA) for name in "aw"])
    packed = zstandard.compress(Path("m").read_bytes(), 3)
    os.mkdir("folder")
    names = [f"m{i}.safetensors.zst" for i in range(count)]
    for name in names:
        Path("folder", name).write_bytes(packed)
    return names


@pytest.mark.parametrize("cache", [4, 256])
def test_a_folder_of_compressed_files(mount, cache):
    names = folder_of(150)
    mounted = mount("folder", f"cache={cache}M", "release")
    for name in names:
        with open(mounted / name / "w", "rb", buffering=0) as file:
            assert file.read(100) == DATA[:100]
    assert mounted.status("RssAnon") < (cache + 33) * MIB


def test_readers_whose_decoders_are_dropped_get_the_right_bytes(mount):
    names = folder_of(8)
    mounted = mount("folder", "cache=4M,io=direct")
    with ExitStack() as stack:
        files = [stack.enter_context(open(mounted / n / "w", "rb", buffering=0)) for n in names]
        for at in range(0, len(DATA), 512 * KIB):
            for file in files:
                assert file.read(512 * KIB) == DATA[at : at + 512 * KIB]
