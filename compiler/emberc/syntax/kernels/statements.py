"""The grammar of statements. Each statement's kernel appends its nodes to the block that it is given."""

from typing import Final, cast

from emberc.syntax import tokens, tree
from emberc.syntax.kernels.expressions import finish_read, parse_expression, parse_expression_list, parse_suffixed
from emberc.syntax.kernels.lexer import accept, expect_closing, expect_name, expect_token, next_token
from emberc.syntax.kernels.nodes import (
    append_node,
    emptied,
    is_constant,
    last_of,
    length_of,
    new_constant,
    new_field,
    new_label,
    new_node,
    no_node,
    without_last,
)
from emberc.syntax.kernels.refusals import refuse_name, refuse_token
from emberc.syntax.kernels.scopes import (
    activate_locals,
    add_variable,
    capture_variable,
    check_gotos,
    deactivate_locals,
    define_label,
    enter_function,
    forget_labels,
    leave_function,
    nest,
    new_goto,
    resolve_name,
)
from emberc.syntax.kernels.symbols import buffer_byte, buffer_symbol, facts_of, symbol_for_buffer
from emberc.syntax.state import Parser
from emberc.syntax.tokens import SPELLINGS
from emberc.syntax.tree import (
    CapturedLocal,
    Clause,
    EndScope,
    For,
    FunctionDefinition,
    If,
    Literal,
    LoopStatement,
    NamedLabel,
    NodeList,
    Repeat,
    Selection,
    SyntaxNode,
    Transfer,
    Variable,
    While,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.running import spend

_NUMERIC_STATE_SLOTS: Final = 3
_GENERIC_STATE_SLOTS: Final = 4
_BRIEF_CONDITION_TOKENS: Final = 40
_DOT, _COLON = b".:"

_ends_block = lookup_table(spelling in ("end", "else", "elseif", "until", "<eof>") for spelling in SPELLINGS)


@kernel
def parse_chunk(space: Parser) -> FunctionDefinition:
    """Parses the whole source as the main function, whose one upvalue is a local `_ENV` outside it."""
    enter_function(space, 0)
    outside = emptied(local(NodeList, 1))
    environment = add_variable(space, tokens.ENVIRONMENT, 0, outside)
    activate_locals(space, outside)
    scope = enter_function(space, 0)
    scope.is_vararg = True
    capture_variable(space, scope, environment)
    main = cast(FunctionDefinition, new_node(space, tree.FUNCTION, FunctionDefinition.SIZE, 0))
    main.name = tokens.NO_NAME
    main.is_vararg = True
    main.body = parse_body(space, True)
    if space.token.kind != tokens.END_OF_SOURCE:
        refuse_token(space, "<eof> expected", 0, 0, 0)
    check_gotos(space)
    main.upvalues = environment.upvalue
    main.last_line = space.token.previous_line
    return main


@kernel
def parse_variable(space: Parser, group: NodeList) -> Variable:
    """Parses a name, and adds a variable of that name to `group`. It is not in scope yet."""
    position = space.token.start
    return add_variable(space, expect_name(space), position, group)


@kernel
def parse_function_body(space: Parser, name: int, line: int, is_method: bool) -> SyntaxNode:
    """Parses a function from its parameters to its `end`. A method gains the parameter `self`."""
    scope = enter_function(space, line)
    parameters = emptied(local(NodeList, 1))
    if is_method:
        add_variable(space, tokens.SELF, space.token.start, parameters)
    expect_token(space, tokens.OPEN_PARENTHESIS)
    has_more = space.token.kind != tokens.CLOSE_PARENTHESIS
    while has_more:
        if accept(space, tokens.ELLIPSIS):
            scope.is_vararg = True
            break
        if space.token.kind != tokens.NAME:
            refuse_token(space, "<name> or '...' expected", 0, 0, 0)
        parse_variable(space, parameters)
        has_more = accept(space, tokens.COMMA)
    activate_locals(space, parameters)
    expect_token(space, tokens.CLOSE_PARENTHESIS)
    function = cast(FunctionDefinition, new_node(space, tree.FUNCTION, FunctionDefinition.SIZE, line))
    function.name = name
    function.is_vararg = scope.is_vararg
    function.parameters = cast(Variable, parameters.first)
    function.body = parse_body(space, True)
    function.last_line = space.token.line
    expect_closing(space, tokens.END, tokens.FUNCTION, line)
    leave_function(space)
    function.upvalues = cast(CapturedLocal, scope.upvalues.first)
    return function


@kernel
def parse_block(space: Parser, block: NodeList, keeps_locals: bool) -> None:
    """Parses statements up to the end of a block. With `keeps_locals`, the caller ends their scope."""
    nest(space)
    token = space.token
    start = token.start
    outer_locals = space.scope.active_count
    outer_label = space.latest_label
    while not _ends_block(token.kind):
        if token.kind == tokens.RETURN:
            parse_return(space, block)
            break
        if token.kind == tokens.DOUBLE_COLON:
            parse_labels(space, block, start, outer_locals, keeps_locals)
        else:
            _parse_statement(space, block)
    if not keeps_locals and space.scope.active_count > outer_locals:
        end_scope(space, block, outer_locals, token.previous_line)
    forget_labels(space, outer_label)
    space.nesting -= 1


@inline
def _parse_statement(space: Parser, block: NodeList) -> None:
    kind = space.token.kind
    if kind == tokens.LOCAL:
        parse_local(space, block)
    elif kind == tokens.IF:
        parse_if(space, block)
    elif kind == tokens.FOR:
        parse_for(space, block)
    elif kind == tokens.WHILE:
        parse_while(space, block)
    elif kind == tokens.REPEAT:
        parse_repeat(space, block)
    elif kind == tokens.FUNCTION:
        parse_function_statement(space, block)
    elif kind == tokens.GOTO or kind == tokens.BREAK:
        parse_goto(space, block)
    elif kind == tokens.DO:
        line = next_token(space)
        parse_block(space, block, False)
        expect_closing(space, tokens.END, tokens.DO, line)
    elif not accept(space, tokens.SEMICOLON):
        parse_call_or_assignment(space, block)


@kernel
def parse_body(space: Parser, keeps_locals: bool) -> SyntaxNode:
    """Parses a block as a list of its own."""
    block = emptied(local(NodeList, 1))
    parse_block(space, block, keeps_locals)
    return block.first


@kernel
def end_scope(space: Parser, block: NodeList, outer_locals: int, line: int) -> None:
    """Takes a block's locals out of scope, and appends the node that drops them."""
    deactivate_locals(space, outer_locals)
    node = cast(EndScope, new_node(space, tree.END_SCOPE, EndScope.SIZE, line))
    node.depth = space.scope.depth
    append_node(space, block, node)


@kernel
def parse_loop_body(space: Parser, block: NodeList, loop: LoopStatement, keeps_locals: bool) -> None:
    """Gives a loop its body and its exit, and appends it to the block."""
    scope = space.scope
    outer_exit = scope.loop_exit
    loop.exit = scope.loop_exit = new_label(space)
    loop.exit.depth = scope.depth
    loop.body = parse_body(space, keeps_locals)
    loop.exit.line = space.token.line
    scope.loop_exit = outer_exit
    append_node(space, block, loop)


@kernel
def add_transfer(
    space: Parser, block: NodeList, kind: int, targets: SyntaxNode, values: SyntaxNode, line: int
) -> Transfer:
    """Appends a statement that ends with the token just passed."""
    node = cast(Transfer, new_node(space, kind, Transfer.SIZE, line))
    node.targets = targets
    node.values = values
    node.last_line = space.token.previous_line
    append_node(space, block, node)
    return node


@kernel
def parse_labels(space: Parser, block: NodeList, block_start: int, outer_locals: int, keeps_locals: bool) -> None:
    """Parses a run of labels, and defines them from the last to the first."""
    token = space.token
    latest = no_node(space)
    while token.kind == tokens.DOUBLE_COLON or token.kind == tokens.SEMICOLON:
        if not accept(space, tokens.SEMICOLON):
            label = cast(NamedLabel, new_node(space, tree.LABEL, NamedLabel.SIZE, 0))
            label.first_line = next_token(space)
            label.position = token.start
            label.name = expect_name(space)
            expect_token(space, tokens.DOUBLE_COLON)
            label.next = latest
            latest = cast(SyntaxNode, label)
    # Labels that end a block are outside the scope of its locals, so a jump may skip those.
    if _ends_block(token.kind) and token.kind != tokens.UNTIL:
        ends_function = keeps_locals and token.kind == tokens.END
        end_scope(space, block, outer_locals, token.line if ends_function else token.previous_line)
    while latest:
        spend(space, 1)
        define_label(space, cast(NamedLabel, latest), block_start)
        append_node(space, block, latest)
        latest = latest.next


@kernel
def parse_goto(space: Parser, block: NodeList) -> None:
    """Parses `goto name`, or `break`, which is its own name."""
    token = space.token
    if accept(space, tokens.GOTO) and token.kind != tokens.NAME:
        refuse_token(space, "<name> expected", 0, 0, 0)
    append_node(space, block, new_goto(space, token.symbol, token.start, token.line))
    next_token(space)


@kernel
def parse_return(space: Parser, block: NodeList) -> None:
    """Parses a `return` statement into `block`."""
    line = next_token(space)
    is_bare = _ends_block(space.token.kind) != 0 or space.token.kind == tokens.SEMICOLON
    values = no_node(space) if is_bare else parse_expression_list(space)
    add_transfer(space, block, tree.RETURN, no_node(space), values, line)
    accept(space, tokens.SEMICOLON)


@kernel
def parse_if(space: Parser, block: NodeList) -> None:
    """Parses an `if` statement into `block`, with all its clauses."""
    node = cast(If, new_node(space, tree.IF, If.SIZE, space.token.line))
    clauses = emptied(local(NodeList, 1))
    while clauses.count == 0 or space.token.kind == tokens.ELSEIF:
        clause = cast(Clause, new_node(space, tree.CLAUSE, Clause.SIZE, next_token(space)))
        clause.condition = parse_expression(space, 0)
        expect_token(space, tokens.THEN)
        finish_read(space, clause.condition)
        clause.body = parse_body(space, False)
        append_node(space, clauses, clause)
    node.clauses = cast(Clause, clauses.first)
    if accept(space, tokens.ELSE):
        node.otherwise = parse_body(space, False)
    append_node(space, block, node)
    expect_closing(space, tokens.END, tokens.IF, node.line)


@kernel
def parse_while(space: Parser, block: NodeList) -> None:
    """Parses a `while` loop into `block`."""
    loop = cast(While, new_node(space, tree.WHILE, While.SIZE, next_token(space)))
    tokens_before = space.token.count
    functions_before = space.function_count
    loop.condition = parse_expression(space, 0)
    is_short = space.token.count - tokens_before <= _BRIEF_CONDITION_TOKENS
    loop.is_brief = is_short and space.function_count == functions_before
    expect_token(space, tokens.DO)
    parse_loop_body(space, block, loop, False)
    expect_closing(space, tokens.END, tokens.WHILE, loop.line)


@kernel
def parse_repeat(space: Parser, block: NodeList) -> None:
    """Parses a `repeat` loop into `block`. Its condition sees the body's locals."""
    loop = cast(Repeat, new_node(space, tree.REPEAT, Repeat.SIZE, next_token(space)))
    outer_locals = space.scope.active_count
    parse_loop_body(space, block, loop, True)
    loop.until_line = space.token.line
    expect_closing(space, tokens.UNTIL, tokens.REPEAT, loop.line)
    loop.slots = space.scope.depth - loop.exit.depth
    loop.condition = parse_expression(space, 0)
    loop.exit.line = space.token.previous_line
    deactivate_locals(space, outer_locals)


@inline
def _parse_range(space: Parser) -> SyntaxNode:
    """Parses the start, limit and step of a numeric loop."""
    start = parse_expression(space, 0)
    expect_token(space, tokens.COMMA)
    limit = start.next = parse_expression(space, 0)
    limit.next = parse_expression(space, 0) if accept(space, tokens.COMMA) else new_constant(space, tree.INTEGER, 1)
    return start


@kernel
def parse_for(space: Parser, block: NodeList) -> None:
    """Parses a numeric or a generic `for` loop into `block`."""
    token = space.token
    line = next_token(space)
    position = token.start
    name = expect_name(space)
    is_numeric = token.kind == tokens.EQUALS
    if not (is_numeric or token.kind == tokens.COMMA or token.kind == tokens.IN):
        refuse_token(space, "'=' or 'in' expected", 0, 0, 0)
    loop = cast(For, new_node(space, tree.NUMERIC_FOR if is_numeric else tree.GENERIC_FOR, For.SIZE, line))
    loop.hidden = _NUMERIC_STATE_SLOTS if is_numeric else _GENERIC_STATE_SLOTS
    group = emptied(local(NodeList, 1))
    for _ in range(loop.hidden):
        add_variable(space, tokens.LOOP_STATE, position, group)
    add_variable(space, name, position, group)
    if accept(space, tokens.EQUALS):
        loop.values = _parse_range(space)
    else:
        while accept(space, tokens.COMMA):
            parse_variable(space, group)
        expect_token(space, tokens.IN)
        loop.line = token.line
        loop.values = parse_expression_list(space)
    loop.variables = cast(Variable, group.first)
    loop.do_line = token.line
    expect_token(space, tokens.DO)
    outer_locals = space.scope.active_count
    activate_locals(space, group)
    parse_loop_body(space, block, loop, False)
    deactivate_locals(space, outer_locals)
    expect_closing(space, tokens.END, tokens.FOR, line)


@kernel
def parse_function_statement(space: Parser, block: NodeList) -> None:
    """Parses `function a.b:c() ... end` into `block`, as an assignment."""
    token = space.token
    line = next_token(space)
    position = token.start
    name = expect_name(space)
    root = target = resolve_name(space, name, token.previous_line)
    is_method = False
    while not is_method and (token.kind == tokens.DOT or token.kind == tokens.COLON):
        is_method = token.kind == tokens.COLON
        next_token(space)
        field = expect_name(space)
        target = new_field(space, target, field, token.previous_line)
    function = parse_function_body(space, _full_name(space, name, root, is_method), line, is_method)
    if target == root:
        check_assignable(space, name, position)
    add_transfer(space, block, tree.ASSIGN, target, function, line).last_line = line


@inline
def _full_name(space: Parser, name: int, root: SyntaxNode, is_method: bool) -> int:
    """Returns the symbol for a name such as `a.b:c`, whose first part is `name` and stands for `root`."""
    buffer_symbol(space, name)
    field = root.next
    while field:
        buffer_byte(space, _COLON if is_method and not field.next else _DOT)
        buffer_symbol(space, cast(Selection, field).name)
        field = field.next
    return symbol_for_buffer(space)


@kernel
def parse_local(space: Parser, block: NodeList) -> None:
    """Parses `local function`, or `local` with its variables and values, into `block`."""
    line = next_token(space)
    group = emptied(local(NodeList, 1))
    if accept(space, tokens.FUNCTION):
        name = parse_variable(space, group).name
        activate_locals(space, group)
        function = parse_function_body(space, name, space.token.line, False)
        add_transfer(space, block, tree.DECLARE_FUNCTION, group.first, function, function.line)
        return
    is_closing = False
    while group.count == 0 or accept(space, tokens.COMMA):
        variable = parse_variable(space, group)
        if accept(space, tokens.LESS):
            variable.attribute = _parse_attribute(space, is_closing)
            is_closing = is_closing or variable.attribute == tokens.CLOSE
    values = parse_expression_list(space) if accept(space, tokens.EQUALS) else no_node(space)
    node = add_transfer(space, block, tree.DECLARE, group.first, values, line)
    last = cast(Variable, group.last)
    if last.attribute == tokens.CONST and length_of(space, values) == group.count:
        value = last_of(space, values)
        if is_constant(value):
            last.constant = cast(Literal, value)
    activate_locals(space, group)
    if last.constant:
        node.targets = without_last(space, node.targets)
        node.values = without_last(space, node.values)


@inline
def _parse_attribute(space: Parser, follows_close: bool) -> int:
    position = space.token.start
    attribute = expect_name(space)
    expect_token(space, tokens.GREATER)
    if attribute != tokens.CONST and attribute != tokens.CLOSE:
        refuse_name(space, "unknown attribute '{0:name}'", position, 0, 0)
    if attribute == tokens.CLOSE and follows_close:
        refuse_name(space, "multiple to-be-closed variables in local list", position, 0, 0)
    return attribute


@kernel
def parse_call_or_assignment(space: Parser, block: NodeList) -> None:
    """Parses a statement that starts with an expression into `block`."""
    token = space.token
    line = token.line
    nesting = space.nesting
    targets = emptied(local(NodeList, 1))
    while targets.count == 0 or accept(space, tokens.COMMA):
        name, position = token.symbol, token.start
        tokens_before = token.count
        target = parse_suffixed(space)
        if targets.count > 0:
            nest(space)
        elif token.kind != tokens.EQUALS and token.kind != tokens.COMMA:
            if target.kind != tree.CALL:
                refuse_token(space, "syntax error", 0, 0, 0)
            add_transfer(space, block, tree.EVALUATE, no_node(space), target, line)
            return
        if token.count == tokens_before + 1:
            check_assignable(space, name, position)
        elif target.kind == tree.CALL or token.previous_kind == tokens.CLOSE_PARENTHESIS:
            refuse_token(space, "syntax error", 0, 0, 0)
        append_node(space, targets, target)
    space.nesting = nesting
    expect_token(space, tokens.EQUALS)
    add_transfer(space, block, tree.ASSIGN, targets.first, parse_expression_list(space), line)


@kernel
def check_assignable(space: Parser, name: int, position: int) -> None:
    """Checks that the name at `position` can be assigned, and notes it if an inner function does so."""
    variable = facts_of(space, name).variable
    if variable and variable.attribute != 0:
        refuse_name(space, "attempt to assign to const variable '{0:name}'", position, 0, 0)
    if variable and variable.level != space.scope.level:
        variable.is_volatile = True
