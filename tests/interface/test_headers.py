"""The public headers are promised for ever: they must fit beside others, and be able to grow."""

import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).resolve().parents[2] / "include"
OURS = "#include <portfire/backend.h>\n#include <portfire/operator.h>\n"  # they include the rest

# What version 0.1 declared, as the end of the last field on a 64-bit system. A later field must lie
# beyond that, and so must not be able to hide in padding that an older caller's `size` covers.
GROWING = {
    "pf_options": ("groups", 120),
    "pf_statistics": ("collective_seconds", 96),
    "pf_comparison": ("tolerance", 40),
    "pf_port": ("shape", 32),
    "pf_kernel": ("instructions", 48),
    "pf_dialect": ("body_function", 128),
    "pf_device_info": ("binary_suffix", 664),
    "pf_module_source": ("kernels", 32),
    "pf_launch_arguments": ("scalars", 48),
    "pf_matmul_arguments": ("c", 160),
    "pf_collective_arguments": ("splits", 72),
    "pf_kernel_usage": ("most_waves", 40),
    "pf_backend": ("collect", 232),
    "pf_operator": ("row_dims", 32),
}
FIXED = {
    "pf_tensor": 24,
    "pf_member": 24,
    "pf_instruction": 24,
    "pf_memory": 16,
    "pf_report": 4096,
    "pf_spelling": 16,
    "pf_matrices": 40,
    "pf_group_key": 128,
    "pf_matrix_offset": 2,
    "pf_matrix_layout": 20,
    "pf_matrix_form": 72,
}


def compiles(source, *flags, compiler="cc"):
    line = [compiler, "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE}", *flags, "-"]
    done = subprocess.run(line, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def last_fields():
    text = "".join(header.read_text() for header in INCLUDE.glob("portfire/*.h"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    fields = {}
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\} \1;", text, re.S):
        last = body.split(";")[-2]
        fields[name] = (
            re.search(r"\(\*(\w+)\)|(\w+)(?:\[\d+\])?$", last)[0].strip("(*)").split("[")[0]
        )
    return fields


def end_of(struct, field):
    return f"offsetof({struct}, {field}) + sizeof(({struct} *)0)->{field}"


@pytest.mark.parametrize("header", ["sys/socket.h", "elf.h"])
def test_no_name_clashes_with_the_systems_that_start_with_pf(header):
    compiles(f"#include <{header}>\n{OURS}", "-xc", "-D_GNU_SOURCE")


@pytest.mark.parametrize("language", [("-xc", "-std=c99"), ("-xc++", "-std=c++11")])
def test_they_are_standard_c_and_cpp(language):
    compiles(OURS, "-pedantic", *language, compiler="clang-19")


def test_structs_keep_their_layout_and_end_without_padding():
    last = last_fields()
    assert set(last) == {*GROWING, *FIXED}
    facts = [f"sizeof({name}) == {size}" for name, size in FIXED.items()]
    for name, (field, end) in GROWING.items():
        facts += f"{end_of(name, field)} == {end}", f"{end_of(name, last[name])} == sizeof({name})"
    checks = (f'_Static_assert(sizeof(void *) != 8 || {fact}, "{fact}");\n' for fact in facts)
    compiles(OURS + "".join(checks), "-xc")
