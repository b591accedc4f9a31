// The side panel: the hottest functions, or one function with its lines and callers.

const LISTED_FUNCTIONS = 20;
const LISTED_CALLERS = 8;
const SELF_MEANING =
  "Self is the time in a function itself. A Python function's includes the native code that it calls.";

function heading(func) {
  const about = [KINDS[func.kind], func.tag ?? func.place, func.inlined]
    .filter(Boolean)
    .join(" · ");
  return [
    el("h2", {}, swatch(func.kind), func.name),
    about !== "" && el("p.muted", { title: func.path }, about),
  ];
}

/** `tally` is the total. What is no function has no `self`. */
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
      self && part("Self", self.total),
      states.map((state) =>
        part([state !== "running" && swatch(state), STATE_LABELS[state]], tally[state]),
      ),
    );
  }
  const sides = (what, tally) => {
    const { before, total, change } = tally;
    const trend = app.trend(tally);
    const relative = before
      ? signed(change, (size) => formatShare(size, before))
      : total
        ? "new"
        : "";
    return [
      line(`${what} before`, app.format(before), formatShare(before, app.selection.before)),
      part(`${what} after`, total),
      line(
        trend || !change ? `${what} change` : `${what} change, within noise`,
        signed(change, app.format),
        relative,
        trend ?? "",
      ),
    ];
  };
  return [
    el("div.figures", {}, sides("Total", tally)),
    self && el("div.figures", {}, sides("Self", self)),
  ];
}

/** A function with its weight, or in a comparison its change. Without `onclick`, it is plain text. */
function entry(app, func, tally, onclick = () => app.revealFunction(func)) {
  const figure = app.comparison
    ? el(`span.figure.${app.trend(tally) ?? "muted"}`, {}, signed(tally.change, app.format))
    : [
        el("span.figure", {}, app.format(tally.total)),
        el("span.percent.muted", {}, formatShare(tally.total, app.selection.total)),
      ];
  const content = [swatch(func.kind), taggedName(func), figure];
  const title = frameText(func);
  return onclick
    ? el("button.entry", { title, onclick }, content)
    : el("div.entry", { title }, content);
}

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
      ).map((row) => entry(app, row.func, row.self));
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
    ).map((row) => entry(app, row.func, row.self));
  return [
    section("Hottest Python functions", hottest(true), SELF_MEANING),
    section("Hottest native functions", hottest(false)),
  ];
}

/** Every function that calls `func`, and every thread that starts with it. */
function callerEntries(app, func) {
  const { hotspots, comparison } = app;
  const callers = hotspots.callers(func).flatMap((sum) => {
    return sum.caller ? sum : hotspots.starters(func, app.selectionByThread);
  });
  const entryOf = ({ caller, total }) => {
    if (caller.kind !== "group") return entry(app, caller, total);
    const choose = () => (app.change({ thread: caller.value }), app.focusPane());
    return entry(app, { ...caller, name: `Thread ${caller.name}` }, total, !comparison && choose);
  };
  const rest = callers.sort((a, b) => b.total.size - a.total.size).splice(LISTED_CALLERS);
  const summary = el("summary.muted", {}, `and ${plural(rest.length, "other caller")}`);
  const ontoggle = ({ target }) =>
    target.children.length === 1 && fill(target, summary, rest.map(entryOf));
  return [
    callers.length > 0 && el("h3", {}, comparison ? "Change by caller" : "Called from"),
    callers.map(entryOf),
    rest.length > 0 && el("details", { ontoggle }, summary),
  ];
}

function actions(app) {
  const action = (id, text, title, onclick) => el("button.link", { id, title, onclick }, text);
  return el(
    "div.actions",
    {},
    action("overview", "‹ Overview", null, () => (app.selectBranch(null), app.focusPane())),
    action("copy-name", "Copy name", "Ctrl+C", () => copyName(app)),
    action("copy-stack", "Copy stack", "c", () => copyStack(app)),
  );
}

function functionDetails(app, func) {
  const { total, self } = app.hotspots.rows[func.index];
  return [
    actions(app),
    heading(func),
    func.fullName !== func.name && el("p.full-name", { tabindex: 0 }, func.fullName),
    el("h3", { title: SELF_MEANING }, "From all callers"),
    figures(app, total, self),
    // Native code is compared by function alone.
    app.comparison
      ? func.kind === "python" && [
          hotLines(app, func, "Hot lines after"),
          hotLines(app, func, "Hot lines before", true),
        ]
      : hotLines(app, func, "Hot lines"),
    callerEntries(app, func),
  ];
}

function foldDetails(app, branch) {
  const frameEntry = (func) => entry(app, func, app.hotspots.rows[func.index].total);
  return [
    actions(app),
    heading(branch.func),
    el("p.muted", {}, "They lead to your own code. Plumbing unfolds them."),
    figures(app, branch),
    el("h3", {}, "Their totals, from all callers"),
    branch.func.frames.map(frameEntry),
  ];
}

function showDetails(app) {
  const { selectedFunction: func, pane } = app;
  if (func) fill(byId("details"), functionDetails(app, func));
  else if (pane.selected?.func.frames) fill(byId("details"), foldDetails(app, pane.selected));
  else fill(byId("details"), overview(app));
}
