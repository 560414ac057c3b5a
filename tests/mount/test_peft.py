"""-o lora on what PEFT writes, judged by PEFT."""

import numpy as np
import pytest

import folders
from harness import PROGRAM, under_torch

pytestmark = pytest.mark.full

AS_MERGED = ["linear", "rslora", "dora", "embedding", "saved", "own-biases", "all-biases"]
AS_MERGED += ["bias-in-b", "tokens", "conv1d", "conv1d-dora", "not-conv1d", "convolution"]
AS_MERGED += ["convolution-dora", "classifier", "grown", "tied-tokens"]
# PEFT's own merge adds both updates to the one tensor, which is not the model that was trained.
TIED = ["grown", "grown-head", "embedding", "head", "both", "saved-embedding", "saved-head"]
CASES = AS_MERGED + [f"tied-{name}" for name in [*TIED, "ensured", "ensured-saved"]]


def test_the_merged_model_is_the_one_that_was_trained():
    """One test, since every worker that took a case would have to start PyTorch."""
    under_torch("torch_peft.py", PROGRAM, *CASES)
    for case in CASES:
        adapted, ours = np.load(f"{case}/outputs.npy")
        assert adapted.std() > 0.01, case
        np.testing.assert_allclose(ours, adapted, rtol=0, atol=1e-5, err_msg=case)
    for case in AS_MERGED:
        ours, theirs = folders.load(f"{case}/ours"), folders.load(f"{case}/theirs")
        assert ours.keys() == theirs.keys(), case
        for name, expected in theirs.items():
            np.testing.assert_allclose(ours[name], expected, 3e-7, 1e-7, err_msg=f"{case} {name}")
