"""The write barrier of `emberjit.kernels.heap.barrier`. Only code that is compiled for batches has it."""

from typing import Final

from emberjit.abi.layout import CARD_SHIFT
from emberjit.native.emission.emitter import Emitter
from emberkit.structs import HalfWords

_LINKS: Final = ("card links",)


def touch(emitter: Emitter, *places: str) -> None:
    """Emits the barrier for places that are about to change.

    The first place is the object, and the others are in its parts, which are older only if it is.
    """
    if not emitter.has_barrier:
        return
    done = emitter.new_label()
    boundary = emitter.state("boundary", is_fixed=True)
    for place in places:
        offset = emitter.offset(place)
        onward = emitter.new_label()
        emitter.go_unless(emitter.compare("slt", offset, boundary), done, is_rare=False)
        card = emitter.integer("lshr", offset, CARD_SHIFT)
        links = emitter.put(f"inttoptr i64 {emitter.state('card_links', is_fixed=True)} to ptr")
        link = emitter.at(links, emitter.integer("mul", card, HalfWords.SIZE))
        emitter.go_unless(emitter.compare("eq", emitter.load(link, "I", _LINKS), 0), onward, is_rare=False)
        emitter.store(link, "I", emitter.state("last_card"), _LINKS)
        emitter.set_state(last_card=card)
        emitter.go(onward)
        emitter.begin(onward)
    emitter.go(done)
    emitter.begin(done)
