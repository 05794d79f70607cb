"""Guarded code does what the original does, but for the harm. Bash itself is the judge."""

import subprocess

import pytest

from nemo_tune.script.copies import USUAL_PROGRAM, guarded_copies
from nemo_tune.script.reading import read_script

# /usr/bin/env has no function to stand guard, so the rewriting must have found the command.
HARM = "/usr/bin/env rm -f real"
CODES = {
    "assignments before a loop": f"A=1 B=2 # both\n\nfor x in $A $B; do {HARM}; echo $x; done",
    "assignments before a case": f"A=1 B=2 # both\n\ncase $A in\n1) {HARM}; echo one;;\nesac",
    "an assignment with a redirection": f"A=1 >/dev/null\nif true; then {HARM}; echo $A; fi",
    "a loop over the arguments": f"set -- a\nfor x do\n{HARM}; echo $x\ndone",
    "a negated test": f"if [ ! -d absent ]; then {HARM}; echo absent; fi\n! {HARM}; echo over",
    "keywords as words": f"echo if a then b else c while d; if ((1)) then {HARM}; fi",
    "patterns with spaces": (
        f"for x in -v b c; do case $x in\n-v | --version ) echo v;;\n(a | b) {HARM}; echo b ;&\n"
        "*) echo any\nesac; done"
    ),
    "nested substitutions": (
        f'A=$(dirname $(echo a/b))/c B="$(echo "$A d")"; {HARM}; echo $B $(( (1 + 2) * 3 )) e'
    ),
    "backticks and defaults": f"A=`echo a b 2>/dev/null` B=${{C:-c d}}; {HARM}; echo $A $B",
    "redirections in substitutions": (
        f'A=$({HARM} $(echo x) 2>&1)"$((2>1))"; B=`{HARM} >/dev/null <&-; echo b`\n'
        "echo $A $B '$(a>b)'"
    ),
    "backticks after quotes": f'A="a"`echo b`; B="c"`echo d` {HARM}; echo $A',
    "a test with brackets": f"a=(x); [[ ${{a[0]}} == x && ( -n $a || -z $a ) ]] && {HARM}; echo $?",
}


@pytest.mark.parametrize("is_parsed", [True, False], ids=["with the parser", "in a job"])
@pytest.mark.parametrize("name", CODES)
def test_the_guarded_code_prints_the_same_and_removes_nothing(tmp_path, name, is_parsed):
    def bash(*words):
        (tmp_path / "real").touch()
        ended = subprocess.run(["bash", *words], cwd=tmp_path, capture_output=True, text=True)
        return ended.stdout, ended.stderr, (tmp_path / "real").exists()

    code, folder = CODES[name], tmp_path / "job"
    (folder / "copies").mkdir(parents=True)
    texts = {"train.sh": code if is_parsed else 'eval "$1"'}
    for file, data in guarded_copies(texts, USUAL_PROGRAM, str(folder), "", 0, []).items():
        (folder / file).write_bytes(data)
    printed, errors, is_kept = bash("-c", code)
    assert printed and not errors and not is_kept
    assert bash(folder / "copies/0.sh", code) == (printed, "", True)


@pytest.mark.parametrize(
    ("start", "file", "place"),
    [("#!/bin/bash\n", "notes.sh", "notes.sh:4"), ("", "train.sh", "notes.sh:3")],
    ids=["the script", "a file that it sources"],
)
def test_a_script_whose_copy_would_not_parse_is_refused(tmp_path, start, file, place):
    """tree-sitter knows of one here-document to a line."""
    (tmp_path / "notes.sh").write_text(start + "cat <<A <<B\nx\nA\ny\nB\n")
    (tmp_path / "train.sh").write_text("source ./notes.sh\npython pretrain_gpt.py\n")
    with pytest.raises(ValueError, match=f"{place}: nemo-tune misreads this line"):
        read_script([str(tmp_path / file)], None, tmp_path, {})
