"""-o rename, judged by sed."""

import random
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from harness import names_in, refusal, run, tensors_of, xattr

NAMES = [f"module.layers.{i}.{kind}.weight" for i in (0, 1, 12) for kind in ("mlp", "Attn")]


def save(path, names, **options):
    arrays = {name: np.full(3, i, "f4") for i, name in enumerate(names)}
    safetensors.numpy.save_file(arrays, path, **options)
    return arrays


def option(*scripts):
    escaped = (script.replace("\\\\", "\\\\\\\\").replace(",", "\\,") for script in scripts)
    return ",".join(f"rename={script}" for script in escaped)


def by_sed(names, *scripts):
    command = ["sed", "-E", *(f"-e{script}" for script in scripts)]
    text = "".join(name + "\n" for name in names)
    return subprocess.check_output(command, input=text, text=True).splitlines()


@pytest.mark.parametrize(
    "scripts",
    [
        [r"s/^module\.//"],
        [r"s|layers\.([0-9]+)\.|h/\1/|", r"s#\.weight$#.w#"],
        [r"s/\./\//g"],
        [r"s/[0-9]{1,2}/<&>/"],
        [r"s,mlp,ffn,"],
        [r"s/attn/a\&b/I"],
        [r"s/x*/-/g"],
        [r"s/^./_/g"],
        [r"s/(mlp)|(Attn)/\2\1\\/"],
        [r"s/\bl/L/g"],
    ],
    ids=str,
)
def test_names_are_those_that_sed_gives(tmp_path, scripts):
    arrays = save(tmp_path / "a.safetensors", NAMES)
    run("convert", tmp_path / "a.safetensors", tmp_path / "b.safetensors", "-o", option(*scripts))
    renamed = safetensors.numpy.load_file(tmp_path / "b.safetensors")
    expected = dict(zip(by_sed(NAMES, *scripts), arrays.values(), strict=True))
    assert {k: v.tolist() for k, v in renamed.items()} == {
        k: v.tolist() for k, v in expected.items()
    }


def test_random_substitutions_agree_with_sed(tmp_path):
    chance = random.Random(20)
    names = ["".join(chance.choices("ab.", k=6)) + f"_{i}" for i in range(12)]
    save(tmp_path / "a.safetensors", names)
    atoms = ["a", "b*", r"\.", "[ab]+", "(a|b)", "b?", "(ab)*"]
    for _ in range(15):
        pattern = chance.choice(["", "^"]) + "".join(chance.choices(atoms, k=2))
        text = "".join(chance.choices(["x", "&", r"\1" if "(" in pattern else "y"], k=2))
        script = f"s/{pattern}/{text}/{chance.choice(['', 'g'])}"
        found = names_in(tmp_path / "a.safetensors", option(script))
        assert sorted(found) == sorted(by_sed(names, script)), script


def test_names_that_are_exchanged_take_their_bytes_along_in_every_view(tmp_path, mount):
    (tmp_path / "model").mkdir()
    arrays = save(tmp_path / "model/model.safetensors", ["a", "b"], metadata={"format": "pt"})
    swap = option("s/a/c/", "s/b/a/", "s/c/b/")
    mounted = mount(tmp_path / "model", "model," + swap)
    assert tensors_of(mounted)["a"][2] == arrays["b"].tobytes()
    assert xattr(mounted / "a", "tensor.name") == "a"
    for view in ".as/hf/model.safetensors", ".as/model.safetensors":
        served = safetensors.numpy.load_file(mounted / view)
        assert served["a"].tolist() == arrays["b"].tolist()
        assert served["b"].tolist() == arrays["a"].tolist()
    assert np.load(mounted / ".as/npy/b.npy").tolist() == arrays["a"].tolist()


def test_it_comes_after_the_selection_and_before_subdir(tmp_path):
    save(tmp_path / "a.safetensors", NAMES, metadata={NAMES[0] + "/note": "kept"})
    options = "subdir=h,only=module.*.mlp.*," + option(r"s|^module\.layers\.|h/|")
    assert names_in(tmp_path / "a.safetensors", options) == [f"{i}.mlp.weight" for i in (0, 1, 12)]
    run("convert", tmp_path / "a.safetensors", tmp_path / "b.safetensors", "-o", options)
    with safetensors.safe_open(tmp_path / "b.safetensors", "np") as file:
        assert file.metadata()["0.mlp.weight/note"] == "kept"


def test_a_clash_or_an_empty_name_is_refused_and_no_match_is_said(tmp_path):
    source = tmp_path / "a.safetensors"
    save(source, NAMES)
    clash = refusal("ls", source, "-o", option("s/[0-9]+/N/"))
    assert "'module.layers.0.Attn.weight' and 'module.layers.1.Attn.weight'" in clash
    assert "without a name" in refusal("ls", source, "-o", option("s/.*//"))
    assert "matches no tensor" in run("ls", source, "-o", option("s/^net//")).stderr
    assert (
        "cannot be written" in run("-w", source, tmp_path, "-o", "rename=s/a/b/", status=2).stderr
    )


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("module", "s/REGEX/TEXT/"),
        ("s/a/b", "s/REGEX/TEXT/"),
        ("s/a{1,2}/b/", "a comma is written"),
        ("s/(a/b/", "Unmatched"),
        (r"s/a/\1/", r"no group for \1"),
        (r"s/\d+/n/", "[0-9]"),
        (r"s/a/\U&/", r"cannot have \U"),
        ("s/a/b/2", "only the flags"),
    ],
)
def test_a_bad_substitution_is_wrong_usage(script, cause):
    assert cause in run("ls", "a.zt", "-o", f"rename={script}", status=2).stderr
