"""The write barrier of `emberjit.kernels.heap.barrier`. Only code that is compiled for batches has it."""

from typing import Final

from emberjit.abi.layout import CARD_SHIFT, State
from emberjit.native.emission.emitter import Emitter
from emberkit.structs import HalfWords

_LINKS: Final = ("card links",)


def touch(e: Emitter, *places: str) -> None:
    """The first place is the object, and the others are in its parts, which are older only if it is."""
    if not e.has_barrier:
        return
    done, boundary = e.new_label(), e.state("boundary", is_fixed=True)
    for place in places:
        offset, onward = e.offset(place), e.new_label()
        e.go_unless(e.compare("slt", offset, boundary), done, is_rare=False)
        card = e.integer("lshr", offset, CARD_SHIFT)
        links = e.put(f"inttoptr i64 {e.state('card_links', is_fixed=True)} to ptr")
        link = e.at(links, e.integer("mul", card, HalfWords.SIZE))
        e.go_unless(e.compare("eq", e.load(link, "I", _LINKS), 0), onward, is_rare=False)
        e.store(link, "I", e.state("last_card"), _LINKS)
        e.set("%vm", State, last_card=card)
        e.go(onward)
        e.begin(onward)
    e.go(done)
    e.begin(done)
