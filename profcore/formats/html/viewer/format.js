// Numbers as text.

const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const COUNT_UNITS = [
  [1e12, "T"],
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
  [1, ""],
];
const BYTE_UNITS = [
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
  [1, "B"],
];
const NUMBERS = new Intl.NumberFormat("en-US");

function scaled(value, units) {
  // From 999.5 on, three digits would round up to 1000.
  const [size, suffix] = units.find(([size]) => value >= size * 0.9995) ?? units.at(-1);
  const amount = value / size;
  const digits = size === 1 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;
  return `${digits ? amount.toFixed(digits) : formatCount(Math.round(amount))} ${suffix}`.trim();
}

const formatCount = (count) => NUMBERS.format(count);
const formatTime = (ns) => (ns ? scaled(ns, TIME_UNITS) : "0 s");
const FORMATS = {
  seconds: formatTime,
  bytes: (bytes) => scaled(bytes, BYTE_UNITS),
  count: (count) => scaled(count, COUNT_UNITS),
};
const plural = (count, one, many = `${one}s`) =>
  `${formatCount(count)} ${count === 1 ? one : many}`;
const signed = (change, format) =>
  (change > 0 ? "+" : change < 0 ? "−" : "") + format(Math.abs(change));

function formatShare(part, whole) {
  const percent = whole ? (part / whole) * 100 : 0;
  if (percent > 0 && percent < 0.05) return "<0.1%";
  // The text report rounds a tie to the even digit, and toFixed() rounds it up.
  return `${(percent % 1 === 0.25 ? percent - 0.05 : percent).toFixed(1)}%`;
}

/** A moment on the timeline, with enough digits to tell apart moments that are `step` apart. */
function formatMoment(ns, step) {
  const [size, suffix] =
    TIME_UNITS.find(([size]) => Math.max(ns, step) >= size) ?? TIME_UNITS.at(-1);
  return `${(ns / size).toFixed(clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, 9))} ${suffix}`;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
