// How the single calls of the greatest rows differ: a line from min to max on one axis, and the numbers beside it.

const MOST_SPREADS = 14;
const STATISTICS = [["min", "Min"], ["median", "Median"], ["p99", "p99"], ["max", "Max"]];

/** The line of one row. `place` gives a value's place on the axis, in percent. */
function rangeElement(row, place) {
  const { min, median, p99, max } = spreadOf(row, choice.metric);
  const range = element("div", { className: "range", style: `--colour:${colourOf(opOf(row))}` });
  const width = place(max ?? min) - place(min);
  range.append(element("div", { className: "extent", style: `left:${place(min)}%;width:${width}%` }));
  if (p99 !== null) range.append(element("div", { className: "tick", style: `left:${place(p99)}%` }));
  if (median !== null) range.append(element("div", { className: "dot", style: `left:${place(median)}%` }));
  return range;
}

function drawSpread() {
  const list = byId("spread");
  const metric = choice.section.metrics[choice.metric];
  const ranking = rankedRows(shownRows, choice.metric);
  const top = ranking.filter(row => spreadOf(row, choice.metric).min !== null).slice(0, MOST_SPREADS);
  const key = "a line from min to max, a dot at the median and a tick at p99, on a log scale";
  byId("spread-about").textContent = top.length ? `${metric.name} with nested calls: ${key}` : "";
  if (!ranking.length) return list.replaceChildren(message(whyNoRanking(choice.metric)));
  if (!top.length) return list.replaceChildren(message(`${metric.name} has no values for single calls.`));

  const scale = logScale(top.flatMap(row => row.spreads[choice.metric]).filter(value => value !== null), metric.unit);
  const place = value => 100 * scale.place(value);
  const axis = element("div", { className: "range axis" });
  const titles = STATISTICS.map(([, title]) => element("span", { className: "number" }, title));
  list.replaceChildren(element("div", { className: "line titles quiet" }, element("span"), axis, ...titles));
  const ticks = scale.ticks(Math.max(2, Math.floor(axis.clientWidth / 70)));
  for (const tick of ticks) {
    axis.append(element("span", { style: `left:${place(tick)}%` }, tickText(tick, metric.unit)));
  }
  for (const row of top) {
    const [spread, { status }] = [spreadOf(row, choice.metric), valueOf(row, choice.metric)];
    const numbers = STATISTICS.map(([name]) => figureElement({ figure: spread[name], status }, metric));
    const range = rangeElement(row, place);
    range.prepend(...ticks.map(tick => element("div", { className: "rule", style: `left:${place(tick)}%` })));
    list.append(element("div", { className: "line" }, rowLabel(row, top), range, ...numbers));
  }
  fitLabels(list);
}
