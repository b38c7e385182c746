"use strict";
const { whole, phases, opensOnWhole, lead, notes, configuration } = JSON.parse(document.getElementById("data").textContent);
/** What the charts and the table of rows show: the whole report, or the phase that is chosen. */
let section = whole;
let { metrics, rows, timeline } = whole;
const TOP = 10;
const PAGE = 100;
const COLOURS = ["#3f7fd9", "#e58a2b", "#2fa37c", "#d2557a", "#8a6bd1", "#2aa6c0", "#b39a22", "#c4603f"];
const GREY = "#8b94a3";
const byId = id => document.getElementById(id);

/** Children that are strings become text nodes, so that no name is ever read as markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function quantity(value, unit) {
  if (value === null) return "n/a";
  const [base, names] = { ns: [1000, [" ns", " µs", " ms", " s"]], bytes: [1024, [" B", " KiB", " MiB", " GiB"]] }[unit]
    ?? [1000, ["", "k", "M", "G", "T"].map(prefix => prefix + (["count", "ratio"].includes(unit) ? "" : " " + unit))];
  let at = 0;
  for (; Math.abs(value) >= 999.5 && at < names.length - 1; at++) value /= base;
  return Number(value.toPrecision(3)) + names[at];
}

function shown(value, metric) {
  const mark = (value.short ? "*" : "") + (value.status === "estimated" ? "~" : "");
  const title = metric.reason ?? value.status + (value.coverage ? `, ${Math.round(100 * value.coverage)}% counted` : "");
  return element("span", { className: "number " + value.status, title }, mark + quantity(value.figure, metric.unit));
}

const opOf = row => row.op || row.name;
const label = name => element("span", { className: "name", title: name }, element("bdi", {}, name));
const message = text => element("p", { className: "quiet wide" }, text);
const greatestFirst = at => rows.filter(row => row.values[at].figure !== null).sort((a, b) => b.values[at].figure - a.values[at].figure);
const share = (figure, metric) => (metric.additive && metric.total ? (100 * figure / metric.total).toFixed(1) + "%" : "");

function byOp(at) {
  const sums = new Map();
  for (const row of greatestFirst(at)) {
    const sum = sums.get(opOf(row)) ?? { figure: 0, status: row.values[at].status };
    sum.figure += row.values[at].figure;
    if (row.values[at].status === "estimated") sum.status = "estimated";
    sums.set(opOf(row), sum);
  }
  return [...sums].sort((a, b) => b[1].figure - a[1].figure);
}

const colours = new Map(lead === null ? [] : byOp(lead).slice(0, COLOURS.length).map(([op], at) => [op, COLOURS[at]]));
const colour = op => colours.get(op) ?? GREY;

function drawBars(id, items, metric) {
  const top = items.slice(0, items.length > TOP + 1 ? TOP : TOP + 1);
  if (metric.additive && items.length > top.length) {
    const figure = items.slice(TOP).reduce((sum, item) => sum + item.value.figure, 0);
    top.push({ name: `(${items.length - TOP} more)`, value: { figure, status: metric.status } });
  }
  if (metric.unattributed) top.push({ name: metric.overlaps ? "(overlap)" : "(unattributed)", value: { figure: metric.unattributed, status: metric.status } });
  const most = Math.max(...top.map(item => item.value.figure)) || 1;
  byId(id).replaceChildren(...top.flatMap(({ name, op, value }) => [
    label(name),
    element("div", { className: "bar", style: `width:${Math.max(0, 100 * value.figure / most)}%;background:${colour(op)}` }),
    shown(value, metric),
    element("span", { className: "number quiet" }, share(value.figure, metric)),
  ]));
}

function drawSpread(at) {
  const top = greatestFirst(at).filter(row => row.values[at].spread[0] !== null).slice(0, 14);
  const logs = top.flatMap(row => row.values[at].spread).filter(value => value !== null).map(value => Math.log1p(Math.max(0, value)));
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  const place = value => 2 + 96 * (Math.log1p(Math.max(0, value)) - low) / (high - low || 1);
  byId("spread").replaceChildren(...top.flatMap(row => {
    const [min, median, p99, max] = row.values[at].spread;
    const part = (className, value, width = "") =>
      value === null ? "" : element("div", { className, style: `left:${place(value)}%;background:${colour(opOf(row))};${width}` });
    const range = element("div", { className: "range" }, part("line", min, `width:${place(max) - place(min)}%`), part("tick", p99), part("dot", median));
    return [label(row.name), range, ...[min, max].map(value => element("span", { className: "number quiet" }, quantity(value, metrics[at].unit)))];
  }));
  if (!top.length) byId("spread").append(message("This metric has no values for single calls."));
}

function drawMetric() {
  const at = Number(byId("metric").value);
  const metric = metrics[at];
  const ops = metric.additive ? byOp(at).map(([op, value]) => ({ name: op, op, value })) : [];
  drawBars("by-op", ops, metric);
  if (!metric.additive) byId("by-op").append(message("This metric does not add up over rows."));
  drawBars("by-node", greatestFirst(at).map(row => ({ name: row.name, op: opOf(row), value: row.values[at] })), metric);
  drawSpread(at);
  const total = quantity(metric.total, metric.unit) + (metric.status === "exact" ? "" : ` (${metric.status})`);
  const run = section.label ? `run of ${section.label}` : phases.length ? "run, averaged over all phases," : "run";
  const sentence = metric.name === "duration" ? `One ${run} takes ${total}.` : `${metric.name} in one ${run.replace(/,$/, "")}: ${total}.`;
  byId("answer").textContent = sentence + (ops.length && metric.total ? ` ${ops[0].name} has ${share(ops[0].value.figure, metric)} of it.` : "");
  byId("overhead").textContent = metric.overhead === null ? "" : `Overhead: an empty call reads ${quantity(metric.overhead, metric.unit)}.`;
}

/** A canvas, since thousands of elements would be slow. `marks` gets each mark's box and text, for its tooltip. */
function canvasIn(id, height) {
  const canvas = element("canvas");
  byId(id).replaceChildren(canvas);
  const width = canvas.clientWidth;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  const marks = [];
  canvas.onmousemove = ({ offsetX: x, offsetY: y }) => {
    canvas.title = marks.findLast(([left, top, w, h]) => x >= left && x <= left + w && y >= top && y <= top + h)?.[4] ?? "";
  };
  const write = (text, x, y, align, ink = getComputedStyle(document.body).getPropertyValue("--quiet")) => {
    Object.assign(pen, { textAlign: align, fillStyle: ink }).fillText(text, x, y);
  };
  return { pen, width, marks, write };
}

