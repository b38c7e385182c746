// What the reader has chosen, and the rows that this leaves. Every part of the page is drawn from `choice`.

const NO_LAYER = "(no layer)";

const choice = {
  /** The whole report, or one of its phases. */
  section: report.opensOnWhole ? whole : (listedPhases[0] ?? whole),
  metric: [placeOfMetric(report.sort), lead].find(at => countedMetrics.includes(at)) ?? countedMetrics[0] ?? null,
  search: "",
  /** The finding whose rows are shown, or null. */
  finding: null,
  /** The path of the layer whose rows are shown. */
  layer: [],
  /** Whether repeated blocks are one layer. */
  isFolded: true,
};

/** The rows of the chosen section that the search, the finding and the layer leave, slowest first. */
let shownRows = [];

const NOT_NARROWED = { search: "", finding: null, layer: [] };
const isNarrowed = () => choice.search.trim() !== "" || choice.finding !== null || choice.layer.length > 0;

/** The chosen metric if it adds up over rows, and otherwise the lead. Sums and shares are of this one. */
const additiveMetric = () => (whole.metrics[choice.metric]?.isAdditive ? choice.metric : lead);

/** `layer.0` becomes `layer.*`, and `0` becomes `*`. */
const foldedName = name => name.replace(/(^|\.)\d+(?=\.|$)/g, "$1*");

/** A row's path in the tree of layers. */
function pathOf(row) {
  if (row.isRest) return [row.name];
  if (!row.layer) return [NO_LAYER];
  return choice.isFolded ? (row.foldedLayer ??= row.layer.map(foldedName)) : row.layer;
}

const isInLayer = (row, path) => path.every((name, depth) => pathOf(row)[depth] === name);

function searchedText(row) {
  return (row.searchedText ??= [row.name, row.op, row.shapes, row.layer?.join("/")].join(" ").toLowerCase());
}

/** A function that says whether the search, the finding and the layer leave a row. */
function rowFilter() {
  const words = choice.search.toLowerCase().split(/\s+/).filter(Boolean);
  const names = choice.finding && new Set(choice.finding.rows);
  return row =>
    (!names || names.has(row.name)) &&
    isInLayer(row, choice.layer) &&
    words.every(word => searchedText(row).includes(word));
}

/** The functions that draw the page's parts. */
const parts = [];

/** Changes some of the choice, and draws the page again. */
function choose(changes) {
  Object.assign(choice, changes);
  const { section } = choice;
  section.slowestFirst ??= sortedBy(section.rows, row => figureOf(row, lead));
  shownRows = section.slowestFirst.filter(rowFilter());
  keepingPlace(() => {
    for (const draw of parts) draw();
  });
}

/** A finding is about one phase, so it is dropped. The layer stays if the new section has it too. */
function chooseSection(section) {
  if (section === choice.section) return;
  const hasLayer = section.rows.some(row => isInLayer(row, choice.layer));
  choose({ section, finding: null, layer: hasLayer ? choice.layer : [] });
}

/** Why no row is shown. */
const whyNoRows = () => (choice.section.rows.length ? "No row matches." : "No calls were recorded.");

/** Why a ranking of the shown rows by a metric is empty. */
function whyNoRanking(metric) {
  const rows = shownRows.filter(row => !row.isRest);
  if (!rows.length) return shownRows.length ? "The filter left out every row." : whyNoRows();
  const { name } = whole.metrics[metric] ?? { name: "a metric that adds up" };
  if (rows.every(row => figureOf(row, metric) === null)) return `No row has a value of ${name}.`;
  return `There were none: ${name} is 0 in every row.`;
}
