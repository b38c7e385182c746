// The tree of layers as an icicle: each layer lies above its parts, and its width is its share of the metric.
// Choosing a layer zooms into it, and narrows the page to its rows.

const LEVEL_HEIGHT = 26;
const MOST_LEVELS = 10;
/** In pixels. A layer that would be narrower gets no cell. */
const NARROWEST_CELL = 4;
const MOST_NARROW_LAYERS = 30;
const LAYER_HINT = "Choose a layer to zoom into it. The arrow keys move through the tree, and Backspace zooms out.";

function sizeOfRows(rows) {
  let size = 0;
  for (const row of rows) size += Math.max(0, figureOf(row, additiveMetric()));
  return size;
}

/**
 * The parts of a layer, greatest first: its inner layers, and its own rows by operator type.
 * Each is `{ name, path, rows, size, isOp, isRemainder }`.
 */
function partsOfLayer({ path, rows }) {
  const [layers, ops] = [new Map(), new Map()];
  for (const row of rows) {
    const inner = pathOf(row)[path.length];
    const isOp = inner === undefined;
    if (isOp && row.isRest) continue;
    const [known, name] = isOp ? [ops, opOf(row)] : [layers, inner];
    if (!known.has(name)) {
      const isRemainder = !isOp && (row.isRest === true || !row.layer);
      known.set(name, { name, path: isOp ? path : [...path, name], rows: [], isOp, isRemainder });
    }
    known.get(name).rows.push(row);
  }
  const inside = [...layers.values(), ...ops.values()];
  for (const part of inside) part.size = sizeOfRows(part.rows);
  const lateness = part => part.isRemainder + (part.rows[0].isRest === true);
  return inside.sort((a, b) => lateness(a) - lateness(b) || b.size - a.size);
}

/** A layer's name, and how many blocks have been folded into it. */
function layerTitle({ name, path, rows, isOp, isRemainder }) {
  if (isOp || isRemainder || !choice.isFolded || !name.includes("*")) return name;
  const blocks = new Set(rows.map(row => row.layer?.slice(0, path.length).join("/")));
  return blocks.size > 1 ? `${name} ×${count(blocks.size)}` : name;
}

function zoomToLayer(path) {
  choose({ layer: path });
  // The button that was pressed is gone, so the keyboard goes on from the first cell.
  (byId("layer-tree").querySelector("button") ?? byId("breadcrumb").lastChild).focus({ preventScroll: true });
}

function layerButton(part, properties) {
  const metric = choice.section.metrics[additiveMetric()];
  const sum = sumOf(part.rows, additiveMetric());
  const name = part.isOp ? [part.name, part.path.join("/")].join(" in ") : part.path.join("/");
  const reading = [name, withShare(sum, metric), counted(part.rows.length, "row")];
  const read = () => showReading(byId("layer-readout"), reading);
  const handlers = { onclick: () => zoomToLayer(part.path), onpointerenter: read, onfocus: read };
  return element("button", { ...properties, ...handlers, ariaLabel: reading.join(", ") },
    element("bdi", {}, layerTitle(part)), " ", element("small", {}, shareOf(sum.figure, metric)));
}

/** Adds cells for some parts from the pixel `left` on, and for theirs under them. `scale` is pixels for each unit. */
function layOutCells(cells, inside, { left, level, scale }) {
  for (const part of inside) {
    const width = part.size * scale;
    if (width >= NARROWEST_CELL) {
      const colour = part.isOp ? `--colour:${colourOf(part.name)}` : "";
      const button = layerButton(part, {
        className: `cell ${part.isOp ? "op" : part.isRemainder ? "remainder" : "layer"}${width < 28 ? " slim" : ""}`,
        style: `left:${left}px;top:${level * LEVEL_HEIGHT}px;width:${width - 1}px;${colour}`,
        tabIndex: cells.length ? -1 : 0,
      });
      cells.push({ button, left, right: left + width, level });
      const hasRoomBelow = !part.isOp && level + 1 < MOST_LEVELS;
      if (hasRoomBelow) layOutCells(cells, partsOfLayer(part), { left, level: level + 1, scale });
    }
    left += width;
  }
}

