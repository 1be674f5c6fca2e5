"""LLVM is free to merge the jumps of a computed goto, or to copy that of a switch. It must do neither."""

import subprocess
import sys

# Numba is kept out of the process that runs VMs.
COUNT_JUMPS = r"""
import re
from emberjit.abi.layout import State
from emberkit.llvm import baseline_machine
from emberjit.kernels.interpreter.loop import fetch_on_entry, fetch_opcode, make_loop
from emberjit.kernels.interpreter.registers import HANDLERS
from emberkit.toolkit.functions import Kernel
from emberkit.toolkit.goto import computed_goto, one_switch
from emberkit.toolkit.objects import optimised_module

FORMS = "MOVE MOVE_TWO LOAD LOAD_NILS LOAD_STRING GET_CELL SET_CELL GET_UPVALUE SET_UPVALUE MAKE_CELL".split()
FORMS += "NEG BNOT NOT JUMP IF_TRUE UNLESS_TRUE AND OR FOR_LOOP FOR_IN_LOOP".split()
for style in (computed_goto, one_switch):
    loop = make_loop(fetch_opcode, fetch_on_entry, HANDLERS, FORMS, style)

    def run(vm: State) -> int:
        return loop(vm)

    assembly = baseline_machine().emit_assembly(optimised_module([Kernel(run, style.__name__, inlined=False)]))
    print(len(re.findall(r"(?m)^\s*(?:jmpq\s+\*|br\s+x)", assembly)))
"""


def test_each_style_survives_llvm():
    with_goto, with_switch = map(int, subprocess.check_output([sys.executable, "-c", COUNT_JUMPS], text=True).split())
    assert with_goto >= 10  # Of twenty handlers, some that end alike share their last few instructions.
    assert with_switch == 1
