// The side panel: the hottest functions, or one function with its lines and callers.

const LISTED_FUNCTIONS = 20;
const LISTED_CALLERS = 8;
const MOST_HOT_LINES = 60;
const LINES_AROUND = 3;
const SELF_MEANING = "For a Python function, self includes the native code that it calls.";

function heading(func, place = func.place) {
  const about = [KINDS[func.kind], place].filter(Boolean).join(" · ");
  return [
    el("h2", {}, swatch(func.kind), func.name),
    about && el("p.muted", { title: func.path }, about),
  ];
}

function figures(app, tally, self) {
  const line = (label, text, note, tone = "") => [
    el("span.muted", {}, label),
    el(`span.${tone}`, {}, text),
    el("span.muted", {}, note),
  ];
  const part = (label, weight) =>
    line(label, app.format(weight), formatShare(weight, app.selection.total));
  if (!app.comparison) {
    const states = app.states.filter((state) => tally[state]);
    return el(
      "div.figures",
      {},
      part("Total", tally.total),
      part("Self", self),
      states.map((state) =>
        part([state !== "running" && swatch(state), STATE_LABELS[state]], tally[state]),
      ),
    );
  }
  const trend = app.trend(tally);
  const relative = tally.before
    ? signed(tally.change, (change) => formatShare(change, tally.before))
    : "new";
  return el(
    "div.figures",
    {},
    line("Before", app.format(tally.before), formatShare(tally.before, app.selection.before)),
    part("After", tally.total),
    line(
      trend ? "Change" : "Change, within noise",
      signed(tally.change, app.format),
      relative,
      trend ?? "",
    ),
  );
}

function functionEntry(app, func, text, note, tone = "") {
  return el(
    "button.entry",
    { title: `${func.name}  ${func.place}`, onclick: () => app.revealFunction(func) },
    swatch(func.kind),
    el("span.clip", {}, func.name),
    el(`span.${tone}`, {}, text),
    note && el("span.muted", {}, note),
  );
}

const weightEntry = (app, func, weight) =>
  functionEntry(app, func, app.format(weight), formatShare(weight, app.selection.total));

function overview(app) {
  const ranked = (rows, value) =>
    rows
      .filter((row) => value(row) > 0)
      .sort((a, b) => value(b) - value(a))
      .slice(0, LISTED_FUNCTIONS / 2);
  const section = (title, entries, hint) =>
    entries.length > 0 && [el("h3", { title: hint }, title), entries];
  const rows = app.hotspots.sampled;
  if (app.comparison) {
    const changed = (trend, sign) =>
      ranked(
        rows.filter((row) => app.trend(row.self) === trend),
        (row) => sign * row.self.change,
      ).map((row) =>
        functionEntry(app, row.func, signed(row.self.change, app.format), null, trend),
      );
    const [grew, shrank] = [changed("grew", 1), changed("shrank", -1)];
    if (!grew.length && !shrank.length) {
      const what = rows.some((row) => app.trend(row.total)) ? "function by itself" : "function";
      return [el("p.muted", {}, `No ${what} changed by more than sampling noise.`)];
    }
    return [
      section("Grew by themselves", grew, SELF_MEANING),
      section("Shrank by themselves", shrank, SELF_MEANING),
    ];
  }
  const hottest = (python) =>
    ranked(
      rows.filter(({ func }) => func.kind !== "note" && (func.kind === "python") === python),
      (row) => row.self.total,
    ).map((row) => weightEntry(app, row.func, row.self.total));
  return [
    section("Hottest Python functions", hottest(true), SELF_MEANING),
    section("Hottest native functions", hottest(false)),
  ];
}

/** The sampled lines of one file, with their `def` line and whatever is stored around them. */
function sourceTable(app, func, file, sampled, whole) {
  const hot = new Map(sampled.map((line) => [line.line, line]));
  const numbers = new Set(hot.keys());
  const first = file.path === func.path ? (func.firstLine ?? 1) : 1;
  for (const line of hot.keys()) {
    for (let near = Math.max(first, line - LINES_AROUND); near <= line + LINES_AROUND; near++) {
      // What follows a blank line is often another function.
      if (near > line && !file.source[near]) break;
      if (near in file.source) numbers.add(near);
    }
  }
  const definition = Object.keys(file.source).find(
    (number) => number >= first && /^\s*(async\s+)?def\s/.test(file.source[number]),
  );
  if (file.path === func.path && definition < Math.min(...hot.keys()))
    numbers.add(Number(definition));
  const sorted = [...numbers].sort((a, b) => a - b);
  const texts = sorted.map((number) => file.source[number] ?? "");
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

function functionDetails(app, func) {
  const { total, self } = app.hotspots.rows[func.index];
  const lines = app.hotspots.lines(func).sort((a, b) => b.total - a.total);
  const byFile = new Map();
  for (const line of lines.slice(0, MOST_HOT_LINES))
    pushTo(byFile, app.profile.files[line.file], line);
  const callers = app.hotspots.callers(func);
  const more = (count, limit, noun) =>
    count > limit && el("p.muted", {}, `and ${plural(count - limit, `other ${noun}`)}`);
  const uncaptured =
    func.kind === "python" && [...byFile.keys()].some((file) => !Object.keys(file.source).length);
  return [
    el("button.link.back", { onclick: () => app.clearSelection() }, "‹ Overview"),
    heading(func),
    el("h3", { title: SELF_MEANING }, "From all callers"),
    figures(app, total, self.total),
    lines.length > 0 && el("h3", {}, "Hot lines"),
    [...byFile].map(([file, sampled]) => sourceTable(app, func, file, sampled, total.total)),
    more(lines.length, MOST_HOT_LINES, "line"),
    uncaptured && el("p.muted", {}, "The profile holds no source for this file."),
    callers.length > 0 && el("h3", {}, app.comparison ? "Called from, after" : "Called from"),
    callers.slice(0, LISTED_CALLERS).map(([caller, weight]) => weightEntry(app, caller, weight)),
    more(callers.length, LISTED_CALLERS, "caller"),
  ];
}

function showDetails(app) {
  const func = app.selectedFunction;
  fill(byId("details"), ...(func ? functionDetails(app, func) : overview(app)));
}
