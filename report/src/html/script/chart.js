// A chart on a canvas, since thousands of elements would be slow. Its marks can be read by pointer and by keyboard.

/** How far from a mark the pointer may be, in pixels. */
const REACH = 24;
const STEP_OF_KEY = new Map([
  ["ArrowRight", 1], ["ArrowDown", 1], ["ArrowLeft", -1], ["ArrowUp", -1],
  ["PageDown", 20], ["PageUp", -20], ["End", Infinity], ["Home", -Infinity],
]);

class Chart {
  /** What is drawn and can be read, in the order in which the arrow keys reach it. */
  marks = [];
  /** The mark that is being read, or null. */
  picked = null;
  /** Called with the mark that a key has reached, before it is read. */
  onStep = () => {};

  /** `hint` stands in the readout while no mark is picked. */
  constructor(id, title, hint) {
    this.holder = byId(id);
    this.hint = hint;
    this.canvas = element("canvas", { tabIndex: 0, role: "application", ariaLabel: `${title}. ${hint}` });
    this.pen = this.canvas.getContext("2d");
    this.ring = element("div", { className: "ring", hidden: true });
    this.frame = element("div", { className: "frame" }, this.canvas, this.ring);
    this.legend = element("p", { className: "legend" });
    this.readout = element("p", { className: "readout", role: "status" });
    this.canvas.onpointermove = this.canvas.onpointerdown = event => {
      const nearest = this.nearest(event.offsetX, event.offsetY);
      if (nearest && nearest !== this.picked) this.pick(nearest);
    };
    this.canvas.onkeydown = event => this.step(event);
  }

  /** Shows a message in place of the chart. */
  say(text) {
    this.holder.replaceChildren(message(text));
  }

  /** Clears the canvas. It stays the same element, so it keeps the keyboard's focus. */
  begin(height) {
    if (!this.frame.isConnected) this.holder.replaceChildren(this.frame, this.legend, this.readout);
    this.canvas.style.height = `${height}px`;
    [this.width, this.height] = [this.canvas.clientWidth, height];
    [this.canvas.width, this.canvas.height] = [this.width * devicePixelRatio, height * devicePixelRatio];
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "11px system-ui, sans-serif";
    this.inks = { quiet: themeColour("quiet"), text: themeColour("ink"), line: themeColour("line") };
  }

  write(text, x, y, align = "left", ink = this.inks.quiet) {
    Object.assign(this.pen, { textAlign: align, fillStyle: ink }).fillText(text, x, y);
  }

  /** Writes a tick's text around `x`, or as near to it as the canvas's edges allow. */
  writeCentred(text, x, y) {
    const half = this.pen.measureText(text).width / 2;
    this.write(text, clamp(x, half, this.width - half), y, "center");
  }

  fill(colour, { left, top, width, height }) {
    Object.assign(this.pen, { fillStyle: colour }).fillRect(left, top, width, height);
  }

  /** `boxOf` gives a mark's `{ left, top, width, height }`, and `describe` its name and then its details. */
  setMarks(marks, boxOf, describe) {
    Object.assign(this, { marks, boxOf, describe });
    this.pick(marks.includes(this.picked) ? this.picked : null);
  }

  /** The mark nearest to a point. Of several that hold it, the one whose middle is nearest. */
  nearest(x, y) {
    let best = { mark: null, toEdge: REACH, toMiddle: Infinity };
    for (const mark of this.marks) {
      const { left, top, width, height } = this.boxOf(mark);
      const toEdge = Math.hypot(x - clamp(x, left, left + width), y - clamp(y, top, top + height));
      if (toEdge > best.toEdge) continue;
      const toMiddle = Math.hypot(x - left - width / 2, y - top - height / 2);
      if (toEdge < best.toEdge || toMiddle < best.toMiddle) best = { mark, toEdge, toMiddle };
    }
    return best.mark;
  }

  pick(mark) {
    this.picked = mark;
    this.ring.hidden = mark === null;
    if (mark === null) return this.readout.replaceChildren(this.hint);
    const { left, top, width, height } = this.boxOf(mark);
    const [from, to] = [left, left + width].map(x => clamp(x, 0, this.width));
    this.ring.hidden = left > this.width || left + width < 0;
    this.ring.style = `left:${from}px;top:${top}px;width:${to - from}px;height:${height}px`;
    showReading(this.readout, this.describe(mark));
  }

  step(event) {
    const step = STEP_OF_KEY.get(event.key);
    if (step === undefined || event.altKey || !this.marks.length) return;
    event.preventDefault();
    const mark = this.marks[clamp(this.marks.indexOf(this.picked) + step, 0, this.marks.length - 1)];
    this.onStep(mark);
    this.pick(mark);
    this.ring.scrollIntoView({ block: "nearest" });
  }
}

/** Fills a readout with a name and those of its details that are not empty. */
function showReading(readout, [name, ...details]) {
  readout.replaceChildren(element("b", {}, name), ...details.filter(Boolean).map(detail => ` · ${detail}`));
}
