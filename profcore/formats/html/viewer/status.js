// The text around the views: header, summary, legend and footer.

function showHeaderAndFooter({ title, facts, quality, baseline }) {
  document.body.classList.toggle("comparison", Boolean(baseline));
  document.title = `${title} – profcore`;
  fill(byId("title"), title).title = title;
  fill(byId("facts"), facts.join(" · "));
  const notes = quality.warnings > 0 && el("b.warning", {}, plural(quality.warnings, "diagnostic"));
  fill(
    document.querySelector("#quality summary"),
    el("b", {}, "Quality"),
    " ",
    notes,
    " ",
    quality.summary,
  );
  fill(
    document.querySelector("#quality div"),
    quality.lines.map((line) => el("p", {}, line)),
  );
}

function showSummary(app) {
  const { profile, view, selection, format } = app;
  const { total, before, samples, idleThreads, idleWeight, idleSamples } = selection;
  byId("idle-option").hidden = !view.series.idle.size;
  byId("range-hint").hidden =
    app.comparison || !samples || view.range || byId("filters").children.length > 2;
  if (app.comparison) {
    const tally = new Tally();
    for (let entry = 0; entry < selection.size; entry++) tally.addEntry(selection, entry);
    const trend = app.trend(tally);
    const relative = before
      ? ` (${signed(tally.change, (change) => formatShare(change, before))})`
      : "";
    const change = el(
      `span.${trend ?? "muted"}`,
      {},
      signed(tally.change, format),
      relative,
      !trend && ", within noise",
    );
    fill(
      byId("summary"),
      "Before ",
      el("b", {}, format(before)),
      " · after ",
      el("b", {}, format(total)),
      " · ",
      change,
    );
    return;
  }
  fill(
    byId("summary"),
    el("b", {}, format(total)),
    view.series.timed ? "" : ` ${view.series.name}`,
    ` in ${plural(samples, "sample")}`,
    runningAlone(profile, view) && " · running time alone; select a wall window to see waiting",
    idleThreads.size > 0 &&
      ` · leaves out ${format(idleWeight)} in ${plural(countThreads(idleThreads), "idle thread")}` +
        ` (${plural(idleSamples, "sample")})`,
  );
}

function showMatches({ profile, search, selection }) {
  let text = null;
  if (search?.size) {
    const byPath = search.byPathAlone ? ` (${formatCount(search.byPathAlone)} by path)` : "";
    const share = formatShare(search.tally.total, selection.total);
    text = `${plural(search.size, "function")}${byPath} · ${share}`;
  } else if (search) {
    const isElsewhere = profile.functions.some((func) => search.score(func) >= 0);
    text = isElsewhere ? "Matches only in plumbing or filtered samples" : "No match";
  }
  fill(byId("matches"), text);
}

/** Says what the search or the zoom keeps out of the view. */
function showNotice(app) {
  const { view, search, selection, format, pane } = app;
  const notes = [];
  const note = (text, action, changes) => {
    const onclick = () => (app.change(changes), app.focusPane());
    notes.push(el("p", {}, text, " ", el("button.link", { onclick }, action)));
  };
  const amount = (total, before) =>
    app.comparison
      ? `${format(before)} before, ${format(total)} after`
      : `${format(total)}, ${formatShare(total, selection.total)}`;
  if (view.tab === "tree" && search?.size) {
    const counted = amount(search.tally.total, search.tally.before);
    note(`Only stacks with a match are counted: ${counted}.`, "Clear the search", { search: "" });
  }
  if (view.tab === "flame" && (view.zoom || view[zoomKey(view)])) {
    const aboutZoom = (text) => note(text, "Zoom out", { zoom: null, invertedZoom: null });
    const isLost = (place, tree) => place && !tree.find(place);
    if (
      isLost(view.zoom, app.uprightTree) ||
      (view.inverted && isLost(view.invertedZoom, pane.tree))
    )
      aboutZoom("The call that you zoomed into is not in this view.");
    const [all, inside] = [search?.tally, search?.tallyAmong(pane.zoomed.allEntries())];
    if (all?.size > inside?.size)
      aboutZoom(
        `Matches outside the zoom: ${amount(all.total - inside.total, all.before - inside.before)}.`,
      );
  }
  fill(byId("notice"), notes).hidden = !notes.length;
}

function showLegend(app) {
  const kinds = new Set(app.hotspots.sampled.map((row) => row.func.kind));
  const keys = app.comparison
    ? [
        ["grew", "Grew"],
        ["shrank", "Shrank"],
        ["group", "Within noise"],
      ]
    : [
        ...Object.entries(KINDS).filter(([kind]) => kinds.has(kind)),
        ...app.states
          .filter((state) => state !== "running")
          .map((state) => [state, STATE_LABELS[state]]),
      ];
  fill(
    byId("legend"),
    app.comparison && el("span", {}, "Width is before plus after"),
    keys.map(([colour, label]) => el("span", {}, swatch(colour), label)),
  );
}

function showMessage(title, advice) {
  fill(byId("empty"), el("b", {}, title), el("p", {}, advice)).hidden = false;
}

function showWhyEmpty({ profile, view, selection, search }) {
  byId("empty").hidden = true;
  if (selection.size) {
    if (search?.size === 0 && view.tab !== "flame")
      showMessage("No function matches the search", "Esc clears it.");
  } else if (profile.series.every(({ time }) => !time.length)) {
    const advice =
      "Nothing ran for long enough to be sampled. Record for longer or at a higher rate.";
    showMessage(
      "This profile has no samples",
      profile.mode === "wall" ? advice : `${advice} To see waiting, use mode="wall".`,
    );
  } else {
    let advice = "Widen the range, or reset the filters.";
    if (selection.idleThreads.size)
      advice = "Only idle threads do. Tick “Idle threads” to see them.";
    else if (runningAlone(profile, view))
      advice += " Waiting shows once a wall window is selected.";
    showMessage("No samples match the filters", advice);
  }
}
