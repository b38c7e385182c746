// The bar at the top: the phase, the metric and the search, and what the page is narrowed to.

const ALL_PHASES = "All together";
/** The sections that can be chosen, as the menu and the table of phases list them. */
const listedSections = phases.length ? [...listedPhases, whole] : [];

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

function setUpControls() {
  fillMenu("phase", listedSections.map((section, at) => [section.label ?? ALL_PHASES, at]));
  fillMenu("metric", countedMetrics.map(at => [whole.metrics[at].name, at]));
  byId("phase-control").hidden = !phases.length;
  byId("phase").onchange = ({ target }) => chooseSection(listedSections[target.value]);
  byId("metric").onchange = ({ target }) => choose({ metric: Number(target.value) });
  byId("search").oninput = ({ target }) => choose({ search: target.value });
  byId("show-all").onclick = () => {
    choose(NOT_NARROWED);
    byId("search").focus({ preventScroll: true });
  };
}
