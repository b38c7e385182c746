// The bar at the top: the phase, the metric and the search, and what the page is narrowed to.

const ALL_PHASES = "All together";
/** The sections that can be chosen, as the menu and the table of phases list them. */
const listedSections = phases.length ? [...listedPhases, whole] : [];

/** With more rows than this, drawing at each key would hold up typing, so a search waits for a pause. */
const MOST_ROWS_AT_EACH_KEY = 5000;
const PAUSE_IN_TYPING_MS = 200;
let pendingSearch = null;

/** How many rows are shown, with their sum and its share of a run. */
function shownInWords() {
  if (!shownRows.length) return whyNoRows();
  const all = counted(choice.section.rows.length, "row");
  const rows = isNarrowed() ? `${count(shownRows.length)} of ${all}` : all;
  const metric = choice.section.metrics[additiveMetric()];
  const sum = sumOf(shownRows, additiveMetric());
  if (sum.figure === null) return rows;
  const share = shareOf(sum.figure, metric);
  return `${rows}: ${marked(sum, metric.unit)}${share && `, ${share}`} of ${metric.name}`;
}

function drawControls() {
  byId("phase").value = listedSections.indexOf(choice.section);
  byId("metric").value = choice.metric;
  // Setting the same text again would move the caret.
  if (byId("search").value !== choice.search) byId("search").value = choice.search;

  const causes = [];
  if (choice.finding) causes.push(`the finding ${choice.finding.kind}`);
  if (choice.layer.length) causes.push(`the layer ${choice.layer.join("/")}`);
  if (choice.search.trim()) causes.push(`“${choice.search.trim()}”`);
  byId("narrowed").hidden = !isNarrowed();
  byId("narrowed-text").replaceChildren(`Narrowed to ${causes.join(" and ")}. `, element("b", {}, shownInWords()));
}

function search() {
  clearTimeout(pendingSearch);
  const run = () => choose({ search: byId("search").value });
  if (choice.section.rows.length > MOST_ROWS_AT_EACH_KEY) pendingSearch = setTimeout(run, PAUSE_IN_TYPING_MS);
  else run();
}

function setUpControls() {
  fillMenu("phase", listedSections.map((section, at) => [section.label ?? ALL_PHASES, at]));
  fillMenu("metric", countedMetrics.map(at => [whole.metrics[at].name, at]));
  byId("phase-control").hidden = !phases.length;
  byId("phase").onchange = ({ target }) => chooseSection(listedSections[target.value]);
  byId("metric").onchange = ({ target }) => choose({ metric: Number(target.value) });
  byId("search").oninput = search;
  byId("show-all").onclick = () => {
    choose(NOT_NARROWED);
    byId("search").focus({ preventScroll: true });
  };
}