function drawTimeline() {
  if (!timeline.length) return byId("timeline").replaceChildren(message("No single calls were kept. Profile with --keep-calls (keep_calls in Python) to get a timeline."));
  const laneOf = ([, , , thread, depth]) => `${String(thread).padStart(10)} ${String(depth).padStart(5)}`;
  const lanes = new Map([...new Set(timeline.map(laneOf))].sort().slice(0, 40).map((lane, at) => [lane, at]));
  const { pen, width, marks, write } = canvasIn("timeline", 26 * lanes.size + 18);
  const end = timeline.reduce((end, [, start, length]) => Math.max(end, start + length), 1);
  for (const call of timeline.filter(call => lanes.has(laneOf(call)))) {
    const [row, start, length] = [rows[call[0]], call[1], call[2]];
    const box = [width * start / end, 26 * lanes.get(laneOf(call)), Math.max(0.5, width * length / end - 0.5), 24];
    Object.assign(pen, { fillStyle: colour(opOf(row)) }).fillRect(...box);
    if (box[2] > pen.measureText(opOf(row)).width + 8) write(opOf(row), box[0] + 4, box[1] + 16, "left", "#fff");
    marks.push([...box, `${row.name}: ${quantity(length, "ns")}`]);
  }
  for (let at = 0; at <= 4; at++) write(quantity(end * at / 4, "ns"), width * at / 4, 26 * lanes.size + 13, { 0: "left", 4: "right" }[at] ?? "center");
}

