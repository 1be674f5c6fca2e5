"""What names mean while parsing: locals, upvalues, globals and labels. Finding any of them takes one step."""

from typing import cast

from emberc.bytecode.opcodes import MAX_UPVALUES
from emberc.limits import MAX_CAPTURES, MAX_LOCALS, MAX_NESTING
from emberc.syntax import tokens, tree
from emberc.syntax.kernels.nodes import append_node, new_constant, new_field, new_node, no_node
from emberc.syntax.kernels.refusals import refuse_name, refuse_token
from emberc.syntax.kernels.symbols import facts_of
from emberc.syntax.state import FunctionScope, Parser
from emberc.syntax.tree import CapturedLocal, Goto, NamedLabel, NodeList, Selection, SyntaxNode, Variable, VariableUse
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import take_zeroed
from emberkit.workspace.kernels.running import spend


@inline
def nest(space: Parser) -> None:
    """Enters one more level of nesting, which is what bounds all recursion."""
    space.nesting += 1
    if space.nesting > MAX_NESTING:
        refuse_token(space, "too many nested levels (limit is {0}) in {1:function}", MAX_NESTING, space.scope.line, 0)


@kernel
def enter_function(space: Parser, line: int) -> FunctionScope:
    """Opens the scope of a function that starts on `line`."""
    scope = cast(FunctionScope, take_zeroed(space, FunctionScope.SIZE))
    scope.outer = space.scope
    scope.level = space.scope.level + 1 if space.scope else 0
    scope.line = line
    space.scope = scope
    space.function_count += 1
    return scope


@kernel
def leave_function(space: Parser) -> None:
    """Closes the innermost function's scope. It refuses a `goto` that has found no label."""
    scope = space.scope
    check_gotos(space)
    deactivate_locals(space, 0)
    upvalue = cast(CapturedLocal, scope.upvalues.first)
    while upvalue:
        upvalue.variable.reach -= 1
        upvalue.variable.upvalue = upvalue.outer
        upvalue = cast(CapturedLocal, upvalue.next)
    space.scope = scope.outer


@kernel
def add_variable(space: Parser, name: int, position: int, group: NodeList) -> Variable:
    """Adds a local to a group that will come into scope together."""
    scope = space.scope
    if scope.active_count + group.count >= MAX_LOCALS:
        refuse_token(space, "too many local variables (limit is {0}) in {1:function}", MAX_LOCALS, scope.line, 0)
    variable = cast(Variable, new_node(space, tree.VARIABLE, Variable.SIZE, 0))
    variable.name = name
    variable.position = position
    variable.level = variable.reach = scope.level
    append_node(space, group, variable)
    return variable


@kernel
def activate_locals(space: Parser, group: NodeList) -> None:
    """Brings variables into scope, and gives a slot to each that is not a compile-time constant."""
    scope = space.scope
    variable = cast(Variable, group.first)
    while variable:
        facts = facts_of(space, variable.name)
        variable.shadows = facts.variable
        variable.older = space.latest_variable
        facts.variable = space.latest_variable = variable
        if not variable.constant:
            variable.index = scope.depth
            scope.depth += 1
        variable = cast(Variable, variable.next)
    scope.active_count += group.count


@kernel
def deactivate_locals(space: Parser, remaining: int) -> None:
    """Takes the function's newest variables out of scope, until `remaining` are left."""
    scope = space.scope
    while scope.active_count > remaining:
        variable = space.latest_variable
        facts_of(space, variable.name).variable = variable.shadows
        space.latest_variable = variable.older
        scope.active_count -= 1
        if not variable.constant:
            scope.depth -= 1


@kernel
def capture_variable(space: Parser, scope: FunctionScope, variable: Variable) -> CapturedLocal:
    """Returns a function's upvalue for a variable, passing it down through every function between the two."""
    if variable.reach == scope.level:
        return variable.upvalue
    outer = capture_variable(space, scope.outer, variable)
    if scope.upvalues.count == MAX_UPVALUES:
        refuse_token(space, "too many upvalues (limit is {0}) in {1:function}", MAX_UPVALUES, scope.line, 0)
    if space.upvalue_count == MAX_CAPTURES:
        refuse_token(space, "too many upvalues (limit is {0}) in all functions together", MAX_CAPTURES, 0, 0)
    spend(space, 1)
    upvalue = cast(CapturedLocal, new_node(space, tree.UPVALUE, CapturedLocal.SIZE, 0))
    upvalue.index = scope.upvalues.count
    upvalue.variable = variable
    upvalue.outer = outer
    append_node(space, scope.upvalues, upvalue)
    space.upvalue_count += 1
    variable.is_captured = True
    variable.reach = scope.level
    variable.upvalue = upvalue
    return upvalue


