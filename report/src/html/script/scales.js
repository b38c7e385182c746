// Axes. A scale has `place(value)`, from 0 at its low end to 1 at its high end, and `ticks(most)`, its round values.

/** The least and the greatest of some numbers. There may be too many to pass to `Math.min`. */
function extentOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

/** The multiples of a round step from `low` to `high`: no more than `most`, give or take one. */
function evenTicks(low, high, most, unit) {
  const least = (high - low) / Math.max(most, 2);
  const power = 10 ** Math.floor(Math.log10(least));
  const decimal = [1, 2, 5, 10].map(factor => factor * power).find(step => step >= least);
  const step = unit === "bytes" ? 2 ** Math.ceil(Math.log2(least)) : decimal;
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: Math.max(most, 2) + 1 }, (_, at) => (first + at) * step);
  return ticks.filter(tick => tick <= high);
}

/** Round values that are evenly apart on a log scale: every so many powers, or 1, 2 and 5 times each power. */
function logTicks(low, high, most, unit) {
  const base = unit === "bytes" ? 2 : 10;
  const [first, last] = [low, high].map(end => Math.log(end) / Math.log(base));
  const stride = Math.max(1, Math.ceil((last - first) / most));
  const factors = base === 10 && 3 * (last - first) <= most ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = stride * Math.floor(first / stride); power <= last && power < 1024; power += stride) {
    ticks.push(...factors.map(factor => factor * base ** power));
  }
  const inside = ticks.filter(tick => tick >= low && tick <= high);
  return inside.length >= 3 || high > 5 * low ? inside : evenTicks(low, high, most, unit);
}

function linearScale(values, unit) {
  let [low, high] = extentOf(values);
  low = Math.min(low, 0);
  if (high <= low) high = low + 1;
  return { unit, place: value => (value - low) / (high - low), ticks: most => evenTicks(low, high, most, unit) };
}

/** A log scale has no zero, so values of 0 or less get a place of their own before its low end. */
function logScale(values, unit) {
  const positive = values.filter(value => value > 0);
  if (!positive.length) return linearScale(values, unit);
  let [low, high] = extentOf(positive);
  const margin = high > low ? (high / low) ** 0.04 : 2;
  [low, high] = [low / margin, high * margin];
  const hasZero = positive.length < values.length;
  const gap = hasZero ? 0.15 : 0;
  return {
    unit,
    low,
    high,
    place: value => (value > 0 ? gap + (1 - gap) * Math.log(value / low) / Math.log(high / low) : 0),
    ticks: most => [...(hasZero ? [0] : []), ...logTicks(low, high, Math.max(2, hasZero ? most - 1 : most), unit)],
  };
}

/** A tick is round, so the zeros that end its decimals are left out. */
const tickText = (value, unit) => quantity(value, unit).replace(/\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)/, "$1");
