// The tabs, the options, the search box and the keys that work everywhere.

const TABS = ["flame", "tree", "functions"];
const OPTIONS = ["inverted", "plumbing", "idle"];
const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");
const setTheme = (dark) => (document.documentElement.dataset.theme = dark ? "dark" : "light");

function showControls({ view, address }) {
  for (const tab of document.querySelectorAll("[role=tab]")) {
    const current = tab.dataset.view === view.tab;
    tab.setAttribute("aria-selected", current);
    tab.tabIndex = current ? 0 : -1;
    byId(tab.dataset.view).hidden = !current;
  }
  for (const option of OPTIONS) byId(option).checked = view[option];
  byId("inverted").disabled = view.tab === "functions";
  byId("unzoom").hidden = !zoomToLeave(view);
  byId("reset").disabled = !address.text;
  if (byId("search").value !== view.search) byId("search").value = view.search;
}

/** The key of the innermost zoom that is in sight, if there is one. */
const zoomToLeave = (view) =>
  view.tab === "flame" && [zoomKey(view), "zoom"].find((key) => view[key]);

const zoomOut = (app) => app.change({ invertedZoom: null, [zoomToLeave(app.view)]: null });

/** Undoes the search, or else the zoom, or else the selection. */
function backOut(app) {
  const { view } = app;
  if (view.search) app.change({ search: "" });
  else if (zoomToLeave(view)) zoomOut(app);
  else app.selectBranch(null);
}

function connectControls(app) {
  const { view } = app;
  const search = byId("search");
  const openTab = (tab) => (app.change({ tab }), app.focusPane());
  const tabs = [...document.querySelectorAll("[role=tab]")];
  const stepTab = (step) => () => {
    const index = (TABS.indexOf(view.tab) + step + TABS.length) % TABS.length;
    app.change({ tab: TABS[index] });
    tabs[index].focus();
  };
  const changeTheme = (dark) => (setTheme(dark), app.redraw());
  const switchTheme = () => changeTheme(document.documentElement.dataset.theme === "light");

  for (const tab of tabs) tab.onclick = () => openTab(tab.dataset.view);
  onKeys(document.querySelector("nav"), { ArrowLeft: stepTab(-1), ArrowRight: stepTab(1) });
  for (const option of OPTIONS)
    byId(option).onchange = () => app.change({ [option]: byId(option).checked });
  byId("reset").onclick = () => app.reset();
  byId("unzoom").onclick = () => (zoomOut(app), app.focusPane());
  makeSplitter(byId("details-splitter"), byId("details"), "width", -1);
  makeSplitter(byId("timeline-splitter"), byId("tracks"), "max-height", 1);
  byId("theme").onclick = switchTheme;
  byId("show-help").onclick = () => byId("help").showModal();
  for (const button of document.querySelectorAll("dialog .close"))
    button.onclick = () => button.closest("dialog").close();
  PREFERS_DARK.onchange = () => changeTheme(PREFERS_DARK.matches);

  search.oninput = () => app.change({ search: search.value }, "typing");
  onKeys(search, {
    Enter: () => void (app.search?.size && app.revealFunction(app.search.best)),
    Escape: () => (app.change({ search: "" }), app.focusPane()),
  });

  const isTyping = (event) => event.target.closest("[type=search], .menu, dialog");
  const shortcuts = {
    "/": () => (search.focus(), search.select()),
    "?": () => byId("help").showModal(),
    Escape: () => backOut(app),
    c: () => copyStack(app),
    i: () => app.change({ inverted: !view.inverted }),
    p: () => app.change({ plumbing: !view.plumbing }),
    r: () => byId("timeline").focus(),
    t: switchTheme,
    0: () => app.reset(),
    ...Object.fromEntries(TABS.map((tab, index) => [index + 1, () => openTab(tab)])),
  };
  const unlessTyping = ([key, act]) => [key, (event) => !isTyping(event) && (act(), true)];
  onKeys(document, Object.fromEntries(Object.entries(shortcuts).map(unlessTyping)));
  document.addEventListener("keydown", (event) => {
    const isCopy = (event.ctrlKey || event.metaKey) && event.key === "c";
    if (isCopy && !isTyping(event) && !String(getSelection()) && copyName(app) !== false)
      event.preventDefault();
  });
}
