"""What names mean while parsing: locals, upvalues, globals and labels."""

from typing import NamedTuple, NoReturn

from emberc.bytecode.opcodes import MAX_UPVALUES
from emberc.bytecode.parts import ENVIRONMENT, Capture
from emberc.limits import MAX_LOCALS
from emberc.syntax.lexer import Tokens
from emberc.syntax.tree import Expression, Field, Global, Goto, Label, Upvalue, Variable
from emberc.watching import checkpoint


class OpenGoto(NamedTuple):
    """A jump whose label has not been seen yet."""

    position: int
    goto: Goto


class FunctionScope:
    """The state of one function that is being parsed."""

    def __init__(self, level: int, line: int) -> None:
        self.level = level
        self.line = line
        self.is_vararg = False
        self.active: list[Variable] = []
        self.depth = 0
        """The slots that the active locals take."""
        self.upvalues: dict[Variable, Upvalue] = {}
        self.captures: list[Capture] = []
        self.labels: dict[str, tuple[Label, int]] = {}
        """The visible labels and their lines, oldest first."""
        self.open_gotos: dict[str, list[OpenGoto]] = {}
        self.loop_exit: Label | None = None


class Scopes(Tokens):
    def __init__(self, source: bytes, file: str, from_file: bool) -> None:
        super().__init__(source, file, from_file)
        environment = Variable(ENVIRONMENT, position=0, level=-1)
        self.visible = {ENVIRONMENT: environment}
        self.function = FunctionScope(level=0, line=0)
        self.function.is_vararg = True
        self.function.upvalues[environment] = Upvalue(environment, 0)
        self.function.captures.append(Capture(ENVIRONMENT, False, 0))
        self.functions = [self.function]
        self._upvalue_count = 1

    def exceed(self, what: str, limit: int, function: FunctionScope) -> NoReturn:
        where = f"function at line {function.line}" if function.level else "main function"
        self.fail(f"too many {what} (limit is {limit}) in {where}")

    def enter_function(self, line: int) -> FunctionScope:
        self.function = FunctionScope(len(self.functions), line)
        self.functions.append(self.function)
        return self.function

    def leave_function(self) -> None:
        self.check_gotos()
        self.deactivate(0)
        self.functions.pop()
        self.function = self.functions[-1]

    def add_variable(self, name: str, group: list[Variable]) -> Variable:
        """Add a local to a group that will come into scope together."""
        function = self.function
        if len(function.active) + len(group) >= MAX_LOCALS:
            self.exceed("local variables", MAX_LOCALS, function)
        variable = Variable(name, self.position, function.level)
        group.append(variable)
        return variable

    def activate(self, group: list[Variable]) -> None:
        function, visible = self.function, self.visible
        for variable in group:
            variable.shadows = visible.get(variable.name)
            visible[variable.name] = variable
            if variable.constant is None:
                variable.slot = function.depth
                function.depth += 1
        function.active += group

    def deactivate(self, remaining: int) -> None:
        function, visible = self.function, self.visible
        while len(function.active) > remaining:
            variable = function.active.pop()
            if variable.shadows is None:
                del visible[variable.name]
            else:
                visible[variable.name] = variable.shadows
            if variable.constant is None:
                function.depth -= 1

    def resolve(self, name: str, line: int) -> Expression:
        variable = self.visible.get(name)
        if variable is None:
            environment = self.resolve(ENVIRONMENT, line)
            if type(environment) is Upvalue:
                return Global(environment, name.encode(), line)
            return Field(environment, name.encode(), line)
        if variable.constant is not None:
            return variable.constant
        if variable.level == self.function.level:
            return variable
        return self.function.upvalues.get(variable) or self._capture(variable)

    def _capture(self, variable: Variable) -> Upvalue:
        """Pass a variable down through every function between its own and the current one."""
        variable.is_captured = True
        is_local, index = True, variable.slot
        for function in self.functions[variable.level + 1 :]:
            if variable not in function.upvalues:
                if len(function.captures) == MAX_UPVALUES:
                    self.exceed("upvalues", MAX_UPVALUES, function)
                function.upvalues[variable] = Upvalue(variable, len(function.captures))
                function.captures.append(Capture(variable.name, is_local, index))
                self._upvalue_count += 1
            is_local, index = False, function.upvalues[variable].index
        checkpoint(self._upvalue_count)
        return self.function.upvalues[variable]

    def jump_to(self, name: str, position: int) -> Goto:
        """A jump to a label. A `break` outside a loop is a jump to a label that nobody can define."""
        function, line = self.function, self.lines[position]
        if name == "break" and function.loop_exit:
            return Goto(function.loop_exit, line)
        if name in function.labels:
            return Goto(function.labels[name][0], line)
        goto = Goto(Label(), line)
        function.open_gotos.setdefault(name, []).append(OpenGoto(position, goto))
        return goto

    def define_label(self, position: int, block_start: int) -> Label:
        """Define the label named at `position`, and bind its block's earlier jumps to it."""
        function, name = self.function, self.texts[position]
        if name in function.labels:
            self.reject(f"label '{name}' already defined on line {function.labels[name][1]}", position)
        label = Label(function.depth, self.lines[self.position - 1])
        function.labels[name] = label, self.lines[position - 1]
        waiting = function.open_gotos.get(name, [])
        earliest = None
        while waiting and waiting[-1].position >= block_start:
            earliest = waiting.pop()
            earliest.goto.label = label
        if earliest and function.active and function.active[-1].position > earliest.position:
            skipped = next(variable for variable in function.active if variable.position > earliest.position)
            self.reject(
                f"<goto {name}> at line {earliest.goto.line} jumps into the scope of local '{skipped.name}'",
                earliest.position,
            )
        return label

    def check_gotos(self) -> None:
        unbound = [waiting[0].position for waiting in self.function.open_gotos.values() if waiting]
        if unbound:
            position = min(unbound)
            name, line = self.texts[position], self.lines[position]
            if name == "break":
                self.reject(f"break outside loop at line {line}", position)
            self.reject(f"no visible label '{name}' for <goto> at line {line}", position)
