// Any two things that rows have, against each other.

const plot = new Chart("plot", "Plot of the rows", POINT_HINT);

function unevenness(row) {
  const { median, p99 } = spreadOf(row, lead);
  return median > 0 && p99 !== null ? p99 / median : null;
}

/** What an axis can show, each as `{ title, unit, of(row) }`. */
const metricAxes = countedMetrics.map(at => {
  const { name: title, unit, isAdditive } = whole.metrics[at];
  return { title, unit, of: row => figureOf(row, at), isAmount: isAdditive && unit !== "ns" };
});
const otherAxes = [
  { title: "size of outputs", unit: "bytes", of: row => row.outputs?.bytes ?? null },
  { title: "p99 / median", unit: "ratio", of: unevenness },
  { title: "calls", unit: "count", of: row => row.calls },
].filter(axis => whole.rows.some(row => axis.of(row) !== null));
const plotAxes = [...metricAxes, ...otherAxes];

/** The share of the rows that differ from the most common value. At 0, the points would lie on one line. */
function variety(axis, rows) {
  const rowsWith = new Map();
  for (const row of rows) rowsWith.set(axis.of(row), (rowsWith.get(axis.of(row)) ?? 0) + 1);
  return 1 - extentOf(rowsWith.values())[1] / rows.length;
}

/** The lead metric against the first axis on which most rows differ. One time against another says least. */
function firstAxes() {
  const up = metricAxes[countedMetrics.indexOf(lead)] ?? plotAxes[0];
  const preferred = new Set([
    ...metricAxes.filter(axis => axis.title === "work.bytes"),
    ...metricAxes.filter(axis => axis.isAmount),
    ...otherAxes,
    ...metricAxes,
  ]);
  let best = { across: up, variety: -1 };
  for (const across of preferred) {
    const own = across === up ? -1 : variety(across, choice.section.rows);
    if (own > best.variety) best = { across, variety: own };
    if (own >= 0.5) break;
  }
  return [best.across, up];
}

function drawPlot() {
  if (!shownRows.length) return plot.say(whyNoRows());
  const axes = ["x", "y"].map(id => plotAxes[byId(id).value]);
  const rows = shownRows.filter(row => !row.isRest && axes.every(axis => axis.of(row) !== null));
  if (!rows.length) return plot.say("No row has both values.");
  const zero = axes.find(axis => rows.every(row => axis.of(row) === 0));
  if (zero) return plot.say(`There were none: ${zero.title} is 0 in every row.`);

  const scaleOf = byId("log").checked ? logScale : linearScale;
  const [across, up] = axes.map(axis => ({ ...axis, scale: scaleOf(rows.map(axis.of), axis.unit) }));
  const area = drawAxes(plot, across, up);
  const pointOf = row => ({ x: area.x(across.of(row)), y: area.y(up.of(row)), radius: 4 });
  const reading = (row, axis) => `${axis.title} ${quantity(axis.of(row), axis.unit)}`;
  drawPoints(plot, rows, pointOf, row => [row.name, row.op, reading(row, up), reading(row, across)]);
}

function setUpPlot() {
  const [across, up] = firstAxes();
  for (const [id, first] of [["x", across], ["y", up]]) {
    fillMenu(id, plotAxes.map((axis, at) => [axis.title, at]));
    byId(id).value = Math.max(0, plotAxes.indexOf(first));
  }
  for (const id of ["x", "y", "log"]) byId(id).onchange = drawPlot;
}