@kernel
def resolve_name(space: Parser, name: int, line: int) -> SyntaxNode:
    """Returns the expression that a name stands for."""
    variable = facts_of(space, name).variable
    if not variable:
        environment = facts_of(space, tokens.ENVIRONMENT).variable
        if environment.constant or environment.level == space.scope.level:
            return new_field(space, resolve_name(space, tokens.ENVIRONMENT, line), name, line)
        free = cast(Selection, new_node(space, tree.GLOBAL, Selection.SIZE, line))
        free.first = capture_variable(space, space.scope, environment)
        free.name = name
        return free
    if variable.constant:
        return new_constant(space, variable.constant.kind, variable.constant.integer)
    use = cast(VariableUse, new_node(space, tree.LOCAL, VariableUse.SIZE, line))
    use.variable = variable
    use.index = variable.index
    if variable.level != space.scope.level:
        use.kind = tree.UPVALUE
        use.index = capture_variable(space, space.scope, variable).index
    return use


@inline
def _visible_label(space: Parser, name: int) -> NamedLabel:
    label = facts_of(space, name).label
    if label and label.level == space.scope.level:
        return label
    return cast(NamedLabel, no_node(space))


@kernel
def new_goto(space: Parser, name: int, position: int, line: int) -> SyntaxNode:
    """Makes a jump to a label. A `break` outside a loop is a jump to a label that nobody can define."""
    scope = space.scope
    goto = cast(Goto, new_node(space, tree.GOTO, Goto.SIZE, line))
    goto.name = name
    goto.position = position
    if name == tokens.BREAK:
        goto.label = scope.loop_exit
    else:
        goto.label = _visible_label(space, name)
    if not goto.label:
        facts = facts_of(space, name)
        goto.namesake = facts.open_goto
        goto.older = scope.latest_goto
        facts.open_goto = scope.latest_goto = goto
    return goto


@kernel
def define_label(space: Parser, label: NamedLabel, block_start: int) -> None:
    """Brings a label into scope, and binds its block's earlier jumps to it."""
    rival = _visible_label(space, label.name)
    if rival:
        refuse_name(space, "label '{0:name}' already defined on line {1}", label.position, rival.first_line, 0)
    facts = facts_of(space, label.name)
    label.depth = space.scope.depth
    label.level = space.scope.level
    label.line = space.token.previous_line
    label.shadows = facts.label
    label.older = space.latest_label
    facts.label = space.latest_label = label
    earliest = cast(Goto, no_node(space))
    while facts.open_goto and facts.open_goto.position >= block_start:
        spend(space, 1)
        earliest = facts.open_goto
        earliest.label = label
        facts.open_goto = earliest.namesake
    skipped = space.latest_variable
    if earliest and skipped.position > earliest.position:
        while skipped.older.position > earliest.position:
            skipped = skipped.older
        message = "<goto {0:name}> at line {1} jumps into the scope of local '{2:name}'"
        refuse_name(space, message, earliest.position, earliest.line, skipped.position)


@inline
def forget_labels(space: Parser, kept: NamedLabel) -> None:
    """Ends the scope of the labels that were defined after `kept`."""
    while space.latest_label != kept:
        spend(space, 1)
        label = space.latest_label
        facts_of(space, label.name).label = label.shadows
        space.latest_label = label.older


@kernel
def check_gotos(space: Parser) -> None:
    """Refuses the first jump of the current function that has found no label."""
    unbound = cast(Goto, no_node(space))
    goto = space.scope.latest_goto
    while goto:
        spend(space, 1)
        if not goto.label:
            unbound = goto
        goto = goto.older
    if unbound and unbound.name == tokens.BREAK:
        refuse_name(space, "break outside loop at line {1}", unbound.position, unbound.line, 0)
    if unbound:
        refuse_name(space, "no visible label '{0:name}' for <goto> at line {1}", unbound.position, unbound.line, 0)
