// The sentences about a run as a whole: how long it takes, how it was measured, and the notes.

function totalInWords(metric) {
  const run = choice.section.label ? `run of ${choice.section.label}` : "run";
  const averaged = choice.section === whole && phases.length ? ", averaged over all phases" : "";
  if (metric.total === null) return `${metric.name} has no value for a whole ${run}.`;
  let total = quantity(metric.total, metric.unit);
  if (metric.coverage) total += ` (known for ${percent(metric.coverage)} of the time)`;
  else if (metric.status !== "exact") total += ` (${metric.status})`;
  if (metric.name === "duration") return `One ${run}${averaged && `${averaged},`} takes ${total}.`;
  return `${metric.name} in one ${run}${averaged}: ${metric.isAdditive && metric.total === 0 ? "none" : total}.`;
}

function answer() {
  const { rows, metrics } = choice.section;
  if (!rows.length) return whyNoRows();
  const metric = metrics[choice.metric];
  if (!metric) return "No metric was counted.";
  const [greatest] = metric.isAdditive && metric.total ? rankedOps(rows, choice.metric) : [];
  if (!greatest) return totalInWords(metric);
  const start = rows.some(row => row.isRest) ? "Among the rows that the filter keeps, " : "";
  return `${totalInWords(metric)} ${start}${greatest.op} has ${shareOf(greatest.value.figure, metric)} of it.`;
}

function runsInWords({ countedRuns, leftOut, metrics }) {
  if (countedRuns === null) return "";
  const counts = [`${count(countedRuns)} counted`, leftOut].filter(Boolean).join(", ");
  const { median = null, p99, unit } = metrics[lead] ?? {};
  return `Runs: ${counts}${median === null ? "" : `; median ${quantity(median, unit)}, p99 ${quantity(p99, unit)}`}.`;
}

function filtersInWords() {
  const rest = choice.section.rows.find(row => row.isRest);
  if (!report.filters && !rest) return [];
  const filters = report.filters ? element("code", {}, report.filters) : "a filter";
  const others = rest ? `The rows that it leaves out are summed in “${rest.name}”.` : "It leaves out no row.";
  return ["Made with ", filters, `. ${others}`];
}

function drawSummary() {
  const { section } = choice;
  const { overhead = null, unit } = section.metrics[choice.metric] ?? {};
  byId("answer").textContent = answer();
  byId("filters").replaceChildren(...filtersInWords());
  byId("runs").textContent = [runsInWords(section), ...section.tokens.map(line => `${line}.`)].join(" ");
  byId("unprofiled").textContent = section.unprofiled ? `Unprofiled: ${section.unprofiled}.` : "";
  byId("overhead").textContent = overhead === null ? "" : `Overhead: an empty call reads ${quantity(overhead, unit)}.`;
}

function setUpSummary() {
  const model = new Map(report.configuration).get("model");
  if (model) document.title = byId("title").textContent = `opmeter: ${model}`;
  byId("configuration").textContent = report.configuration.map(pair => pair.join(": ")).join(" · ");
  for (const note of report.notes) byId("notes").append(element("li", {}, ...withCode(note)));
}
