// Numbers for people to read. They follow `text.rs`, so that the page and the terminal agree.

function threeDigits(value) {
  const size = Math.abs(value);
  if (size >= 99.95 || size === 0) return value.toFixed(0);
  if (size >= 9.995) return value.toFixed(1);
  if (size >= 0.1) return value.toFixed(2);
  return size >= 0.001 ? value.toFixed(4) : value.toExponential(1);
}

function scaled(value, base, units) {
  let at = 0;
  while (Math.abs(value) >= 999.5 && at + 1 < units.length) {
    value /= base;
    at++;
  }
  return (at === 0 && Number.isInteger(value) ? String(value) : threeDigits(value)) + units[at];
}

/** Exact below ten million, with thousands apart. */
function count(value) {
  const size = Math.abs(value);
  if (size >= 1e7) return scaled(value, 1000, ["", "k", "M", "G", "T"]);
  if (size < 1000 && !Number.isInteger(value)) return threeDigits(value);
  return value.toFixed(0).replace(/\B(?=(\d{3})+$)/g, ",");
}

function quantity(value, unit) {
  if (value === null) return "n/a";
  switch (unit) {
    case "ns": return scaled(value, 1000, [" ns", " µs", " ms", " s"]);
    case "bytes": return scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
    case "count": case "": return count(value);
    case "ratio": return threeDigits(value);
    case "%": return `${threeDigits(value)}%`;
    default: return `${count(value)} ${unit}`;
  }
}

/** A value's figure, with `*` if it is too short to resolve and `~` if it is an estimate. */
function marked({ figure, status, isTooShort }, unit) {
  if (figure === null) return "n/a";
  return (isTooShort ? "*" : "") + (status === "estimated" ? "~" : "") + quantity(figure, unit);
}

const percent = part => `${(100 * part).toFixed(1)}%`;

/** A figure's share of one run. Empty for a metric that has no such thing. */
function shareOf(figure, metric) {
  return figure !== null && metric.isAdditive && metric.total ? percent(figure / metric.total) : "";
}

/** As in `2.50 ms (7.1%)`. */
function withShare(value, metric) {
  const share = shareOf(value.figure, metric);
  return marked(value, metric.unit) + (share && ` (${share})`);
}

/** As in `1 row` and `1,200 rows`. */
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
