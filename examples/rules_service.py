"""A service applies a customer's billing rule to its own dataclasses, decimals, enums and dates."""

import dataclasses
import datetime
import enum
from decimal import Decimal

import emberjit as ej

RULE = """
local DAY <const> = 86400

function bill(order, today)
  if order.offer_ends < today then
    error({code = "expired", days = (today - order.offer_ends) // DAY})
  end
  local cents = 0
  for _, line in ipairs(order.lines) do cents = cents + line.price * line.count end
  if order.customer.tier == "gold" then return cents * 9 // 10, today + 30 * DAY, "gold customer" end
  return cents, today + 15 * DAY, cents > 100000 and "needs review" or "standard"
end
"""


class Tier(enum.Enum):
    BASIC = "basic"
    GOLD = "gold"


@dataclasses.dataclass
class Customer:
    tier: Tier
    card_number: str


@dataclasses.dataclass
class Line:
    price: Decimal
    count: int


@dataclasses.dataclass
class Order:
    number: str
    customer: Customer
    lines: list[Line]
    offer_ends: datetime.date


CONVERTERS = {
    Order: vars,
    Line: vars,
    Decimal: lambda amount: int(amount.scaleb(2)),  # Whole cents, so that money stays exact.
    Customer: lambda customer: ej.expose(customer, read=["tier"]),  # The rule never sees the card.
}


class Billing:
    def __init__(self, rule: str) -> None:
        self.base = ej.VM(converters=CONVERTERS, limits=ej.Limits(fuel=100_000, memory=4 << 20, output=0))
        self.base.run(ej.compile(rule, name="billing.ember"))

    def bill(self, order: Order, today: datetime.date) -> str:
        """Applies the rule in a fork, so that nothing of one order can reach the next."""
        try:
            cents, due, note = self.base.fork().call("bill", order, today)
        except ej.ScriptError as error:
            return f"refused: {error.value}"
        return f"{Decimal(cents).scaleb(-2)} due {due}, {note}"


def main() -> None:
    gold, basic = Customer(Tier.GOLD, "0000 0001"), Customer(Tier.BASIC, "0000 0002")
    orders = [
        Order("A-1", gold, [Line(Decimal("19.99"), 3), Line(Decimal("30.03"), 1)], datetime.date(2025, 4, 1)),
        Order("A-2", basic, [Line(Decimal("400"), 3)], datetime.date(2025, 12, 31)),
        Order("A-3", basic, [Line(Decimal("5"), 1)], datetime.date(2025, 3, 1)),
    ]
    billing = Billing(RULE)
    for order in orders:
        print(f"{order.number}: {billing.bill(order, datetime.date(2025, 3, 29))}")


if __name__ == "__main__":
    main()
