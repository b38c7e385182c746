// The report as `data.rs` wrote it, and sums and orders of its rows. A metric goes by its place in `metrics`.

const report = JSON.parse(document.getElementById("data").textContent);
const { whole, phases, lead } = report;

/** The place of the metric with this name, or null. */
function placeOfMetric(name) {
  const place = whole.metrics.findIndex(metric => metric.name === name);
  return place < 0 ? null : place;
}

/** Null where the row lacks the metric, and where there is no such metric. */
const figureOf = (row, metric) => row.figures[metric] ?? null;

/** Kernels of TVM and groups of rows may have no operator, and then count as a type of their own. */
const opOf = row => (row.isRest ? row.name : row.op || row.name);

/** A row's figure with how far it can be trusted: `{ figure, status, coverage, isTooShort }`. */
const valueOf = (row, metric) => ({ figure: figureOf(row, metric), status: "exact", ...row.doubts?.[metric] });

/** The statistics of a row's single calls. Each may be null. */
function spreadOf(row, metric) {
  const [min = null, median = null, p99 = null, max = null] = row.spreads[metric] ?? [];
  return { min, median, p99, max };
}

/** The sum of some rows, as a value like those of `valueOf`. Its figure is null if none of them has one. */
function sumOf(rows, metric) {
  const sum = { figure: null, status: "exact" };
  for (const row of rows) {
    const figure = figureOf(row, metric);
    if (figure === null) continue;
    sum.figure += figure;
    if (row.doubts?.[metric]?.status === "estimated") sum.status = "estimated";
  }
  return sum;
}

/** The rows in the order of a key. Those whose key is null come next, and what a filter left out comes last. */
function sortedBy(rows, keyOf, isAscending = false) {
  const [keyed, keyless, rest] = [[], [], []];
  for (const row of rows) {
    const key = keyOf(row);
    if (row.isRest) rest.push(row);
    else if (key === null) keyless.push(row);
    else keyed.push({ row, key });
  }
  const direction = isAscending ? 1 : -1;
  keyed.sort((a, b) => direction * ((a.key > b.key) - (a.key < b.key)));
  return keyed.map(({ row }) => row).concat(keyless, rest);
}

/** The rows that have some of a metric, greatest first, without what a filter left out. */
function rankedRows(rows, metric) {
  return sortedBy(rows.filter(row => !row.isRest && figureOf(row, metric)), row => figureOf(row, metric));
}

/** The same for operator types, each as `{ op, rows, value }`. */
function rankedOps(rows, metric) {
  const rowsOfOp = new Map();
  for (const row of rows) {
    if (row.isRest || !figureOf(row, metric)) continue;
    if (!rowsOfOp.has(opOf(row))) rowsOfOp.set(opOf(row), []);
    rowsOfOp.get(opOf(row)).push(row);
  }
  const ops = Array.from(rowsOfOp, ([op, own]) => ({ op, rows: own, value: sumOf(own, metric) }));
  return ops.sort((a, b) => b.value.figure - a.value.figure);
}

/** The places of the metrics that some row has. */
const countedMetrics = [...whole.metrics.keys()].filter(at => whole.rows.some(row => figureOf(row, at) !== null));

/** The phases, greatest first. The settings of a sweep keep their order. */
const listedPhases = report.isSweep ? phases : phases.toSorted((a, b) => b.weight - a.weight);
