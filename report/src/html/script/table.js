// The table of rows. A column is `{ id, title, isNumber, key(row), cell(row), sum(rows) }`, and sorts by its key.

const FIRST_ROWS = 100;
const MORE_ROWS = 500;

const table = {
  /** The id of the column that it is sorted by. */
  sortedBy: null,
  isAscending: false,
  /** The metric that was chosen when it was last drawn. Choosing another one sorts by that. */
  metric: choice.metric,
  length: FIRST_ROWS,
};

const columnOfMetric = at => `metric ${at}`;

function nameColumn() {
  const cell = row => element("td", {}, labelElement(row.name, row.isDisturbed));
  const sum = rows => element("td", {}, `Sum of ${counted(rows.length, "row")}`);
  return { id: "name", title: "Name", key: row => row.name, cell, sum };
}

function textColumn(title, field) {
  return { id: field, title, key: row => row[field], cell: row => textCell(row[field]) };
}

/** It sorts by the tensors' size. */
function tensorsColumn(title, field) {
  const cell = row => textCell(row[field]?.text ?? "");
  return { id: field, title, key: row => row[field]?.bytes ?? null, cell };
}

function metricColumn(at) {
  const metric = choice.section.metrics[at];
  return {
    id: columnOfMetric(at),
    title: metric.name,
    isNumber: true,
    key: row => figureOf(row, at),
    cell: row => figureElement(valueOf(row, at), metric, "td"),
    sum: metric.isAdditive ? rows => figureElement(sumOf(rows, at), metric, "td") : null,
  };
}

function percentColumn(at) {
  const cellOf = figure => numberCell(shareOf(figure, choice.section.metrics[at]));
  const key = row => figureOf(row, at);
  const sum = rows => cellOf(sumOf(rows, at).figure);
  return { id: "percent", title: "Percent", isNumber: true, key, cell: row => cellOf(key(row)), sum };
}

/** A statistic of single calls: `median` or `p99`. */
function statisticColumn(title, statistic, at) {
  const key = row => spreadOf(row, at)[statistic];
  const cell = row => figureElement({ figure: key(row), status: valueOf(row, at).status }, whole.metrics[at], "td");
  return { id: statistic, title, isNumber: true, key, cell };
}

function callsColumn() {
  const cell = row => numberCell(count(row.calls));
  const sum = rows => numberCell(count(rows.reduce((calls, row) => calls + row.calls, 0)));
  return { id: "calls", title: "Calls, all runs", isNumber: true, key: row => row.calls, cell, sum };
}

/** The metric that sums and shares are of comes first, with its share and its single calls. */
function tableColumns() {
  const first = additiveMetric();
  const columns = [nameColumn(), textColumn("Op", "op")];
  if (first !== null) columns.push(metricColumn(first), percentColumn(first));
  if (whole.rows.some(row => row.spreads[first])) {
    columns.push(statisticColumn("Median", "median", first), statisticColumn("p99", "p99", first));
  }
  // Rates say more than the amounts of work that they come from, so they stand before those.
  const isOfWork = at => whole.metrics[at].name.startsWith("work.");
  const others = [...whole.metrics.keys()].filter(at => at !== first);
  columns.push(...others.sort((a, b) => isOfWork(a) - isOfWork(b)).map(metricColumn));
  columns.push(callsColumn(), textColumn("Device", "device"), textColumn("Shapes", "shapes"));
  for (const [title, field] of [["Outputs", "outputs"], ["Weights", "weights"]]) {
    if (whole.rows.some(row => row[field])) columns.push(tensorsColumn(title, field));
  }
  return columns;
}

function headCell(column, place, isSorted) {
  const onclick = () => {
    table.isAscending = isSorted ? !table.isAscending : !column.isNumber;
    table.sortedBy = column.id;
    drawTable();
    // The head is new, so the keyboard's focus has to be given back.
    byId("head").children[place].firstChild.focus({ preventScroll: true });
  };
  const ariaSort = !isSorted ? null : table.isAscending ? "ascending" : "descending";
  const properties = { className: column.isNumber ? "number" : "", scope: "col", ariaSort, onclick };
  return element("th", properties, element("button", {}, column.title));
}

function fillTable() {
  if (table.metric !== choice.metric) {
    Object.assign(table, { metric: choice.metric, sortedBy: columnOfMetric(choice.metric), isAscending: false });
  }
  const columns = tableColumns();
  const sorting = [table.sortedBy, columnOfMetric(choice.metric), "name"]
    .map(id => columns.find(column => column.id === id))
    .find(Boolean);
  const rows = sortedBy(shownRows, sorting.key, table.isAscending);
  const lines = rows.slice(0, table.length).map(row => element("tr", {}, ...columns.map(column => column.cell(row))));
  byId("found").textContent = shownInWords();
  byId("head").replaceChildren(...columns.map((column, place) => headCell(column, place, column === sorting)));
  byId("rows").replaceChildren(...lines);
  byId("sum").replaceChildren(...(rows.length ? columns.map(column => column.sum?.(rows) ?? element("td")) : []));
  byId("more").hidden = rows.length <= table.length;
  byId("more").textContent = `Show more (${count(rows.length - lines.length)} left)`;
}

function drawTable() {
  fillTable();
  byId("table").parentElement.scrollTop = 0;
}

function setUpTable() {
  const metric = placeOfMetric(report.sort);
  table.sortedBy = metric === null ? report.sort?.toLowerCase() : columnOfMetric(metric);
  byId("more").onclick = () => {
    table.length += MORE_ROWS;
    fillTable();
  };
}
