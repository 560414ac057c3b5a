"""Training checkpoints put together without PyTorch, as {path: bytes}, for faults and sizes that
the real writers do not give."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import pickles
from pickles import Call, Global, tensor

DCP = "torch.distributed.checkpoint."
DTENSOR = "torch.distributed.tensor."
FLOAT = Global("torch.float32")


class Thing(Call):
    """An object with attributes, which can be the key of a dict."""

    __hash__ = object.__hash__

    def __init__(self, kind, **state):
        super().__init__(kind, (), state)


def size(numbers):
    return Call("torch.Size", (tuple(numbers),))


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Path(folder)


def cut(array, axis, count):
    """(offsets, piece) for each of so many ranks."""
    step = -(-array.shape[axis] // count)
    for start in (min(i * step, array.shape[axis]) for i in range(count)):
        piece = array[(slice(None),) * axis + (slice(start, start + step),)]
        yield [start * (i == axis) for i in range(array.ndim)], np.ascontiguousarray(piece)


def dcp(tensors, others=None, file_name="__{}_0.distcp"):
    """`tensors` is {name: (shape, [(offsets, f32 piece) for each rank])}."""
    files, items, storage = {}, {}, {}

    def store(rank, value, **key):
        file = files.setdefault(name := file_name.format(rank), bytearray())
        content = pickles.checkpoint(value)
        place = {"relative_path": name, "offset": len(file), "length": len(content)}
        storage[Thing(DCP + "metadata.MetadataIndex", **key)] = Thing(
            DCP + "filesystem._StorageInfo", **place
        )
        file += content

    for name, (shape, pieces) in tensors.items():
        chunks = []
        for rank, (offsets, piece) in enumerate(pieces):
            store(rank, tensor(piece), fqn=name, offset=size(offsets))
            place = {"offsets": size(offsets), "sizes": size(piece.shape)}
            chunks.append(Thing(DCP + "metadata.ChunkStorageMetadata", **place))
        properties = Call(DCP + "metadata.TensorProperties", (), (FLOAT,))
        items[name] = Thing(
            DCP + "metadata.TensorStorageMetadata",
            properties=properties,
            size=size(shape),
            chunks=chunks,
        )
    for name, value in (others or {}).items():
        store(0, value, fqn=name)
        items[name] = Call(DCP + "metadata.BytesStorageMetadata")
    root = Thing(DCP + "metadata.Metadata", state_dict_metadata=items, storage_data=storage)
    return {".metadata": b"\x80\x02" + pickles.encode(root, []) + b"."} | {
        name: bytes(content) for name, content in files.items()
    }


def dcp_of(arrays, axis=0, ranks=3, **options):
    return dcp({k: (v.shape, list(cut(v, axis, ranks))) for k, v in arrays.items()}, **options)


def hf_shards(array, ranks=3, files=2):
    """File I has the tensor "wI"."""
    shards = {}
    for index in range(1, files + 1):
        for rank, (offsets, piece) in enumerate(cut(array, 0, ranks), 1):
            info = {"DCP_SHARDING_INFO": json.dumps({f"w{index}": {"saved_offsets": offsets}})}
            name = f"shard-{rank:05}-model-{index:05}-of-{files:05}.safetensors"
            shards[name] = safetensors.numpy.save({f"w{index}": piece}, info)
    return shards


def dtensor(shape, piece, rank, ranks, placement):
    """With the mesh as PyTorch wrote it before version 2.9."""
    mesh = Thing(
        "torch.distributed.device_mesh.DeviceMesh",
        mesh=tensor(np.arange(ranks)),
        _coordinate_on_dim=[rank],
    )
    spec = Thing(DTENSOR + "DTensorSpec", mesh=mesh, placements=(placement,))
    kind = Global(DTENSOR + "DTensor")
    rebuild = Global("torch._utils._rebuild_wrapper_subclass")
    state = {"_local_tensor": tensor(piece), "_spec": spec}
    return Call("torch._tensor._rebuild_from_type_v2", (rebuild, kind, (kind, FLOAT, shape), state))


def rank_files(array, axis=0, ranks=3, name="rank_{}.pt", more=lambda rank: {}):
    placement = Thing(DTENSOR + "Shard", dim=axis)
    return {
        name.format(rank): pickles.checkpoint(
            {"w": dtensor(array.shape, piece, rank, ranks, placement)} | more(rank)
        )
        for rank, (_, piece) in enumerate(cut(array, axis, ranks))
    }


def zero(arrays, stage, ranks=3):
    """Stage 3 has its vectors cut in two, in the middle of a parameter."""

    def padded(flat, step):
        return np.concatenate([flat, np.zeros(-flat.size % step, "f4")])

    flats = [array.ravel() for array in arrays.values()]
    if stage == 3:
        whole = np.hstack([padded(flat, ranks).reshape(ranks, -1) for flat in flats])
        states = [{"fp32_flat_groups": [tensor(v[:3].copy()), tensor(v[3:].copy())]} for v in whole]
    else:
        whole = padded(np.concatenate(flats), 2 * ranks).reshape(ranks, -1)
        states = [{"single_partition_of_fp32_groups": [tensor(v.copy())]} for v in whole]
    model = {
        "module": {"count": tensor(np.arange(3))},
        "buffer_names": ["count"],
        "param_shapes": [{name: size(array.shape) for name, array in arrays.items()}],
        "shared_params": {"tied": next(iter(arrays))},
    }
    start = "zero_pp_rank_0_" if stage == 3 else ""
    files = {f"{start}mp_rank_00_model_states.pt": model} | {
        f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt": {
            "optimizer_state_dict": state | {"partition_count": ranks}
        }
        for rank, state in enumerate(states)
    }
    return {"latest": b"global_step5"} | {
        f"global_step5/{name}": pickles.checkpoint(value) for name, value in files.items()
    }


def pt2(array):
    """Has the tensor raw, and within an archive as older versions have all."""

    def numbers(values):
        return [{"as_int": value} for value in values]

    meta = {"dtype": 7, "layout": 7, "sizes": numbers(array.shape)}
    meta |= {"strides": numbers(s // 4 for s in array.strides), "storage_offset": {"as_int": 0}}
    config = {"w": {"path_name": "weight_0", "use_pickle": False, "tensor_meta": meta}}
    members = {
        "m/archive_format": "pt2",
        "m/data/weights/weight_0": array.tobytes(),
        "m/data/weights/model_weights_config.json": json.dumps({"config": config}),
        "m/data/constants/model.pt": pickles.checkpoint({"c": tensor(array)}),
    }
    return pickles.zipped(members)


def tarred(files, mode="w", form=tarfile.PAX_FORMAT, links=None):
    with tarfile.open(mode=mode, fileobj=(buffer := io.BytesIO()), format=form) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return buffer.getvalue()


def bundle(files):
    return b"".join(f"<FILE {name}>".encode() + content for name, content in files.items())


SEED = np.arange(30, dtype="f4").reshape(5, 6)


def dcp_seeds():
    yield bundle(dcp_of({"w": SEED}, others={"step": 3, "pair": (tensor(SEED), "a")}))
    yield bundle(dcp_of({"w": SEED, "v": SEED.T}, axis=1))
    yield bundle(hf_shards(SEED))


def rank_seeds():
    yield bundle(rank_files(SEED, more=lambda rank: {"plain": tensor(SEED), "step": 1}))
    strided = Thing(DTENSOR + "_StridedShard", dim=1, split_factor=3)
    piece = np.ascontiguousarray(SEED[:, :3])
    states = ({"w": dtensor(SEED.shape, piece, rank, 2, strided)} for rank in range(2))
    yield bundle({f"rank{i}.pt": pickles.checkpoint(state) for i, state in enumerate(states)})


def zero_seeds():
    for stage in 2, 3:
        yield bundle(zero({"a": SEED, "b": SEED[0]}, stage))


def tar_seeds():
    files = {"m/model.ckpt": pickles.checkpoint({"w": tensor(SEED)}), "m/" + "long" * 30: b"{}"}
    for form in tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        yield tarred(files, form=form, links={"m/link": "long" * 30})
    yield tarred(dcp_of({"w": SEED}))
