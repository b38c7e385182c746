// The calls of one run in time, with a lane for each depth of each thread.

const timeline = new Chart("timeline", "Timeline",
  "Point at a call, or step with the arrow keys. Double-click or Enter zooms to it; " +
  "Ctrl and the wheel, + and − zoom; dragging pans; 0 shows the whole run.");
const AXIS_HEIGHT = 23;
/** Browsers refuse a canvas much taller than this, so more lanes than fit become thinner. */
const TALLEST_CANVAS = 8000;
/** In nanoseconds. */
const SHORTEST_VIEW = 10;

/** The kept runs of the chosen section, the one on show, and the span of it that is in view. */
const shownRun = { section: null, runs: [], run: null, calls: [], lanes: [], from: 0, to: 1 };
/** The width of the threads' names at the left, in pixels. */
let gutter = 0;

function showRun(run) {
  const { rows } = phases[run.phase] ?? whole;
  const lanes = new Map();
  const calls = run.calls.map(([row, start, duration, thread, depth]) => {
    const key = `${thread} ${depth}`;
    if (!lanes.has(key)) lanes.set(key, { thread, depth });
    return { row: rows[row], start, duration, lane: lanes.get(key) };
  });
  const sorted = [...lanes.values()].sort((a, b) => a.thread - b.thread || a.depth - b.depth);
  for (const [place, lane] of sorted.entries()) lane.place = place;
  Object.assign(shownRun, { run, calls, lanes: sorted, from: 0, to: Math.max(run.duration, SHORTEST_VIEW) });
  byId("run").value = shownRun.runs.indexOf(run) + 1;
}

/** The kept runs from the quickest to the slowest. One that may lack calls counts only if it is alone. */
function runsByDuration() {
  const complete = shownRun.runs.filter(run => !run.mayLackCalls);
  return (complete.length ? complete : shownRun.runs).toSorted((a, b) => a.duration - b.duration);
}

function medianRun() {
  const runs = runsByDuration();
  return runs[Math.floor((runs.length - 1) / 2)];
}

/** Shows a span that begins at `from`, or the nearest one that lies inside the run. */
function viewSpan(from, span) {
  const end = Math.max(shownRun.run.duration, SHORTEST_VIEW);
  span = clamp(span, SHORTEST_VIEW, end);
  shownRun.from = clamp(from, 0, end - span);
  shownRun.to = shownRun.from + span;
  drawTimeline();
}

const spanInView = () => shownRun.to - shownRun.from;
const timeOfPixel = () => spanInView() / (timeline.width - gutter);
const isInView = call => call.start <= shownRun.to && call.start + call.duration >= shownRun.from;

/** The middle of the call that is being read, if that is in view, and otherwise the middle of the view. */
function timeOfInterest() {
  const call = timeline.picked;
  if (!call || !isInView(call)) return shownRun.from + spanInView() / 2;
  return clamp(call.start + call.duration / 2, shownRun.from, shownRun.to);
}

/** Zooms in by a factor, or out by one under 1. The time `fixed` keeps its place. */
function zoomTimeline(factor, fixed = timeOfInterest()) {
  const span = Math.max(spanInView() / factor, SHORTEST_VIEW);
  viewSpan(fixed - (fixed - shownRun.from) * span / spanInView(), span);
}

function zoomToPickedCall() {
  const call = timeline.picked;
  if (call) viewSpan(call.start - call.duration, 3 * call.duration);
}

/** Ticks count from the run's start. Deep in a zoom they would all read alike, so they then count from the first. */
function drawTimeAxis(x) {
  const ticks = evenTicks(shownRun.from, shownRun.to, Math.floor((timeline.width - gutter) / 90), "ns");
  const isDeep = spanInView() < shownRun.to / 10;
  for (const [at, tick] of ticks.entries()) {
    let text = tickText(tick, "ns");
    if (isDeep) text = at ? `+${tickText(tick - ticks[0], "ns")}` : `${Number((tick / 1e6).toFixed(6))} ms`;
    timeline.writeCentred(text, x(tick), 14);
    timeline.fill(timeline.inks.line, { left: Math.round(x(tick)), top: 18, width: 1, height: timeline.height });
  }
}

function paintCalls(calls, boxOf, opacity) {
  // Of several calls in one pixel only the first is painted, which keeps a run of 100,000 calls quick.
  const paintedTo = shownRun.lanes.map(() => -Infinity);
  for (const call of calls.filter(isInView)) {
    const box = boxOf(call);
    const [left, right] = [Math.max(box.left, gutter), Math.min(box.left + box.width, timeline.width)];
    if (right - left <= 1 && right < paintedTo[call.lane.place] + 0.5) continue;
    paintedTo[call.lane.place] = right;
    const [op, width] = [opOf(call.row), right - left];
    timeline.fill(colourOf(op) + opacity, { ...box, left, width: width > 3 ? width - 1 : width });
    if (opacity || box.height < 12 || width < 24) continue;
    const text = [call.row.name, op].find(text => timeline.pen.measureText(text).width + 8 < width);
    if (text) timeline.write(text, left + 4, box.top + box.height / 2 + 4, "left", "#fff");
  }
}

function describeCall({ row, start, duration, lane }) {
  const nesting = lane.depth > 1 && `depth ${lane.depth}`;
  const when = `${quantity(duration, "ns")} from ${quantity(start, "ns")} on`;
  return [row.name, row.op, when, `thread ${lane.thread}`, nesting, row.shapes];
}

