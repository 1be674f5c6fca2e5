// Reads orders, and writes a report: JSON, regular expressions, sorting, maps and arithmetic.
const orders = JSON.parse(std.loadFile("/orders.json"));
const totals = new Map();
const words = new Map();
for (const order of orders) {
    totals.set(order.customer, (totals.get(order.customer) ?? 0) + order.cents * order.count);
    for (const word of order.note.match(/[a-z]+/g)) {
        words.set(word, (words.get(word) ?? 0) + 1);
    }
}

function largest(counts) {
    return [...counts].sort((a, b) => b[1] - a[1] || (a[0] < b[0] ? -1 : 1)).slice(0, 10);
}

function editDistance(a, b) {
    let row = Array.from({length: b.length + 1}, (_, index) => index);
    for (let i = 0; i < a.length; i++) {
        const next = [i + 1];
        for (let j = 0; j < b.length; j++) {
            next.push(Math.min(row[j] + (a[i] === b[j] ? 0 : 1), row[j + 1] + 1, next[j] + 1));
        }
        row = next;
    }
    return row[b.length];
}

const distance = orders.slice(0, 500).reduce((sum, order) => sum + editDistance(order.note, orders[0].note), 0);
const out = std.open("/report.json", "w");
out.puts(JSON.stringify({customers: largest(totals), words: largest(words), distance}, null, 2));
out.close();
console.log(orders.length, "orders");
