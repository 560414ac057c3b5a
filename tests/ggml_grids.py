"""Prints core/stream/numeric/ggml_grids.h, from blocks that the gguf package decodes.

Run it with build/venv-test/bin/python.
"""

import textwrap
from typing import NamedTuple

import gguf
import numpy as np


class Grid(NamedTuple):
    kind: str
    points: int
    width: int  # values in a point
    # The byte of a block where the first point's index continues after its low 8 bits.
    high_bits_at: int


GRIDS = [
    Grid("IQ1_S", 2048, 8, 34),
    Grid("IQ2_XXS", 256, 8, 3),
    Grid("IQ2_XS", 512, 8, 3),
    Grid("IQ2_S", 1024, 8, 66),
    Grid("IQ3_XXS", 256, 4, 3),
    Grid("IQ3_S", 512, 4, 66),
]

HEAD = """\
/* The grids of ggml's IQ types. tests/ggml_grids.py writes this file.
 *
 * A point has 8 values of 2 bits or 4 values of 4 bits, the first in the lowest bits. Each is the
 * rank of that value among the type's levels. */
#pragma once

#include <stdint.h>

/* clang-format off */
"""


def points_of(grid: Grid) -> list[int]:
    """Decodes one block for each point, with a scale of 1 and no signs."""
    kind = gguf.GGMLQuantizationType[grid.kind]
    index = np.arange(grid.points)
    blocks = np.zeros((grid.points, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    blocks[:, :2] = np.ones(1, "<f2").view(np.uint8)
    blocks[:, 2] = index & 255
    blocks[:, grid.high_bits_at] = index >> 8
    values = gguf.quants.dequantize(blocks, kind)[:, : grid.width]
    ranks = np.searchsorted(np.unique(values), values)
    return [int(point) for point in (ranks << np.arange(0, 16, 16 // grid.width)).sum(axis=1)]


def header() -> str:
    text = HEAD
    for grid in GRIDS:
        points = " ".join(f"0x{point:04x}," for point in points_of(grid))
        text += f"static const uint16_t {grid.kind.lower()}_grid[{grid.points}] = {{\n"
        text += textwrap.indent(textwrap.fill(points, 92), "\t") + "\n};\n\n"
    return text + "/* clang-format on */\n"


if __name__ == "__main__":
    print(header(), end="")
