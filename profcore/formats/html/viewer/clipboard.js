// Copying names and stacks.

/** A function as a line of text: its whole name, and where it is. */
function frameText({ fullName, tag, path, firstLine }) {
  const place = path ? path + (firstLine ? `:${firstLine}` : "") : tag;
  return place ? `${fullName}  ${place}` : fullName;
}

/** A notebook's frame may not use navigator.clipboard, but it may answer a copy event. */
function copyText(text, what) {
  let copied = false;
  const answer = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
    copied = true;
  };
  addEventListener("copy", answer, true);
  document.execCommand("copy");
  removeEventListener("copy", answer, true);
  if (copied) {
    fill(byId("toast"), `Copied the ${what}`).animate({ opacity: [1, 1, 1, 0] }, 1600);
    return;
  }
  byId("copy-text").value = text;
  byId("copy-by-hand").showModal();
  byId("copy-text").select();
}

/** False if nothing is selected. */
function copyName(app) {
  const func = app.selectedFunction ?? app.pane.selected?.func;
  if (!func) return false;
  copyText(func.fullName, "name");
}

/** Copies the calls that lead to the selected box or row, or to a function's largest box. */
function copyStack(app) {
  const { selected } = app.pane;
  let branch = selected instanceof Branch ? selected : app.selectedBranch(app.uprightTree.root);
  if (!branch?.parent) return;
  const { inverted, firstDepth } = branch.tree;
  // An inverted branch has its callers below it.
  while (inverted && branch.children.length) branch = branch.children[0];
  const functions = branch.lineage.map(({ func }) => func);
  const groups = functions.splice(functions.length - (firstDepth - 1));
  if (!inverted) functions.reverse();
  const frames = [...groups, ...functions].flatMap((func) => func.frames ?? func);
  // The selected function may be among frames that were folded.
  if (!inverted && app.selectedFunction)
    frames.length = frames.lastIndexOf(app.selectedFunction) + 1;
  copyText(frames.map(frameText).join("\n"), "stack");
}
