"""A base and an overlay in the current directory."""

import samples

OVERLAY = "overlay=edits.zt"

READ_ONLY = OVERLAY + ",ro"


def write_base(contents, path="base.safetensors"):
    return samples.write_safetensors(path, [(n, "U8", [len(d)], d) for n, d in contents.items()])


def record():
    return samples.manifest_of("edits.zt")["attributes"]["tensormount.overlay"]
