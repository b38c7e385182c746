// The greatest operator types each have a colour, which is the same in every chart and every phase.

const PALETTE = ["#3f7fd9", "#e58a2b", "#2fa37c", "#d2557a", "#8a6bd1", "#2aa6c0", "#b39a22", "#c4603f"];
const GREY = "#8b94a3";

const opColours = new Map(rankedOps(whole.rows, lead).slice(0, PALETTE.length).map(({ op }, at) => [op, PALETTE[at]]));

const colourOf = op => opColours.get(op) ?? GREY;

/** A colour of the style sheet, such as `quiet`, as it is in light or in dark. */
const themeColour = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** The colours that some rows have, each with its operator type. */
function legendOf(rows) {
  const ops = new Set(rows.map(opOf));
  const entries = [...opColours].filter(([op]) => ops.has(op));
  if (entries.length < ops.size) entries.push(["other", GREY]);
  return entries.map(([op, colour]) => element("span", {}, element("i", { style: `background:${colour}` }), op));
}