function runInWords() {
  const { run, runs, calls } = shownRun;
  const phase = choice.section === whole && phases.length ? ` (${phases[run.phase].label})` : "";
  const which = `run ${count(runs.indexOf(run) + 1)} of ${count(runs.length)} kept${phase}`;
  const cut = run.mayLackCalls ? "; the limit on kept calls may have cut it short" : "";
  const zoom = spanInView() < run.duration ? `; ${quantity(spanInView(), "ns")} in view` : "";
  return `${which}: ${quantity(run.duration, "ns")}, ${counted(calls.length, "call")}${cut}${zoom}`;
}

function followSection() {
  const { section } = choice;
  const runs = report.keptRuns.filter(run => section === whole || phases[run.phase] === section);
  Object.assign(shownRun, { section, runs, run: null });
  byId("timeline-controls").hidden = !runs.length;
  byId("run").max = runs.length;
  if (runs.length) showRun(medianRun());
}

function drawTimeline() {
  if (shownRun.section !== choice.section) followSection();
  byId("run-about").textContent = shownRun.run ? runInWords() : "";
  if (!shownRun.run) {
    return timeline.say("No single calls were kept. Profile with `--keep-calls` (`keep_calls` in Python) to get them.");
  }
  const { lanes, calls } = shownRun;
  const laneHeight = Math.min(lanes.length > 16 ? 14 : 28, TALLEST_CANVAS / lanes.length);
  timeline.begin(AXIS_HEIGHT + Math.ceil(laneHeight * lanes.length) + 3);
  const hasThreads = lanes[0].thread !== lanes.at(-1).thread;
  gutter = hasThreads ? timeline.pen.measureText(`thread ${lanes.at(-1).thread}`).width + 8 : 0;

  const x = time => gutter + (time - shownRun.from) / timeOfPixel();
  const topOf = lane => AXIS_HEIGHT + lane.place * laneHeight;
  const boxOf = ({ start, duration, lane }) =>
    ({ left: x(start), top: topOf(lane), width: Math.max(1, duration / timeOfPixel()), height: laneHeight * 0.9 });
  drawTimeAxis(x);
  for (const lane of hasThreads && laneHeight >= 12 ? lanes : []) {
    if (lane.thread === lanes[lane.place - 1]?.thread) continue;
    timeline.write(`thread ${lane.thread}`, 0, topOf(lane) + laneHeight / 2 + 3);
  }
  // The calls of rows that are not shown stay faintly, so that the others can be seen in their place.
  const isShown = rowFilter();
  const shownCalls = calls.filter(call => isShown(call.row));
  if (shownCalls.length < calls.length) paintCalls(calls, boxOf, "28");
  paintCalls(shownCalls, boxOf, "");
  timeline.setMarks(shownCalls, boxOf, describeCall);
  if (!shownCalls.length) timeline.readout.textContent = "No call of this run matches.";
}

function setUpTimelineControls() {
  const chooseRun = run => {
    if (!run) return;
    showRun(run);
    drawTimeline();
  };
  byId("run").oninput = ({ target }) => chooseRun(shownRun.runs[target.value - 1]);
  byId("run").onblur = () => (byId("run").value = shownRun.runs.indexOf(shownRun.run) + 1);
  byId("median-run").onclick = () => chooseRun(medianRun());
  byId("slowest-run").onclick = () => chooseRun(runsByDuration().at(-1));
  byId("zoom-in").onclick = () => zoomTimeline(2);
  byId("zoom-out").onclick = () => zoomTimeline(1 / 2);
  byId("whole-run").onclick = () => viewSpan(0, Infinity);
}

function setUpTimelineKeys() {
  const actions = new Map([
    ["+", () => zoomTimeline(2)],
    ["=", () => zoomTimeline(2)],
    ["-", () => zoomTimeline(1 / 2)],
    ["0", () => viewSpan(0, Infinity)],
    ["Enter", zoomToPickedCall],
  ]);
  timeline.canvas.addEventListener("keydown", event => {
    // With Ctrl, these keys zoom the browser.
    if (!event.ctrlKey && !event.metaKey) actions.get(event.key)?.();
  });
  timeline.onStep = call => {
    const startsInView = call.start >= shownRun.from && call.start < shownRun.to;
    if (!startsInView) viewSpan(call.start - spanInView() / 3, spanInView());
  };
}

function setUpTimelinePointer() {
  const { canvas } = timeline;
  const pan = pixels => viewSpan(shownRun.from + pixels * timeOfPixel(), spanInView());
  let lastX = 0;
  canvas.ondblclick = zoomToPickedCall;
  canvas.addEventListener("pointerdown", event => {
    canvas.setPointerCapture(event.pointerId);
    lastX = event.clientX;
  });
  canvas.addEventListener("pointermove", event => {
    if (canvas.hasPointerCapture(event.pointerId)) pan(lastX - event.clientX);
    lastX = event.clientX;
  });
  canvas.onwheel = event => {
    // The wheel alone scrolls the page. A pinch on a touchpad arrives as the wheel with Ctrl.
    const isZoom = event.ctrlKey || event.metaKey;
    if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    const underPointer = shownRun.from + (event.offsetX - gutter) * timeOfPixel();
    if (isZoom) zoomTimeline(2 ** clamp(-event.deltaY / 50, -1, 1), underPointer);
    else pan(event.deltaX);
  };
}

function setUpTimeline() {
  setUpTimelineControls();
  setUpTimelineKeys();
  setUpTimelinePointer();
}