/** The cell that an arrow key leads to, if there is one. */
function cellToward(key, from, cells) {
  const onLevel = step => cells.filter(cell => cell.level === from.level + step);
  const overlaps = cell => cell.left < from.right - 1 && cell.right > from.left + 1;
  switch (key) {
    case "ArrowLeft": return onLevel(0).findLast(cell => cell.left < from.left);
    case "ArrowRight": return onLevel(0).find(cell => cell.left > from.left);
    case "ArrowUp": return onLevel(-1).find(overlaps);
    case "ArrowDown": return onLevel(1).find(overlaps);
  }
}

function moveInTree(event, cells) {
  if (event.key === "Backspace") return zoomToLayer(choice.layer.slice(0, -1));
  if (!event.key.startsWith("Arrow") || event.altKey) return;
  event.preventDefault();
  cellToward(event.key, cells.find(cell => cell.button === event.target), cells)?.button.focus();
}

function drawBreadcrumb() {
  const crumbs = ["All layers", ...choice.layer].map((name, depth) => {
    const ariaCurrent = depth === choice.layer.length ? "location" : null;
    return element("button", { ariaCurrent, onclick: () => zoomToLayer(choice.layer.slice(0, depth)) }, name);
  });
  byId("breadcrumb").replaceChildren(...crumbs.flatMap(crumb => [" › ", crumb]).slice(1));
}

/** Lists the layers that got no cell, so that they can be chosen too. */
function listNarrowLayers(narrow) {
  if (!narrow.length) return;
  const list = byId("narrow-layers");
  list.append("Too narrow to draw: ");
  for (const part of narrow.slice(0, MOST_NARROW_LAYERS)) list.append(layerButton(part, {}), " ");
  const more = narrow.length - MOST_NARROW_LAYERS;
  if (more > 0) list.append(`and ${count(more)} more, which a search finds.`);
}

function drawLayers() {
  const tree = byId("layer-tree");
  for (const id of ["layer-tree", "breadcrumb", "narrow-layers", "layer-readout", "layers-about"]) {
    byId(id).replaceChildren();
  }
  tree.style.height = "";
  const hasLayers = choice.section.rows.some(row => row.layer);
  byId("fold-control").hidden = !hasLayers;
  if (!hasLayers) {
    const why = "Layers come from modules, nodes' names or the exporter's records, and grouped rows may lose them.";
    return tree.append(message(`No row has a layer. ${why}`));
  }
  drawBreadcrumb();
  const size = sizeOfRows(shownRows);
  if (!size) return tree.append(message(whyNoRanking(additiveMetric())));

  const inside = partsOfLayer({ path: choice.layer, rows: shownRows });
  const scale = tree.clientWidth / size;
  const cells = [];
  layOutCells(cells, inside, { left: 0, level: 0, scale });
  tree.append(...cells.map(cell => cell.button));
  tree.style.height = `${LEVEL_HEIGHT * Math.max(0, ...cells.map(cell => cell.level + 1))}px`;
  tree.onkeydown = event => moveInTree(event, cells);
  listNarrowLayers(inside.filter(part => !part.isOp && part.size * scale < NARROWEST_CELL));
  byId("layers-about").textContent = `by ${whole.metrics[additiveMetric()].name}; operator types are in colour`;
  byId("layer-readout").textContent = LAYER_HINT;
}

function setUpLayers() {
  byId("fold").onchange = ({ target: { checked: isFolded } }) => {
    // Unfolding zooms out to the layer that holds all the blocks, since none of them was chosen.
    const firstFolded = choice.layer.findIndex(name => name.includes("*"));
    const unfolded = firstFolded < 0 ? choice.layer : choice.layer.slice(0, firstFolded);
    choose({ isFolded, layer: isFolded ? choice.layer.map(foldedName) : unfolded });
  };
}
