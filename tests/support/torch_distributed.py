"""Run under PyTorch. Saves checkpoints of several gloo ranks in the current directory, and in
expected.pickle {folder: {name: (dtype, shape, bytes)}} for what they should hold."""

import os
import pickle
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import init_from_local_shards
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from transformers import LlamaConfig, LlamaForCausalLM

NAMES = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.float8_e4m3fn: "f8_e4m3fn",
}
expected = {}


def expect(folder, tensors):
    expected[folder] = {
        name: (
            NAMES[value.dtype],
            list(value.shape),
            value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes(),
        )
        for name, value in tensors.items()
    }


def save_each_rank(folder, state, kind="model"):
    os.makedirs(folder, exist_ok=True)
    name = f"{kind}_world_size_{dist.get_world_size()}_rank_{dist.get_rank()}.pt"
    torch.save(state, Path(folder, name))


def save_layouts(rank):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    layouts = {
        "rows": (torch.randn(700, 1000), line, [Shard(0)]),
        "empty_rank": (torch.randn(5, 3).bfloat16(), line, [Shard(0)]),
        "columns": (torch.randn(1500, 901), line, [Shard(1)]),
        "last_axis": (torch.randint(99, (3, 4, 9)), line, [Shard(2)]),
        "tiles": (torch.randn(7, 3, 9), square, [Shard(2), Shard(0)]),
        "twice": (torch.randn(11, 2), square, [Shard(0), Shard(0)]),
        "hybrid": (torch.randn(7, 4), square, [Replicate(), Shard(1)]),
        "nothing": (torch.randn(0, 4), line, [Shard(0)]),
        "strided": (torch.randn(8, 3), square, [_StridedShard(0, split_factor=2), Shard(0)]),
    }

    def distribute(layouts):
        return {k: distribute_tensor(*v, src_data_rank=None) for k, v in layouts.items()}

    plain = {
        "scalar": torch.tensor(2.5),
        "transposed": torch.randn(4, 6).t(),
        "small": torch.randn(3, 2).to(torch.float8_e4m3fn),
    }
    state = distribute(layouts) | plain
    whole = {name: layout[0] for name, layout in layouts.items()} | plain
    others = {"trainer": {"step": 7, "betas": (0.5, 0.25)}}
    dcp.save(state | others, storage_writer=dcp.FileSystemWriter("dcp", thread_count=2))
    dcp.save(state | others, checkpoint_id="no_collectives", use_collectives=False)
    state["transposed"] = state["transposed"].contiguous()  # safetensors insists
    form = SerializationFormat.SAFETENSORS
    writer = dcp.FileSystemWriter("safetensors", serialization_format=form)
    dcp.save(state | others, storage_writer=writer)
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("hf", save_distributed=True))
    for folder in "dcp", "no_collectives", "safetensors", "hf":
        expect(folder, whole)

    more = {
        "interleaved": (torch.randn(3, 16), line, [_StridedShard(1, split_factor=2)]),
        "stage": (torch.randn(5, 2), DeviceMesh("cpu", [2, 3]), [Shard(0)]),
    }
    save_each_rank("ranks", state | distribute(more))
    expect("ranks", whole | {name: layout[0] for name, layout in more.items()})
    save_each_rank("ranks", {"state": [{"exp_avg": state["tiles"]}]}, "optim")
    expect("optimizer", {"state/0/exp_avg": whole["tiles"]})
    save_each_rank("partial", {"grad": DTensor.from_local(torch.ones(2), line, [Partial()])})

    piece = whole["columns"][:6, 3 * rank : 3 * rank + 3].clone()
    shard = LocalShard.from_tensor_and_offsets(piece, [0, 3 * rank], rank)
    save_each_rank("sharded", {"w": init_from_local_shards([shard], 6, 12)})
    expect("sharded", {"w": whole["columns"][:6, :12]})


def train(rank):
    sizes = {"hidden_size": 16, "intermediate_size": 27, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=22_001, num_hidden_layers=2, **sizes)
    model, mesh = LlamaForCausalLM(config), init_device_mesh("cpu", (2,))
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    for step in range(2):
        tokens = torch.arange(8)[None] * (rank + step + 1)
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    dcp.save(get_model_state_dict(model), checkpoint_id="trained_dcp")
    save_each_rank("trained_ranks", model.state_dict())
    with torch.no_grad():
        logits = model.eval()(torch.tensor([[464, 2068, 7586, 21831]])).logits
    if rank == 0:
        config.save_pretrained("trained_config")
        np.save("trained_logits.npy", logits.numpy())


class Exported(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)
        self.tied = self.linear.weight
        self.view = torch.nn.Parameter(torch.randn(4, 3).t())
        self.register_buffer("counts", torch.arange(4))
        self.constant = torch.randn(2).bfloat16()

    def forward(self, x):
        return self.linear(x) + self.constant + self.counts.sum() + self.view.sum()


def export(rank):
    torch.export.save(torch.export.export(Exported(), (torch.ones(1, 3),)), "m.pt2")
    program = torch.export.load("m.pt2")
    constants = {f"constants/{name}": value for name, value in program.constants.items()}
    expect("m.pt2", program.state_dict | constants)


def start(job, ranks):
    """Forks, since importing PyTorch takes longer than all the rest."""

    def work(rank):
        torch.set_num_threads(1)
        torch.manual_seed(0)
        meeting = f"file://{os.getcwd()}/{job.__name__}.meeting"
        dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
        job(rank)
        dist.barrier()
        if rank == 0:
            Path(f"{job.__name__}.pickle").write_bytes(pickle.dumps(expected))

    return torch.multiprocessing.start_processes(
        work, nprocs=ranks, join=False, start_method="fork"
    )


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
jobs = {save_layouts: 4, train: 2, export: 1}
for job, context in [(job, start(job, ranks)) for job, ranks in jobs.items()]:
    while not context.join():
        pass
    expected |= pickle.loads(Path(f"{job.__name__}.pickle").read_bytes())
Path("expected.pickle").write_bytes(pickle.dumps(expected))
