// The findings, from the most time to win to the least. Choosing one narrows the page to its rows.

const MOST_NAMED_ROWS = 3;
/** The button of each listed finding that can be chosen. */
const findingButtons = new Map();
/** The section whose findings are listed. */
let sectionOfFindings = null;

const sectionOf = finding => phases.find(phase => phase.label === finding.phase) ?? whole;

function chooseFinding(finding) {
  if (finding === choice.finding) return choose({ finding: null });
  choose({ ...NOT_NARROWED, finding, section: finding.phase ? sectionOf(finding) : choice.section });
  // The list is new if the phase changed.
  findingButtons.get(finding).focus({ preventScroll: true });
}

/** Grouping and filtering take away the rows that a finding names. */
function hasRowsOnPage(finding) {
  const section = sectionOf(finding);
  section.names ??= new Set(section.rows.map(row => row.name));
  return finding.rows.some(name => section.names.has(name));
}

function rowsOfFinding(finding) {
  const line = element("p", { className: "finding-rows quiet" });
  for (const name of finding.rows.slice(0, MOST_NAMED_ROWS)) line.append(element("code", {}, name), " ");
  const more = finding.rows.length - MOST_NAMED_ROWS;
  if (more > 0) line.append(element("span", { className: "number" }, `and ${count(more)} more`));
  return line;
}

function findingElement(finding) {
  const bar = element("div", { className: "bar", style: `width:${clamp(100 * finding.share, 0, 100)}%` });
  const head = element("div", { className: "finding-head" },
    element("b", { className: "kind" }, finding.kind),
    element("b", { className: "share number" }, percent(finding.share)),
    element("div", { className: "track" }, bar));
  if (finding.phase && choice.section === whole && phases.length) {
    head.append(element("span", { className: "finding-phase quiet" }, `of ${finding.phase}`));
  }
  const text = element("p", { className: "finding-text" }, ...withCode(finding.text));
  const item = element("li", {}, head, element("div", {}, text, rowsOfFinding(finding)));
  if (hasRowsOnPage(finding)) {
    const title = finding.rows.length === 1 ? "Show its row" : "Show its rows";
    findingButtons.set(finding, item.appendChild(element("button", {}, title)));
    item.className = "can-be-chosen";
    item.onclick = event => {
      // A drag that selects some of the text ends in a click too.
      if (event.target.tagName === "BUTTON" || getSelection().isCollapsed) chooseFinding(finding);
    };
  }
  return item;
}

function findingsRemark(listed) {
  if (!countedMetrics.includes(placeOfMetric("duration"))) return "Findings need the durations of calls.";
  if (!listed.length) return "Nothing stands out.";
  return report.hasChangedRows ? "These are about the rows as they were measured, before any grouping or filter." : "";
}

function listFindings() {
  const { section } = choice;
  const isAboutSection = finding => section === whole || !finding.phase || finding.phase === section.label;
  const listed = report.findings.filter(isAboutSection);
  findingButtons.clear();
  byId("finding-list").replaceChildren(...listed.map(findingElement));
  const time = phases.length && !report.isSweep ? "all phases' time" : "the time";
  const key = `with the share of ${time} that each could win at most`;
  const about = [section.label && `of ${section.label}`, listed.length && key];
  byId("findings-about").textContent = about.filter(Boolean).join(", ");
  byId("findings-remark").textContent = findingsRemark(listed);
  sectionOfFindings = section;
}

function drawFindings() {
  if (sectionOfFindings !== choice.section) listFindings();
  for (const [finding, button] of findingButtons) button.ariaPressed = finding === choice.finding;
}
