// The roofline: each row's rate of arithmetic against its operations for each byte, under the machine's limits.

const roofline = new Chart("roofline", "Roofline", POINT_HINT);
const [FLOPS, GFLOPS, INTENSITY, ROOF, DURATION] =
  ["work.flops", "gflops", "intensity", "roof", "duration"].map(placeOfMetric);
/** The axes hold the rows that take this much of the time, so that a few tiny calls cannot stretch them. */
const TIME_WITHIN_AXES = 0.99;

const timeOf = row => Math.max(0, figureOf(row, DURATION));
const isOnRoofline = row => !row.isRest && figureOf(row, GFLOPS) > 0 && figureOf(row, INTENSITY) > 0;
const hasNoRoof = row => row.limit?.kind === "unmeasured";

function whyNoRoofline(peaks, plotted) {
  if (!shownRows.length) return whyNoRows();
  const missing = ["gflops", "intensity"].filter(name => !countedMetrics.includes(placeOfMetric(name)));
  if (missing.length) {
    const reason = whole.metrics[FLOPS]?.reason ?? whole.metrics[GFLOPS]?.reason;
    const lack = `There is no roofline: no row has a value of \`${missing.join("` or `")}\``;
    return `${lack}${reason ? `, since ${reason}` : ""}.`;
  }
  if (!(peaks?.gflops > 0)) return "There is no roofline: the report does not hold the machine's peaks.";
  return plotted.length ? "" : "There is no roofline: none of these rows does arithmetic that was counted.";
}

/** The first of some rows, as many as it takes to hold most of their time. */
function mostOfTheTime(rows) {
  let timeLeft = TIME_WITHIN_AXES * sumOf(rows, DURATION).figure;
  const last = rows.findIndex(row => (timeLeft -= timeOf(row)) <= 0);
  return last < 0 ? rows : rows.slice(0, last + 1);
}

/** Scales that hold some rows, and every corner of the roof with room for its labels. */
function rooflineScales(rows, peaks, levels) {
  const corners = levels.flatMap(level => [peaks.gflops / level.read / 10, 4 * peaks.gflops / level.read]);
  const intensities = rows.map(row => figureOf(row, INTENSITY)).concat(corners);
  const rates = rows.map(row => figureOf(row, GFLOPS)).concat(peaks.gflops / 30, 2 * peaks.gflops);
  return [logScale(intensities, "FLOP/B"), logScale(rates, "GFLOP/s")];
}

/** The line of each limit: `{ text, from, to }`, whose ends are `[x, y]`. The flat one is last. */
function roofLines(peaks, levels, area, across, up) {
  const height = area.y(peaks.gflops);
  const lines = levels.map(({ name, read }) => {
    const start = Math.max(across.low, up.low / read);
    const [from, to] = [[area.x(start), area.y(start * read)], [area.x(peaks.gflops / read), height]];
    return { text: `${name} ${quantity(read, "GB/s")}`, from, to };
  });
  const from = lines[0]?.to ?? [area.left, height];
  return [...lines, { text: `float32 ${quantity(peaks.gflops, "GFLOP/s")}`, from, to: [area.right, height] }];
}

function strokeRoofs(lines) {
  const pen = Object.assign(roofline.pen, { strokeStyle: roofline.inks.quiet, lineWidth: 1.25 });
  pen.beginPath();
  for (const { from, to } of lines) {
    pen.moveTo(...from);
    pen.lineTo(...to);
  }
  pen.stroke();
}

/** Writes each line's text along it, at its top. A text moves down its line where the one before is too near. */
function labelRoofs(lines) {
  const { pen } = roofline;
  let before = null;
  for (const { text, from, to } of lines) {
    const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
    const isCrowded = before && angle !== 0 && (to[0] - before.corner) * Math.sin(-angle) < 15;
    const back = isCrowded ? before.end : angle === 0 ? 0 : 24;
    pen.save();
    pen.translate(...to);
    pen.rotate(angle);
    Object.assign(pen, { strokeStyle: themeColour("card"), lineWidth: 3, lineJoin: "round", textAlign: "right" });
    pen.strokeText(text, -back, angle === 0 ? -12 : -4);
    roofline.write(text, -back, angle === 0 ? -12 : -4, "right", roofline.inks.text);
    pen.restore();
    before = { corner: to[0], end: back + pen.measureText(text).width + 12 };
  }
}

