"""Help, completion, colour and the progress bar."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import samples
from harness import BUILDS, GIB, PROGRAM, TOP, run
from samples import hollow_model

COMPLETIONS = TOP / "fs/completions"
COMMANDS = ["mount", "unmount", "ls", "cat", "extract", "convert", "verify", "stats", "diff"]
COMMANDS += ["put", "compact", "repair", "info", "show", "log", "revert", "commit"]


@contextmanager
def on_terminal(*command, **variables):
    """Gives the process, its terminal, and a function that reads up to a pattern or the end."""
    ours, theirs = pty.openpty()
    inherited = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    process = subprocess.Popen(
        command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=inherited | {"TERM": "xterm"} | variables,
        start_new_session=True,
    )
    os.close(theirs)

    def read(pattern=None):
        text, deadline = "", time.monotonic() + 60
        with suppress(OSError):
            while not (pattern and re.search(pattern, text)):
                assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0], text
                text += os.read(ours, 65536).decode()
        return text

    try:
        yield process, ours, read
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def options_in_help(command):
    lines = re.findall(r"^  (-\S+) (\S*)", run(command, "--help").stdout, re.MULTILINE)
    listed = {
        name
        for flag, word in lines
        if flag == "-o"
        for name in re.split(r"[=\[]", word)[0].split("|")
    }
    return {flag for flag, _ in lines}, listed


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_that_the_manual_covers(command):
    text = run(command, "--help").stdout
    assert text.startswith(f"Usage: tensormount {command} ") and run("help", command).stdout == text
    overview = run("--help").stdout
    assert f"\n  {command} " in overview
    assert max(len(line) for line in (text + overview).splitlines()) <= 80
    manual = (TOP / "man/tensormount.1.scd").read_text()
    assert all(f"*{word}*" in manual for word in {command}.union(*options_in_help(command)))


def test_the_version():
    version = re.search(r" version: '(.*)'", (TOP / "meson.build").read_text())[1]
    assert run("--version").stdout == f"tensormount {version}\n"


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("covnert a b.zt", "convert"),
        ("sl a", "ls"),
        ("umount m", "unmount"),
        ("statistics a", "stats"),
        ("ls a --jsno", "--json"),
        ("diff a b --atoll=1", "--atol"),
        ("a m -o compres=3", "-o compress"),
        ("a m -o allow-other", "-o allow_other"),
        ("convert a b.zt --dtype=f16", "-o dtype"),
        ("put a.zt w -o dtype=f16", "--dtype"),
        ("convert a b.zt -o force", "--force"),
        ("convert a b.zt -f", "--force"),
    ],
)
def test_a_slip_gets_a_suggestion(arguments, meant):
    assert f"did you mean '{meant}'?" in run(*arguments.split(), status=2).stderr


def test_a_source_is_not_taken_for_a_slip():
    samples.with_names("cats", ["w"])
    for arguments in (["cats", "missing"], ["model.zt", "missing"]):
        assert "make it with mkdir" in run(*arguments, status=1).stderr
    assert "did you mean" not in run("ls", "cats", "--zebra", status=2).stderr


@pytest.mark.parametrize("disposition", [signal.SIG_DFL, signal.SIG_IGN])
@pytest.mark.parametrize("command", ["ls m", "cat m w", "stats m", "verify m --json", "--help"])
def test_a_closed_pipe_ends_it_in_silence(command, disposition):
    samples.with_names("m", ["w"])
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        result = subprocess.run(
            [PROGRAM, *command.split()],
            stdout=closed,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGPIPE, disposition),
            timeout=60,
        )
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("command", ["ls m", "ls missing"])
@pytest.mark.parametrize(
    ("variables", "has_colour"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_is_for_terminals_that_want_it(command, variables, has_colour):
    samples.with_names("m", ["w"])
    with on_terminal(PROGRAM, *command.split(), **variables) as (_, _, read):
        text = read()
    assert ("NAME" in text or "missing" in text) and bool(
        re.search("\033.[0-9]+m", text)
    ) == has_colour


@pytest.mark.parametrize(
    "command", ["convert m out.zt -ocompress", "verify m", "stats m", "diff m m"]
)
def test_long_work_shows_a_bar_and_a_signal_takes_it_away(command):
    hollow_model("m", [1000 * GIB])
    with on_terminal(PROGRAM, *command.split()) as (process, _, read):
        bar = r"ing \[[#-]+\] +\d+% +[\d.]+ .?B of 1.1 TB  [\d.]+ .?B/s"
        assert re.search(bar, read(bar))
        process.terminate()
        assert read().endswith("\r\033[K")
        assert process.wait() == -signal.SIGTERM


def complete_in_bash(line):
    script = f"""source {COMPLETIONS}/tensormount.bash
        COMP_LINE=$1 COMP_POINT=${{#1}}
        _tensormount tensormount "${{1##*[ =]}}"; printf '%s\\n' "${{COMPREPLY[@]}}" """
    return subprocess.check_output(["bash", "-c", script, "bash", line], text=True, timeout=60)


def complete_in_fish(line):
    script = f"source {COMPLETIONS}/tensormount.fish; complete -C $argv[1] | cut -f 1"
    return subprocess.check_output(
        ["fish", "--no-config", "-c", script, line], text=True, timeout=60
    )


def complete_in_zsh(line):
    """zsh completes only in its line editor, so each match is caught as it is added there."""
    os.makedirs("zsh", exist_ok=True)
    shutil.copy(COMPLETIONS / "tensormount.zsh", "zsh/_tensormount")
    Path("zsh/.zshrc").write_text("""
        fpath=($ZDOTDIR $fpath); autoload -U compinit; compinit -u; PS1='ready>'
        compadd() {
            local -a found
            [[ ${@[1,(i)(-|--)]} == *-[ADO]\\ * ]] || builtin compadd -O found "$@"
            print -rl -- $found >>$ZDOTDIR/matches
            builtin compadd "$@"
        }
        try() { : >$ZDOTDIR/matches; zle complete-word; exit }
        zle -N try; bindkey '^I' try
    """)
    with on_terminal("zsh", "-d", ZDOTDIR=os.path.abspath("zsh")) as (_, terminal, read):
        read("ready>")
        os.write(terminal, line.encode() + b"\t")
        read()
    return Path("zsh/matches").read_text()


@pytest.fixture(params=["bash", "zsh", "fish"])
def complete(request, monkeypatch, tmp_path):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is missing")
    monkeypatch.setenv("PATH", f"{BUILDS['release'].parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    shell = {"bash": complete_in_bash, "zsh": complete_in_zsh, "fish": complete_in_fish}[
        request.param
    ]
    return lambda line: {re.split("=", word)[0] for word in shell(f"tensormount {line}").split()}


def test_completion_offers_what_help_lists(complete):
    assert set(COMMANDS) <= complete("")
    for command in COMMANDS:
        flags, listed = options_in_help(command)
        assert complete(f"{command} --") - {"--help", "--version"} == {
            flag for flag in flags if "--" in flag
        }
        if command in ("mount", "convert", "ls", "cat", "put"):
            assert listed <= complete(f"{command} -o ")


def test_completion_knows_tensors_and_mounts(complete, mount):
    mounted = mount(samples.with_names("model", ["layer.1", "layer.2", "norm"]))
    assert complete("cat -o verify model lay") == {"layer.1", "layer.2"}
    assert str(mounted) in complete("unmount /")
    assert {word.removeprefix("tree,") for word in complete("ls -o tree,ver")} == {"verify"}
