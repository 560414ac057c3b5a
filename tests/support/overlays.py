"""A base and an overlay in the current directory."""

import struct

import samples
import upstream

OVERLAY = "overlay=edits.zt"

READ_ONLY = OVERLAY + ",ro"


def write_base(contents, path="base.safetensors"):
    return samples.write_safetensors(path, [(n, "U8", [len(d)], d) for n, d in contents.items()])


def record():
    return samples.manifest_of("edits.zt")["attributes"]["tensormount.overlay"]


def apply_patches(original, blobs):
    trailers = [struct.unpack("<QQQ", blob[-24:]) for blob in blobs]
    size = trailers[-1][1]
    result = bytearray(original[: min(kept for kept, _, _ in trailers)].ljust(size, b"\0"))
    for blob, (_, _, count) in zip(blobs, trailers, strict=True):
        for start, length, position in struct.iter_unpack("<QQQ", blob[-24 * (count + 1) : -24]):
            result[start : start + length] = blob[position : position + length]
    return bytes(result[:size])


def merged_by_the_manual(base):
    """The model of plain tensors, read with upstream's library as tensormount-overlay(5) says."""
    objects = {
        name: {part: data for part, (_, data) in tensor["parts"].items()}
        for name, tensor in upstream.read("edits.zt").items()
    }
    model = base | {name: parts.get("data") for name, parts in objects.items()}
    for key, entry in record()["tensors"].items():
        name = key[1:]
        if entry is None:
            if name not in objects:
                del model[name]
            continue
        if "data" in entry["parts"]:
            model[name] = base[entry["parts"]["data"]["tensor"]]
        if blobs := entry.get("patches", {}).get("data", {}).get("blobs"):
            model[name] = apply_patches(model[name], [objects[name][blob] for blob in blobs])
    return model
