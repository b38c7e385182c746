// The greatest operator types and the greatest nodes, as bars.

const MOST_BARS = 10;

/** Splits a ranking into those that get a bar and the others. A single one is not worth folding. */
function splitRanking(ranking) {
  const kept = ranking.length > MOST_BARS + 1 ? MOST_BARS : ranking.length;
  return [ranking.slice(0, kept), ranking.slice(kept)];
}

/** What the bars leave out, so that the lines add up. It comes last and has no bar, which would dwarf the others. */
function remainders(others, metric) {
  if (!metric.isAdditive) return [];
  const lines = [];
  if (others.length) {
    lines.push([`(${count(others.length)} more)`, sumOf(others.flatMap(other => other.rows), choice.metric)]);
  }
  for (const row of shownRows.filter(row => row.isRest)) lines.push([row.name, valueOf(row, choice.metric)]);
  if (metric.unattributed && !isNarrowed()) {
    const name = metric.hasOverlap ? "(overlap)" : "(unattributed)";
    lines.push([name, { figure: metric.unattributed, status: metric.status }]);
  }
  return lines;
}

function barLine(className, label, bar, value, metric) {
  const share = element("span", { className: "share number quiet" }, shareOf(value.figure, metric));
  const track = element("div", { className: "track" }, bar);
  return element("div", { className }, label, track, figureElement(value, metric), share);
}

/** Each of `top` is `{ label, op, value }`, and each of `others` has `rows`. */
function drawBars(list, top, others) {
  const metric = choice.section.metrics[choice.metric];
  list.replaceChildren(top.length ? "" : message(whyNoRanking(choice.metric)));
  if (!metric) return;
  for (const { label, op, value } of top) {
    const width = value.figure > 0 ? 100 * value.figure / top[0].value.figure : 0;
    const bar = element("div", { className: "bar", style: `width:${width}%;background:${colourOf(op)}` });
    list.append(barLine("line", label, bar, value, metric));
  }
  for (const [name, value] of remainders(others, metric)) {
    list.append(barLine("line remainder", labelElement(name), "", value, metric));
  }
  fitLabels(list);
}

function drawByOp() {
  const metric = whole.metrics[choice.metric];
  if (metric && !metric.isAdditive) {
    return byId("by-op").replaceChildren(message(`${metric.name} does not add up over rows.`));
  }
  const [top, others] = splitRanking(rankedOps(shownRows, choice.metric));
  drawBars(byId("by-op"), top.map(({ op, value }) => ({ label: labelElement(op), op, value })), others);
}

function drawByNode() {
  const [top, others] = splitRanking(rankedRows(shownRows, choice.metric));
  const bars = top.map(row => ({ label: rowLabel(row, top), op: opOf(row), value: valueOf(row, choice.metric) }));
  drawBars(byId("by-node"), bars, others.map(row => ({ rows: [row] })));
}
