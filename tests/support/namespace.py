"""Running a script among mounts of its own, so that nothing of the machine's changes."""

import subprocess

import pytest

COMMAND = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

needs_root = pytest.mark.skipif(
    subprocess.run([*COMMAND, "true"], capture_output=True).returncode != 0,
    reason="a mount namespace needs root",
)


def in_private_mounts(script, status=0, timeout=200):
    """Every process that the script leaves behind ends with it."""
    # The namespace starts with copies of the mounts of other tests, and would keep those alive.
    prelude = "findmnt -rnt fuse.tensormount -o TARGET | xargs -r umount -cl 2>/dev/null || true\n"
    result = subprocess.run(
        [*COMMAND, "bash", "-euo", "pipefail", "-c", prelude + script],
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "Sanitizer" not in result.stderr
    assert result.returncode == status, result.stderr
    return result