function limitInWords(row) {
  if (hasNoRoof(row)) return "no roof was measured for it";
  const roof = figureOf(row, ROOF) === null ? "" : `${marked(valueOf(row, ROOF), "%")} of its roof`;
  if (!row.limit) return roof;
  const limit = row.limit.kind === "compute" ? "arithmetic" : `the bandwidth of ${row.limit.level}`;
  return `${roof ? `${roof}, which` : "its roof"} is ${limit}`;
}

function describeOnRoofline(row) {
  const rate = `${marked(valueOf(row, GFLOPS), "GFLOP/s")} at ${marked(valueOf(row, INTENSITY), "FLOP/B")}`;
  const time = DURATION === null ? "" : withShare(valueOf(row, DURATION), choice.section.metrics[DURATION]);
  return [row.name, row.op, time, rate, limitInWords(row), row.isDisturbed && DISTURBED.toLowerCase()];
}

/** How much of a run is in rows that have no point, for each reason. */
function unplottedInWords() {
  const time = choice.section.metrics[DURATION];
  if (!time?.total) return "";
  const times = new Map();
  for (const row of shownRows.filter(row => !isOnRoofline(row))) {
    const doesNothing = figureOf(row, FLOPS) === 0 || figureOf(row, GFLOPS) === 0;
    const reason = row.isRest ? "is filtered out" : doesNothing ? "does no arithmetic" : "has no formula";
    times.set(reason, (times.get(reason) ?? 0) + timeOf(row));
  }
  const shares = Array.from(times, ([reason, own]) => `${shareOf(own, time)} of the time ${reason}`);
  return shares.length ? `Not plotted: ${shares.join(", and ")}.` : "Every row is plotted.";
}

function drawRoofline() {
  const peaks = report.peaks.find(own => own.threads === choice.section.threads) ?? report.peaks[0];
  const plotted = shownRows.filter(isOnRoofline);
  const why = whyNoRoofline(peaks, plotted);
  byId("roofline-about").textContent = why ? "" : `peaks of ${counted(peaks.threads, "thread")}; area is time`;
  byId("roofline-remark").textContent = "";
  if (why) return roofline.say(why);

  const levels = peaks.levels.filter(level => level.read > 0).sort((a, b) => b.read - a.read);
  const [across, up] = rooflineScales(mostOfTheTime(plotted), peaks, levels);
  const area = drawAxes(roofline, { scale: across, title: "intensity" }, { scale: up, title: "gflops" });
  const [, longest] = extentOf(plotted.map(timeOf));
  const pointOf = row => ({
    x: clamp(area.x(figureOf(row, INTENSITY)), area.left, area.right),
    y: clamp(area.y(figureOf(row, GFLOPS)), area.top, area.bottom),
    radius: Math.max(2.5, 10 * Math.sqrt(timeOf(row) / (longest || 1))),
    isHollow: hasNoRoof(row),
  });
  const lines = roofLines(peaks, levels, area, across, up);
  strokeRoofs(lines);
  drawPoints(roofline, plotted, pointOf, describeOnRoofline);
  labelRoofs(lines);

  const isWithin = (value, scale) => value >= scale.low && value <= scale.high;
  const beyond = plotted.filter(row => !isWithin(row.figures[INTENSITY], across) || !isWithin(row.figures[GFLOPS], up));
  const remarks = [unplottedInWords()];
  if (beyond.length) remarks.push(`Short rows beyond the axes (${count(beyond.length)}) are drawn on the edge.`);
  if (plotted.some(hasNoRoof)) {
    remarks.push("A hollow point has a rate but no roof: the peaks are for float32 on the CPU, not for integer kernels.");
  }
  byId("roofline-remark").textContent = remarks.join(" ");
}
