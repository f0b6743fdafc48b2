"""The man page and each shell's completion know every command and flag."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MANUAL = ROOT / "build/manual"


def output(*line, cwd=None):
    done = subprocess.run(line, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def flags():
    """Of each command. Together they must be the whole table in the source."""
    names = re.findall(r"^  ([a-z]+)  ", output(ROOT / "build/portfire", "--help"), re.M)
    helps = {name: output(ROOT / "build/portfire", name, "--help") for name in names}
    found = {name: re.findall(r"^ +(?:-., )?(--\S+)", text, re.M) for name, text in helps.items()}
    table = re.findall(r'\] = \{"(--[^"]+)"', (ROOT / "src/cli/tables.c").read_text())
    assert {flag for of_one in found.values() for flag in of_one} == set(table) != set()
    return found


def test_the_man_page(flags):
    assert output("mandoc", "-Tlint", "-Werror", MANUAL / "portfire.1") == ""
    page = re.sub(".\b", "", output("mandoc", "-Tascii", "-Owidth=200", MANUAL / "portfire.1"))
    commands = page.partition("\nCOMMANDS")[2].partition("\nENVIRONMENT")[0]
    sections = re.split(r"\n   portfire ", commands)[1:]
    flag = re.compile(r"^ {7}(?:-., )?(--\S+)", re.M)
    assert {text.split()[0]: flag.findall(text) for text in sections} == flags
    assert re.search(r"-i, --input \[NAME=\]FILE\s+inputs: .safetensors", page)


# Each prints what the shell offers at the end of the line in $1.
BASH = """
source "$2/portfire"
read -ra COMP_WORDS <<<"$1."
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_portfire portfire "${COMP_WORDS[-1]%.}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = "source $argv[2]/portfire.fish; complete -C $argv[1] | cut -f 1"
# zsh completes only on a terminal. There, one key inserts every match and prints the line.
ZSH = """
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=(${(q)2} \\$fpath); autoload compinit; compinit -u -C -d ./.dump"
zpty -w shell 'all() { _main_complete; compstate[insert]=all }; zle -C all complete-word all'
zpty -w shell 'show() { zle all; print -r "<""<$BUFFER>"">" }; zle -N show; bindkey "^T" show'
zpty -w shell 'print READY$((1 + 1))'
zpty -r shell text '*READY2*'
zpty -w -n shell "$1"$'\\C-t'
zpty -r shell text '*<<*>>*'
zpty -d shell
text=${${text##*<<}%%>>*}
print -l -- ${=text#${1% *}}
"""
SHELLS = {
    "bash": ["bash", "-c", BASH, "bash"],
    "fish": ["fish", "--no-config", "-c", FISH],
    "zsh": ["zsh", "-f", "-c", ZSH, "zsh"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, flags, tmp_path):
    (tmp_path / "model.pt2").touch()
    (tmp_path / "more").mkdir()

    def offers(words):
        offered = output(*SHELLS[shell], f"portfire {words}", MANUAL, cwd=tmp_path).split()
        return {word.rstrip("/=") for word in offered}

    assert offers("") >= set(flags)
    for command, its_flags in flags.items():
        assert offers(f"{command} --") == set(its_flags)
    assert offers("run --schedule ") == {"cpu", "gpu"}
    assert offers("run mo") == offers("run -i mo") == {"model.pt2", "more"}
    assert offers("compile --emit mo") == {"more"}
    assert "model.pt2" not in offers("run --seed ")