function drawPlot() {
  const [height, left, bottom] = [310, 70, 24];
  const [forward, back] = byId("log").checked ? [Math.asinh, Math.sinh] : [Number, Number];
  const axes = ["x", "y"].map(id => Number(byId(id).value));
  const figure = (row, at) => (at < 0 ? row.calls : row.values[at].figure);
  const points = rows.filter(row => axes.every(at => figure(row, at) !== null));
  if (!points.length) return byId("plot").replaceChildren(message("No row has both values."));
  const { pen, width, marks, write } = canvasIn("plot", height);
  const [x, y] = axes.map((at, side) => {
    const [low, high] = [Math.min, Math.max].map(pick => points.reduce((best, row) => pick(best, forward(figure(row, at))), forward(figure(points[0], at))));
    const pixel = part => (side ? height - bottom - 8 - part * (height - bottom - 20) : left + 8 + part * (width - left - 44));
    for (let step = 0; step <= (high > low ? 4 : 0); step++) {
      const text = quantity(back(low + (high - low) * step / 4), metrics[at]?.unit ?? "count");
      side ? write(text, left - 6, pixel(step / 4) + 4, "right") : write(text, pixel(step / 4), height - 6, "center");
      pen.fillStyle = GREY + "40";
      side ? pen.fillRect(left, pixel(step / 4), width - left, 1) : pen.fillRect(pixel(step / 4), 0, 1, height - bottom);
    }
    return row => pixel((forward(figure(row, at)) - low) / (high - low || 1));
  });
  for (const row of points) {
    pen.fillStyle = colour(opOf(row)) + "c0";
    pen.beginPath();
    pen.arc(x(row), y(row), 4, 0, 2 * Math.PI);
    pen.fill();
    marks.push([x(row) - 5, y(row) - 5, 10, 10, row.name]);
  }
}

const textColumn = (title, key) => ({ title, key: row => row[key], cell: row => element("td", { title: row[key] }, row[key]) });
const numberColumn = (title, key, content) => ({ title, key, isNumber: true, cell: row => element("td", { className: "number" }, content(row)) });
/** None if no row has such tensors. It sorts by their size. */
const tensorsColumn = (title, key) =>
  whole.rows.some(row => row[key]) ? [{ ...textColumn(title, key), key: row => row[key + "Bytes"] ?? -1 }] : [];
const columns = [
  textColumn("Name", "name"),
  textColumn("Op", "op"),
  ...metrics.map((metric, at) => numberColumn(metric.name, row => row.values[at].figure ?? -Infinity, row => shown(row.values[at], metric))),
  numberColumn("Calls, all runs", row => row.calls, row => String(row.calls)),
  textColumn("Device", "device"),
  textColumn("Shapes", "shapes"),
  ...tensorsColumn("Outputs", "outputs"),
  ...tensorsColumn("Weights", "weights"),
];
const table = { column: columns[lead === null ? 0 : 2 + lead], direction: -1, length: PAGE };

function drawTable() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const found = rows.filter(row => words.every(word => `${row.name} ${row.op} ${row.shapes}`.toLowerCase().includes(word)));
  const { key } = table.column;
  found.sort((a, b) => table.direction * ((key(a) > key(b)) - (key(a) < key(b))));
  byId("head").replaceChildren(...columns.map(column => {
    const onclick = () => {
      table.direction = column === table.column ? -table.direction : column.isNumber ? -1 : 1;
      table.column = column;
      drawTable();
    };
    const arrow = column !== table.column ? "" : table.direction > 0 ? " ▲" : " ▼";
    return element("th", { className: column.isNumber ? "number" : "", onclick }, column.title + arrow);
  }));
  byId("rows").replaceChildren(...found.slice(0, table.length).map(row => element("tr", {}, ...columns.map(column => column.cell(row)))));
  Object.assign(byId("more"), { hidden: found.length <= table.length, textContent: `Show more (${found.length - table.length} left)` });
}

