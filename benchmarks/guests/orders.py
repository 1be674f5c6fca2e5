"""Reads orders, and writes a report: JSON, regular expressions, sorting, dicts and arithmetic. It runs in the guest."""

import collections
import json
import re


def edit_distance(first: str, second: str) -> int:
    row = list(range(len(second) + 1))
    for i, letter in enumerate(first):
        below = [i + 1]
        for j, other in enumerate(second):
            below.append(min(row[j] + (letter != other), row[j + 1] + 1, below[j] + 1))
        row = below
    return row[-1]


def main() -> None:
    with open("/orders.json") as file:
        orders = json.load(file)
    totals = collections.Counter[str]()
    words = collections.Counter[str]()
    for order in orders:
        totals[order["customer"]] += order["cents"] * order["count"]
        words.update(re.findall("[a-z]+", order["note"]))
    distance = sum(edit_distance(order["note"], orders[0]["note"]) for order in orders[:200])
    with open("/report.json", "w") as file:
        json.dump({"customers": totals.most_common(10), "words": words.most_common(10), "distance": distance}, file)
    print(len(orders), "orders")


if __name__ == "__main__":
    main()
