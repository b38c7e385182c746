// Making elements. Text from the report only ever becomes text nodes and properties, so it is never read as markup.

const byId = id => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** What stands in the place of a chart that has nothing to show. */
const message = text => element("p", { className: "message" }, ...withCode(text));

/** The pieces of a text, with those between backticks as code. */
function withCode(text) {
  return text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? element("code", {}, piece) : piece));
}

/** A value's figure with its marks. Its tooltip says how it was counted. */
function figureElement(value, metric, tag = "span") {
  const status = value.figure === null ? "missing" : value.status;
  const coverage = value.coverage ? `, ${Math.round(100 * value.coverage)}% counted` : "";
  const properties = { className: `number ${status}`, title: metric.reason ?? status + coverage };
  return element(tag, properties, marked(value, metric.unit));
}

const numberCell = text => element("td", { className: "number" }, text);
const textCell = text => element("td", { title: text }, text);

const DISTURBED = "It ranks high only through a few slow calls";

const disturbedMark = () => element("span", { className: "disturbed", title: DISTURBED }, "!");

/** Fills a menu from pairs of a title and a value. */
function fillMenu(id, options) {
  for (const [title, value] of options) byId(id).append(element("option", { value }, title));
}

/** The card that the reader is at: the one with the focus if that is in view, or else the one in the middle. */
function cardBeingRead() {
  const reaches = (card, y) => card.getBoundingClientRect().bottom > y;
  const focused = document.querySelector("section:focus-within");
  if (focused && reaches(focused, 0) && focused.getBoundingClientRect().top < innerHeight) return focused;
  return [...document.querySelectorAll("section")].find(card => reaches(card, innerHeight / 2));
}

/** Changes the page, and scrolls so that the card being read stays in its place as those above it grow or shrink. */
function keepingPlace(change) {
  const card = scrollY > 0 ? cardBeingRead() : null;
  const top = card?.getBoundingClientRect().top;
  change();
  if (card) scrollBy(0, card.getBoundingClientRect().top - top);
}
