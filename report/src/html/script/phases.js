// The table of models and phases. Each line has a radio button, so the arrow keys move between them.

/** The radio button of each section. */
const phaseButtons = new Map();

/** The columns of numbers, each a title and a function from a section to its cell. */
function phaseColumns() {
  const ofRuns = statistic => ({ metrics }) => {
    const metric = metrics[lead];
    return metric ? figureElement({ figure: metric[statistic], status: metric.status }, metric, "td") : numberCell("");
  };
  const columns = [
    ["Runs", ({ countedRuns }) => numberCell(countedRuns === null ? "" : count(countedRuns))],
    // A section with no runs has a sum, which is no mean.
    ["Mean", section => (section.countedRuns === 0 ? numberCell("n/a") : ofRuns("total")(section))],
    ["Median", ofRuns("median")],
    ["p99", ofRuns("p99")],
  ];
  let allWeight = 0;
  for (const phase of phases) allWeight += phase.weight;
  // A setting's share of a sweep means nothing.
  if (allWeight && !report.isSweep) {
    columns.push(["Percent", ({ weight = null }) => numberCell(weight === null ? "" : percent(weight / allWeight))]);
  }
  if (phases.some(phase => phase.unprofiledRun !== null)) {
    columns.push(["Unprofiled", ({ unprofiledRun }) => numberCell(unprofiledRun ? quantity(unprofiledRun, "ns") : "")]);
  }
  return columns;
}

function setUpPhases() {
  const columns = phaseColumns();
  byId("phases").hidden = !phases.length;
  byId("phase-head").append(
    element("th", {}, "Model"),
    element("th", {}, "Phase"),
    ...columns.map(([title]) => element("th", { className: "number" }, title)),
    element("th", {}, "Left out"));
  for (const section of listedSections) {
    const { model = ALL_PHASES, phase = "", label = ALL_PHASES } = section;
    const button = element("input", { type: "radio", name: "section", autocomplete: "off", ariaLabel: label });
    phaseButtons.set(section, button);
    byId("phase-rows").append(element("tr", { onclick: () => chooseSection(section) },
      element("td", { title: model }, button, " ", model),
      textCell(phase),
      ...columns.map(([, cellOf]) => cellOf(section)),
      element("td", {}, section.leftOut)));
  }
}

function drawPhases() {
  if (phases.length) phaseButtons.get(choice.section).checked = true;
}
