"""Makes nodes and lists of them, and tells what they are."""

from typing import cast

from emberc.syntax import tree
from emberc.syntax.state import Parser
from emberc.syntax.tree import Binary, Label, Link, Literal, NodeList, Selection, SyntaxNode
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes
from emberkit.workspace.kernels.containers import take_zeroed


@inline
def no_node(space: Parser) -> SyntaxNode:
    """Returns the null node. Pointers are offsets in the workspace, so its own is zero and tests false."""
    return cast(SyntaxNode, space)


@inline
def new_node(space: Parser, kind: int, size: int, line: int) -> SyntaxNode:
    """Makes a zeroed node of `size` bytes."""
    node = cast(SyntaxNode, take_zeroed(space, size))
    node.kind = kind
    node.line = line
    return node


@kernel
def new_constant(space: Parser, kind: int, payload: int) -> SyntaxNode:
    """Makes a constant from an integer, the bits of a float, or a symbol."""
    constant = cast(Literal, new_node(space, kind, Literal.SIZE, 0))
    constant.integer = payload
    return constant


@inline
def new_link(space: Parser, kind: int, size: int, first: SyntaxNode, line: int) -> Link:
    """Makes a node that operates on `first`, and has `first` lead back to it."""
    link = cast(Link, new_node(space, kind, size, line))
    link.first = first
    first.next = link
    return link


@kernel
def new_field(space: Parser, table: SyntaxNode, name: int, line: int) -> SyntaxNode:
    """Makes the node for `table.name`."""
    field = cast(Selection, new_link(space, tree.FIELD, Selection.SIZE, table, line))
    field.name = name
    return field


@kernel
def new_binary(space: Parser, kind: int, first: SyntaxNode, second: SyntaxNode, line: int) -> SyntaxNode:
    """Makes a link with a second operand."""
    binary = cast(Binary, new_link(space, kind, Binary.SIZE, first, line))
    binary.second = second
    return binary


@kernel
def new_label(space: Parser) -> Label:
    """Makes a label that is not placed yet."""
    return cast(Label, new_node(space, tree.LABEL, Label.SIZE, 0))


@inline
def emptied(nodes: NodeList) -> NodeList:
    """Clears a list of nodes, and returns it."""
    fill_bytes(nodes, 0, NodeList.SIZE)
    return nodes


@kernel
def append_node(space: Parser, nodes: NodeList, node: SyntaxNode) -> None:
    if nodes.count == 0:
        nodes.first = node
    else:
        nodes.last.next = node
    nodes.last = node
    nodes.count += 1


@inline
def length_of(space: Parser, node: SyntaxNode) -> int:
    """Counts the nodes of a list whose length has a limit."""
    count = 0
    while node:
        count += 1
        node = node.next
    return count


@inline
def last_of(space: Parser, node: SyntaxNode) -> SyntaxNode:
    """Returns the last node of a list that is not empty, and whose length has a limit."""
    while node.next:
        node = node.next
    return node


@kernel
def without_last(space: Parser, first: SyntaxNode) -> SyntaxNode:
    """Drops the last node of a list that is not empty, and whose length has a limit."""
    if not first.next:
        return no_node(space)
    first.next = without_last(space, first.next)
    return first


@inline
def is_constant(node: SyntaxNode) -> bool:
    return node.kind <= tree.STRING


@inline
def is_truthy(constant: SyntaxNode) -> bool:
    """Tests whether a constant is neither nil nor false."""
    return constant.kind > tree.FALSE


@inline
def is_link(node: SyntaxNode) -> bool:
    """Tests whether a node operates on a `first` operand, as a call, an index or an operator does."""
    return node.kind >= tree.SINGLE


@inline
def is_multiple(node: SyntaxNode) -> bool:
    """Tells whether an expression yields any number of values at the end of a list."""
    return node.kind == tree.CALL or node.kind == tree.VARARG
