// What the roofline and the plot share: two axes, and a point for each row.

const PLOT_HEIGHT = 340;
const POINT_HINT = "Point at a row to read it. The arrow keys step through the rows, slowest first.";

/**
 * Begins a chart with a grid. Each axis is `{ scale, title }`.
 * Returns the plotted area's edges, and the functions `x` and `y` from a value to its pixel.
 */
function drawAxes(chart, across, up) {
  chart.begin(PLOT_HEIGHT);
  // A long unit would crowd the ticks, so it stands in the title.
  const hasShortUnit = ({ unit }) => ["ns", "bytes", "%", "count", "ratio", ""].includes(unit);
  const textOf = (tick, scale) => tickText(tick, hasShortUnit(scale) ? scale.unit : "");
  const titleOf = ({ scale, title }) => (hasShortUnit(scale) ? title : `${title} (${scale.unit})`);

  const upTicks = up.scale.ticks(7);
  const left = 12 + Math.max(20, ...upTicks.map(tick => chart.pen.measureText(textOf(tick, up.scale)).width));
  const [right, top, bottom] = [chart.width - 8, 24, chart.height - 38];
  const x = value => left + (right - left) * across.scale.place(value);
  const y = value => bottom - (bottom - top) * up.scale.place(value);
  for (const tick of upTicks) {
    chart.fill(chart.inks.line, { left, top: Math.round(y(tick)), width: right - left, height: 1 });
    chart.write(textOf(tick, up.scale), left - 8, y(tick) + 4, "right");
  }
  for (const tick of across.scale.ticks(Math.max(2, Math.floor((right - left) / 64)))) {
    chart.fill(chart.inks.line, { left: Math.round(x(tick)), top, width: 1, height: bottom - top });
    chart.writeCentred(textOf(tick, across.scale), x(tick), bottom + 18);
  }
  chart.write(`↑ ${titleOf(up)}`, 0, 12);
  chart.write(`${titleOf(across)} →`, right, chart.height - 4, "right");
  return { left, right, top, bottom, x, y };
}

/** Draws rows that are slowest first. `pointOf` gives a row's `{ x, y, radius, isHollow }`. */
function drawPoints(chart, rows, pointOf, describe) {
  const { pen } = chart;
  // Of many points on one spot only the first is painted, which keeps a chart of 50,000 rows quick.
  const rowOnSpot = new Map();
  for (const row of rows) {
    const { x, y } = pointOf(row);
    const spot = Math.round(x / 3) * PLOT_HEIGHT + Math.round(y / 3);
    if (!rowOnSpot.has(spot)) rowOnSpot.set(spot, row);
  }
  pen.lineWidth = 1.5;
  // The slowest rows are painted last, so that nothing hides them.
  for (const row of [...rowOnSpot.values()].reverse()) {
    const { x, y, radius, isHollow } = pointOf(row);
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    if (isHollow) Object.assign(pen, { strokeStyle: colourOf(opOf(row)) }).stroke();
    else Object.assign(pen, { fillStyle: `${colourOf(opOf(row))}b0` }).fill();
  }
  const boxOf = row => {
    const { x, y, radius } = pointOf(row);
    return { left: x - radius, top: y - radius, width: 2 * radius, height: 2 * radius };
  };
  chart.legend.replaceChildren(...legendOf(rows));
  chart.setMarks(rows, boxOf, describe);
}