function drawRuns() {
  if (!section.runs) return;
  const counts = [`${section.runs.counted} counted`, section.runs.leftOut].filter(Boolean).join(", ");
  const metric = metrics[lead];
  const latency = metric?.median == null ? "" : `; median ${quantity(metric.median, metric.unit)}, p99 ${quantity(metric.p99, metric.unit)}`;
  byId("runs").textContent = `Runs: ${counts}${latency}`;
  byId("unprofiled").textContent = section.unprofiled ? `Unprofiled: ${section.unprofiled}` : "";
}

function showSection(chosen) {
  section = chosen;
  ({ metrics, rows, timeline } = chosen);
  if (counted.length) drawMetric();
  else byId("answer").textContent = "No calls were recorded.";
  drawRuns();
  drawTable();
  drawTimeline();
  drawPlot();
}

/** A line for each phase, greatest first, and one for all together. Returns the section that the page opens on. */
function drawPhases() {
  const sorted = phases.toSorted((a, b) => b.weight - a.weight);
  const allWeight = phases.reduce((sum, phase) => sum + phase.weight, 0);
  const first = opensOnWhole || !sorted.length ? whole : sorted[0];
  byId("phases").hidden = !sorted.length;
  const hasUnprofiled = phases.some(phase => phase.unprofiledRun !== null);
  byId("unprofiled-title").hidden = !hasUnprofiled;
  for (const own of sorted.length ? [...sorted, whole] : []) {
    const metric = own.metrics[lead];
    const ofRuns = key => (metric ? shown({ figure: metric[key], status: metric.status }, metric) : "");
    const percent = own.weight != null && allWeight ? (100 * own.weight / allWeight).toFixed(1) + "%" : "";
    const choice = element("input", { type: "radio", name: "section", autocomplete: "off", checked: own === first });
    const onclick = () => {
      choice.checked = true;
      if (section !== own) showSection(own);
    };
    const numbers = [String(own.runs?.counted ?? ""), ofRuns("total"), ofRuns("median"), ofRuns("p99"), percent];
    if (hasUnprofiled) numbers.push(own.unprofiledRun == null ? "" : quantity(own.unprofiledRun, "ns"));
    byId("phase-rows").append(element("tr", { onclick },
      element("td", { title: own.model ?? "" }, element("label", {}, choice, " ", own.model ?? "All together")),
      element("td", { title: own.phase ?? "" }, own.phase ?? ""),
      ...numbers.map(content => element("td", { className: "number" }, content)),
      element("td", {}, own.runs?.leftOut ?? "")));
  }
  return first;
}

const counted = metrics.map((metric, at) => [metric.name, at]).filter(([, at]) => rows.some(row => row.values[at].figure !== null));
const options = choices => choices.map(([name, value]) => element("option", { value }, name));
byId("metric").append(...options(counted));
for (const id of ["x", "y"]) byId(id).append(...options([...counted, ["calls", -1]]));
byId("y").selectedIndex = Math.min(1, counted.length);
const model = configuration.find(([key]) => key === "model");
if (model) document.title = byId("title").textContent = `opmeter: ${model[1]}`;
byId("configuration").textContent = configuration.map(pair => pair.join(": ")).join("  ·  ");
byId("notes").append(...notes.map(note => element("li", {}, note)));
byId("metric").onchange = drawMetric;
for (const id of ["x", "y", "log"]) byId(id).onchange = drawPlot;
byId("search").oninput = drawTable;
byId("more").onclick = () => {
  table.length += 5 * PAGE;
  drawTable();
};
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  drawTimeline();
  drawPlot();
};
showSection(drawPhases());
