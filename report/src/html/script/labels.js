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

/** The places of a name's parts, least telling first: those that most names have, and last of all the node's type. */
function leastTellingFirst(own, all) {
  const type = own.findLastIndex((part, at) => part.endsWith("/") && at + 1 < own.length) + 1;
  const namesWith = own.map((part, at) => (at === type ? 0 : all.filter(other => other.includes(part)).length));
  return [...own.keys()].sort((a, b) => namesWith[b] - namesWith[a]);
}

/** How many of the names hold these parts in this order. A label of them could stand for any of those. */
function namesMatching(kept, all) {
  const holds = other => {
    let found = 0;
    for (const part of other) {
      if (part === kept[found]) found++;
    }
    return found === kept.length;
  };
  return all.filter(holds).length;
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

/** Loses parts until a name fits, but none that it needs to be told from the others. */
function shortened(own, all, fits) {
  const lost = new Set();
  for (const place of leastTellingFirst(own, all)) {
    if (fits(withoutParts(own, lost))) break;
    const kept = own.filter((_, at) => at !== place && !lost.has(at));
    if (kept.length && namesMatching(kept, all) === namesMatching(own, all)) lost.add(place);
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
