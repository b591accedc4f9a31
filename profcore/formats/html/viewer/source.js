// A function's hot lines, in the side panel.

const MOST_HOT_LINES = 60;
const LINES_AROUND = 3;

/** The sampled lines of one file, with their `def` line and whatever is stored around them. */
function sourceTable(app, func, file, source, sampled, whole) {
  const hot = new Map(sampled.map((line) => [line.line, line]));
  const numbers = new Set(hot.keys());
  // A function's first line is that of the newer profile, and may have moved since the older.
  const isDefinedHere = file.path === func.path && source === file.source;
  const first = isDefinedHere ? (func.firstLine ?? 1) : 1;
  for (const line of hot.keys()) {
    for (
      let near = Math.max(Math.min(first, line), line - LINES_AROUND);
      near <= line + LINES_AROUND;
      near++
    ) {
      // What follows a blank line is often another function.
      if (near > line && !source[near]) break;
      if (near in source) numbers.add(near);
    }
  }
  const definition = Object.keys(source).find(
    (number) => number >= first && /^\s*(async\s+)?def\s/.test(source[number]),
  );
  if (isDefinedHere && definition < Math.min(...hot.keys())) numbers.add(Number(definition));
  const sorted = [...numbers].sort((a, b) => a - b);
  const texts = sorted.map((number) => source[number] ?? "");
  const margin = Math.min(...texts.filter((text) => text.trim()).map((text) => text.search(/\S/)));
  const rows = sorted.map((number, index) => {
    const { total = 0, self = 0 } = hot.get(number) ?? {};
    const row = el(
      total ? "tr.hot" : "tr.muted",
      { style: { "--share": `${(100 * total) / whole}%` } },
      [total, self].map((weight) => el("td", {}, weight ? app.format(weight) : "")),
      el("td.muted", {}, number),
      el("td", {}, texts[index].slice(margin)),
    );
    const skipped = index > 0 && number > sorted[index - 1] + 1 && texts[index];
    return [skipped ? el("tr.muted", {}, el("td", { colspan: 3 }, "⋮"), el("td")) : null, row];
  });
  const head = el(
    "tr",
    {},
    ["Total", "Self", "Line", file.name].map((title) => el("th", {}, title)),
  );
  return el("div.source", {}, el("table", {}, head, rows));
}

/** With `before`, those of a comparison's older profile, whose numbers and text are its own. */
function hotLines(app, func, title, before = false) {
  const lines = app.hotspots.lines(func, before);
  if (!lines.length) return null;
  const { total } = app.hotspots.rows[func.index];
  const sourceOf = (file) => (before ? file.sourceBefore : file.source);
  const byFile = groupBy(lines.slice(0, MOST_HOT_LINES), (line) => line.file);
  const uncaptured = [...byFile.keys()].some((file) => !Object.keys(sourceOf(file)).length);
  const others = lines.length - MOST_HOT_LINES;
  return [
    el("h3", {}, title),
    [...byFile].map(([file, sampled]) =>
      sourceTable(app, func, file, sourceOf(file), sampled, before ? total.before : total.total),
    ),
    others > 0 && el("p.muted", {}, `and ${plural(others, "other line")}`),
    uncaptured &&
      func.kind === "python" &&
      el("p.muted", {}, "This page holds no source for this file."),
  ];
}
