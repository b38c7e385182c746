// The roofline: each row's rate of arithmetic against its operations for each byte, under the machine's limits.

const roofline = new Chart("roofline", "Roofline", POINT_HINT);
const [FLOPS, GFLOPS, INTENSITY, ROOF, DURATION] =
  ["work.flops", "gflops", "intensity", "roof", "duration"].map(placeOfMetric);
/** The axes hold the rows that take this much of the time, so that a few tiny calls cannot stretch them. */
const TIME_WITHIN_AXES = 0.99;

const timeOf = row => Math.max(0, figureOf(row, DURATION));
const isOnRoofline = row => !row.isRest && figureOf(row, GFLOPS) > 0 && figureOf(row, INTENSITY) > 0;
const hasNoRoof = row => row.limit?.kind === "unmeasured";

/** Why the report can have no roofline, whichever rows are shown. Empty if it can. */
function whyNeverARoofline(peaks) {
  const missing = ["gflops", "intensity"].filter(name => !countedMetrics.includes(placeOfMetric(name)));
  if (missing.length) {
    const reason = whole.metrics[FLOPS]?.reason ?? whole.metrics[GFLOPS]?.reason;
    const lack = `There is no roofline: no row has a value of \`${missing.join("` or `")}\``;
    return `${lack}${reason ? `, since ${reason}` : ""}.`;
  }
  return peaks?.gflops > 0 ? "" : "There is no roofline: the report does not hold the machine's peaks.";
}

function whyNoPoints() {
  return shownRows.length ? "There is no roofline: none of these rows does arithmetic that was counted." : whyNoRows();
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

/** A sloped line for each level and a flat one for arithmetic. Each is `{ text, from, to }`, with ends `[x, y]`. */
function roofLines(peaks, levels, area, across, up) {
  const height = area.y(peaks.gflops);
  const slopes = levels.map(({ name, read }) => {
    const start = Math.max(across.low, up.low / read);
    const [from, to] = [[area.x(start), area.y(start * read)], [area.x(peaks.gflops / read), height]];
    return { text: `${name} ${quantity(read, "GB/s")}`, from, to };
  });
  const from = slopes[0]?.to ?? [area.left, height];
  return { slopes, flat: { text: `float32 ${quantity(peaks.gflops, "GFLOP/s")}`, from, to: [area.right, height] } };
}

function strokeRoofs({ slopes, flat }) {
  const pen = Object.assign(roofline.pen, { strokeStyle: roofline.inks.quiet, lineWidth: 1.25 });
  pen.beginPath();
  for (const { from, to } of [...slopes, flat]) {
    pen.moveTo(...from);
    pen.lineTo(...to);
  }
  pen.stroke();
}

/** Writes a line's text along it, ending `back` pixels before its upper end. `lift` is how far above it that lies. */
function labelRoof({ text, from, to }, back, lift) {
  const { pen } = roofline;
  pen.save();
  pen.translate(...to);
  pen.rotate(Math.atan2(to[1] - from[1], to[0] - from[0]));
  Object.assign(pen, { strokeStyle: themeColour("card"), lineWidth: 3, lineJoin: "round", textAlign: "right" });
  pen.strokeText(text, -back, -lift);
  roofline.write(text, -back, -lift, "right", roofline.inks.text);
  pen.restore();
}

/** Whether so many lines of text fit between two slopes. They do where there is no other. */
function hasRoomBetween(slope, other, lines) {
  const sine = Math.sin(Math.atan2(slope.from[1] - slope.to[1], slope.to[0] - slope.from[0]));
  return !other || Math.abs(slope.to[0] - other.to[0]) * sine >= 15 * lines;
}

/** A slope's text goes above it, or else under it. With no room on either side, it goes further down the slope. */
function labelRoofs({ slopes, flat }) {
  const NEAR_THE_TOP = 24;
  let back = NEAR_THE_TOP;
  let wasUnder = false;
  for (const [at, slope] of slopes.entries()) {
    const before = slopes[at - 1];
    const fitsAbove = hasRoomBetween(slope, before, wasUnder ? 2 : 1);
    const isUnder = !fitsAbove && hasRoomBetween(slope, slopes[at + 1], 1);
    back = !fitsAbove && !isUnder ? back + roofline.pen.measureText(before.text).width + 20 : NEAR_THE_TOP;
    labelRoof(slope, back, isUnder ? -12 : 4);
    wasUnder = isUnder;
  }
  // Points gather under the flat roof's right end, so its text stands at the left one.
  const room = flat.to[0] - flat.from[0] - roofline.pen.measureText(flat.text).width;
  labelRoof(flat, Math.max(0, room), 6);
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
  const whyNever = whyNeverARoofline(peaks);
  const why = whyNever || (plotted.length ? "" : whyNoPoints());
  // A card with one sentence would stand empty beside the plot, so each then takes a line.
  for (const id of ["roofline", "plot"]) byId(id).parentElement.classList.toggle("wide", whyNever !== "");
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
    remarks.push("A hollow point, such as an integer kernel, has a rate but no roof: those are for float32 on CPUs.");
  }
  byId("roofline-remark").textContent = remarks.join(" ");
}
