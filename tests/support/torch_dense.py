"""Run under PyTorch: saves quantized and sparse tensors, and their values as PyTorch has them."""

import pickle
import warnings
from pathlib import Path

import torch

warnings.simplefilter("ignore")
torch.manual_seed(0)
values = torch.randn(6, 40, 300)
tensors = {}
for dtype in [torch.qint8, torch.quint8, torch.qint32]:
    tensors[f"whole-{dtype}"] = torch.quantize_per_tensor(values, 0.0123, 7, dtype)
    for axis, size in enumerate(values.shape):
        scales, zeros = torch.rand(size, dtype=torch.float64) / 9, torch.randint(50, (size,))
        tensors[f"axis{axis}-{dtype}"] = torch.quantize_per_channel(
            values, scales, zeros, axis, dtype
        )
tensors["float_zeros"] = torch.quantize_per_channel(
    values, torch.rand(6), torch.rand(6), 0, torch.quint8
)

# Each matrix of a batch must have as many entries as the others.
mask = torch.rand(12, 20) < 0.2
for name, shape, dense_dimensions in [("plain", (), 0), ("batch", (2, 3), 0), ("both", (2,), 1)]:
    cells = mask[..., None].expand(12, 20, 5) if dense_dimensions else mask
    dense = torch.where(cells, torch.randn(*shape, *cells.shape), 0)
    tensors[f"{name}-coo"] = dense.to_sparse(dense.dim() - dense_dimensions)
    tensors[f"{name}-csr"] = dense.to_sparse_csr(dense_dimensions)
    tensors[f"{name}-csc"] = dense.to_sparse_csc(dense_dimensions)
    tensors[f"{name}-bsr"] = dense.to_sparse_bsr((3, 2), dense_dimensions)
    tensors[f"{name}-bsc"] = dense.to_sparse_bsc((2, 4), dense_dimensions)
tensors["repeats"] = torch.sparse_coo_tensor([[2, 0, 2]], [1, 2, 4], (4,))

torch.save(tensors, "special.pt")
plain = {
    n: (t.dequantize() if t.is_quantized else t.to_dense()).float() for n, t in tensors.items()
}
described = {name: (list(t.shape), t.contiguous().numpy().tobytes()) for name, t in plain.items()}
Path("dense.pickle").write_bytes(pickle.dumps(described))
