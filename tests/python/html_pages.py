"""Reports whose every number a test chooses, and ways to read their pages."""

US = 1000
UNITS = {"duration": "ns", "page-faults": "count", "work.flops": "count", "work.bytes": "bytes", "work.floor": "ns"}
# Each one's unit, its formula, and the same as a factor, a dividend and a divisor.
FORMULAS = {
    "gflops": ("GFLOP/s", "{work.flops} / {duration}", 1, "work.flops", "duration"),
    "bandwidth": ("GB/s", "{work.bytes} / {duration}", 1, "work.bytes", "duration"),
    "intensity": ("FLOP/B", "{work.flops} / {work.bytes}", 1, "work.flops", "work.bytes"),
    "roof": ("%", "100 * {work.floor} / {duration}", 100, "work.floor", "duration"),
}


def value(amount, **fields):
    statistics = dict.fromkeys(["sum", "self", "min", "median", "p99", "max"], amount)
    return {"status": "exact", "runs": 1, "calls": 1, **statistics, **fields}


def node(name, op, microseconds, layer="", faults=0, **statistics):
    """A row of one call. `statistics` replace those of its duration."""
    values = {"duration": value(round(microseconds * US), **statistics), "page-faults": value(faults)}
    path = layer.split("/") if layer else []
    return {"name": name, "op": op, "device": "cpu0", "layer": path, "calls": 1, "values": values}


def with_work(row, flops, size, kind="product"):
    """The row with its work, on a machine of 100 GFLOP/s whose memory gives 10 GB/s."""
    floor = {"compute": flops / 100, "memory": size / 10, "level": "memory"}
    amounts = {"work.flops": flops, "work.bytes": size, "work.floor": round(max(flops / 100, size / 10))}
    values = row["values"] | {name: value(amount) for name, amount in amounts.items()}
    for name, (_, _, factor, dividend, divisor) in FORMULAS.items():
        values[name] = {"status": "exact", "value": factor * values[dividend]["sum"] / values[divisor]["sum"]}
    return {**row, "values": values, "work": {"kind": kind, "weight_bytes": 0, "floor": floor}}


def peaks(threads):
    levels = [{"name": "L2", "read": 50 * threads}, {"name": "memory", "read": 10 * threads}]
    levels = [{**level, "read_write": 1} for level in levels]
    return {"threads": threads, "gflops": 100 * threads, "levels": levels, "page_fault": 1}


def totals_of(rows):
    totals = {}
    for name in UNITS:
        amounts = [row["values"][name]["self"] for row in rows if name in row["values"]]
        if amounts:
            totals[name] = {"status": "exact", "runs": 1, "sum": sum(amounts), "unattributed": 0}
    return totals


def report_of(rows, **fields):
    """A report of one run, all of which is in the rows."""
    totals, metrics = totals_of(rows), []
    for name in totals:
        metrics.append({"name": name, "unit": UNITS[name], "collector": "work" if "work" in name else "os"})
    for name, (unit, expression, *_) in FORMULAS.items() if "work.flops" in totals else []:
        metrics.append({"name": name, "unit": unit, "aggregation": "none", "expression": expression})
    head = {"format": "opmeter-report", "version": 1}
    # Only a regrouped report is sure to keep the findings that it was given.
    return {
        **head,
        "metrics": metrics,
        "rows": rows,
        "totals": totals,
        "has_changed_rows": "findings" in fields,
        **fields,
    }


def phase(name, rows, threads=1):
    runs = {"counted": 1}
    return {"model": "m", "phase": name, "threads": threads, "runs": runs, "rows": rows, "totals": totals_of(rows)}


def finding(kind, share, rows, text="Some text.", **fields):
    return {"kind": kind, "share": share, "rows": rows, "text": text, **fields}


def call(row, start, duration, run=0, thread=1, depth=1):
    """A kept call in a report of rows with no work. Times are in nanoseconds."""
    return {"row": row, "run": run, "thread": thread, "depth": depth, "start": start, "values": [duration, 0]}


def blocks():
    """One millisecond in all: two repeated blocks, a numbered layer, and a row outside every layer."""
    return [
        node("product0", "MatMul", 400, "encoder/layer.0/attention"),
        node("product1", "MatMul", 300, "encoder/layer.1/attention"),
        node("softmax0", "Softmax", 120, "encoder/layer.0/norm", faults=3),
        node("softmax1", "Softmax", 80, "encoder/layer.1/norm", faults=9),
        node("logits", "Gemm", 60, "head/0"),
        node("cast", "Cast", 40),
    ]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, title):
    return texts(page, f"#rows td:nth-child({texts(page, '#head th').index(title) + 1})")


def names(page):
    return texts(page, "#rows .name bdi")


def lines(page, chart):
    """The texts on each line of a list of bars or spreads."""
    script = "lines => lines.map(line => [...line.children].map(cell => cell.textContent).filter(Boolean))"
    return page.locator(f"#{chart} .line").evaluate_all(script)


def written(page, chart):
    """Each text on a chart's canvas, with its x and y."""
    return page.locator(f"#{chart} canvas").evaluate("canvas => canvas.texts")


def reading(page, chart):
    """The name and the details of the mark that is picked."""
    return page.text_content(f"#{chart} .readout").split(" · ")


def picked_box(page, chart):
    """The middle and the width of the mark that is picked, in the canvas's pixels."""
    script = "ring => [ring.style.left, ring.style.top, ring.style.width, ring.style.height].map(parseFloat)"
    left, top, width, height = page.locator(f"#{chart} .ring").evaluate(script)
    return {"x": left + width / 2, "y": top + height / 2, "width": width}


def read_by_keyboard(page, chart):
    """The reading and the box of every mark of a chart by its name, in the order in which the keys reach them."""
    page.press(f"#{chart} canvas", "Home")
    marks = {}
    while (details := reading(page, chart))[0] not in marks:
        marks[details[0]] = {"details": details[1:], **picked_box(page, chart)}
        page.keyboard.press("ArrowRight")
    return marks


def pixel(page, chart, box):
    """The red, green, blue and opacity in the middle of a box."""
    script = "(canvas, { x, y }) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
    return page.locator(f"#{chart} canvas").evaluate(script, box)


def point_at(page, chart, box):
    page.hover(f"#{chart} canvas", position={"x": box["x"], "y": box["y"]})


def tab_to(page, selector):
    """Presses Tab until an element has the focus."""
    for _ in range(100):
        page.keyboard.press("Tab")
        if page.locator(selector).first.evaluate("it => it === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {selector}")
