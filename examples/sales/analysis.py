"""The code that the scripted model sends to the sandbox. Claude writes its own."""

import json
import math
from collections import Counter
from pathlib import Path

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]


def month(sale):
    return int(sale["date"][:4]) * 12 + int(sale["date"][5:7]) - 1


def revenue(sales, key):
    cents = Counter()
    for sale in sales:
        cents[key(sale)] += sale["cents"]
    return {name: total / 100 for name, total in cents.items()}


def text(x, y, words, size=13, anchor="middle"):
    words = words.replace("&", "&amp;").replace("<", "&lt;")
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" text-anchor="{anchor}">{words}</text>'


def chart(title, months, regions, euros):
    low, high = min(0, *euros.values()), max(1, *euros.values())
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = min(unit * n for n in (1, 2, 5, 10) if unit * n * 6 >= high - low)
    first, last = math.floor(low / step), math.floor(high / step) + 1

    def y(value):
        return 380 - 290 * (value / step - first) / (last - first)

    parts = ['<rect width="720" height="420" fill="white"/>', text(24, 36, title, 19, "start")]
    for tick in range(first, last + 1):
        parts.append(f'<path d="M76 {y(tick * step):.1f}H696" stroke="{"#ddd" if tick else "#555"}"/>')
        parts.append(text(68, y(tick * step) + 4, f"{tick * step:,.0f}", 12, "end"))
    width = 160 / len(regions)
    for r, region in enumerate(regions):
        colour = COLOURS[r % len(COLOURS)]
        parts.append(f'<circle cx="{30 + 100 * r}" cy="60" r="6" fill="{colour}"/>')
        parts.append(text(42 + 100 * r, 65, region, 13, "start"))
        for m, number in enumerate(months):
            x, value = 99 + 207 * m + width * r, euros.get((number, region), 0)
            top, bottom = y(max(value, 0)), y(min(value, 0))
            parts.append(f'<path d="M{x + 2:.1f} {top:.1f}h{width - 4:.1f}V{bottom:.1f}H{x + 2:.1f}" fill="{colour}"/>')
            parts.append(text(x + width / 2, top - 6, f"{value:,.0f}", 12))
    parts += [text(179 + 207 * m, 402, MONTHS[number % 12], 14) for m, number in enumerate(months)]
    svg = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 420" font-family="sans-serif" fill="#222">'
    return "\n".join([svg, *parts, "</svg>"])


sales = json.loads(Path("sales.json").read_text())
quarter = max(month(sale) // 3 for sale in sales)
name = f"Q{quarter % 4 + 1} {quarter // 4}"
latest = [sale for sale in sales if month(sale) // 3 == quarter]
totals = revenue(sales, lambda sale: month(sale) // 3)
regions = revenue(latest, lambda sale: sale["region"])
products = revenue(latest, lambda sale: sale["product"])

print(f"Revenue in {name} was EUR {totals[quarter]:,.2f}.")
if before := totals.get(quarter - 1):
    print(f"That is {100 * (totals[quarter] / before - 1):+.1f}% on the quarter before (EUR {before:,.2f}).")
print("By region: " + ", ".join(f"{region} EUR {regions[region]:,.2f}" for region in sorted(regions)) + ".")
print(f"The product that earned most: {max(sorted(products), key=lambda product: products[product])}.")

by_month = revenue(latest, lambda sale: (month(sale), sale["region"]))
months = [quarter * 3 + n for n in range(3)]
Path("chart.svg").write_text(chart(f"Revenue by region, {name} (EUR)", months, sorted(regions), by_month))
