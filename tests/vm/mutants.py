"""Runs changed copies of the language's scripts, and prints how each ended. A crash takes only this process."""

import io
import random
import sys
from pathlib import Path

import emberjit as ej
from emberc.bytecode.opcodes import OPCODES, Operand, decode, encode
from emberc.bytecode.verifier import stack_effect

SCRIPTS = sorted((Path(__file__).parents[1] / "language").rglob("*.ember"))
LIMITS = ej.Limits(fuel=60_000, memory=2 << 20, depth=200, output=1 << 16)
MOST_CHANGES = 6


def changed(generator, instruction):
    """Mostly with the same effect on the depth, or the verifier would refuse nearly all."""
    opcode, a, b = decode(instruction)
    pops, pushes = stack_effect(opcode, a, b)
    while True:
        new = generator.choice([opcode, generator.randrange(len(OPCODES))])
        new_a = generator.choice([a, 0, 1, 2, generator.randrange(12)]) * (OPCODES[new].a is not Operand.NONE)
        new_b = generator.choice([b, b + 1, b - 1, generator.randrange(-8, 12)]) * (OPCODES[new].b is not Operand.NONE)
        new_pops, new_pushes = stack_effect(new, new_a, new_b)
        is_balanced = new_pushes - new_pops == pushes - pops
        if (new, new_a, new_b) != (opcode, a, b) and (is_balanced or generator.random() < 0.01):
            return encode(new, new_a, new_b)


def mutate(generator, program):
    for _ in range(generator.randint(1, MOST_CHANGES)):
        code, at = program.code.tolist(), generator.randrange(len(program.code))
        code[at] = changed(generator, code[at])
        try:
            program = ej.Program(program.name, b"", code, program.lines, program.pool, program.functions)
        except ej.VerifyError:
            print("refused")
    return program


def ending_of(program, is_stressed):
    vm = ej.VM(limits=LIMITS, stdout=io.BytesIO())
    state = vm._driver.memory.state
    state.stress, state.heap_limit = is_stressed, state.free
    try:
        vm.run(program)
    except ej.EmberError as error:
        return type(error).__name__
    finally:
        vm._driver.memory.collect()
    return "finished"


def main(first_seed, last_seed):
    programs = [ej.compile(path) for path in SCRIPTS]
    for seed in range(first_seed, last_seed):
        print("seed", seed, flush=True)
        generator = random.Random(seed)
        print(ending_of(mutate(generator, generator.choice(programs)), is_stressed=seed % 4 == 0))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
