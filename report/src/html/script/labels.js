// Fitting a list of names into a column, so that each keeps the parts that tell it from the others.

const ruler = document.createElement("canvas").getContext("2d");
/** A name is cut after each separator, but a number stays with its word, as in `layer.3/`. */
const BETWEEN_PARTS = /(?<=.[/: ])|(?<=.[._])(?!\d)/;
/** A name's parts past this many stay one part, which bounds the work on a very long name. */
const MOST_PARTS = 40;

function partsOfName(name) {
  const pieces = name.split(BETWEEN_PARTS);
  return pieces.length > MOST_PARTS ? [...pieces.slice(0, MOST_PARTS), pieces.slice(MOST_PARTS).join("")] : pieces;
}

/** The places of the parts that a name can lose, least telling first. It keeps each part where another leaves it. */
function sparePlaces(own, all) {
  const needed = new Set(all.map(other => own.findIndex((part, at) => part !== other[at])));
  const last = own.length - 1;
  const namesWith = at => all.filter(other => other.includes(own[at])).length;
  const spare = [...own.keys()].filter(at => !needed.has(at) && at !== last);
  spare.sort((a, b) => namesWith(b) - namesWith(a));
  // The last part says what a node is, so it goes last, and only if the label is not left empty.
  const keepsAnother = spare.length < last;
  return keepsAnother && !needed.has(last) ? [...spare, last] : spare;
}

/** A name in which each stretch of lost parts is an ellipsis, as in `…/layer.3/…/Add`. */
function withoutParts(own, lost) {
  let text = "";
  for (const [at, part] of own.entries()) {
    if (!lost.has(at)) text += part;
    else if (!lost.has(at + 1)) text += part.endsWith("/") ? "…/" : "…";
  }
  return text;
}

function shortened(own, all, fits) {
  const lost = new Set();
  for (const place of sparePlaces(own, all)) {
    if (fits(withoutParts(own, lost))) break;
    lost.add(place);
  }
  return withoutParts(own, lost);
}

/** Shortens the labels in a list that has been laid out. One that is still too wide wraps. */
function fitLabels(list) {
  const labels = [...list.querySelectorAll(".name bdi")];
  if (!labels.length) return;
  const { fontSize, fontFamily } = getComputedStyle(labels[0]);
  ruler.font = `${fontSize} ${fontFamily}`;
  const names = labels.map(label => partsOfName(label.textContent));
  const rooms = labels.map(label => label.clientWidth - 1);
  for (const [at, label] of labels.entries()) {
    label.textContent = shortened(names[at], names, text => ruler.measureText(text).width <= rooms[at]);
  }
}

function labelElement(name, isDisturbed = false) {
  const mark = isDisturbed ? [disturbedMark()] : [];
  return element("span", { className: "name", title: name }, ...mark, element("bdi", {}, name));
}

/** A row's label in a list of rows. Where another has its name, their devices or shapes tell them apart. */
function rowLabel(row, listed) {
  const namesakes = listed.filter(other => other.name === row.name);
  const differing = ["op", "device", "shapes"].filter(field => namesakes.some(other => other[field] !== row[field]));
  return labelElement([row.name, ...differing.map(field => row[field])].join(" "), row.isDisturbed);
}
