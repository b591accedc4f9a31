// A drop-down list that can be searched, and stays quick with many thousands of options.

const SEARCHABLE_FROM = 8;

/**
 * Options are `{value, name, tag}`, and the first is the default. Each time that the list opens,
 * `describe()` gives a `note` for an option's value, and maybe a `weight` to sort by and a remark
 * `about` it.
 */
class Picker {
  #menu = null;

  constructor(name, options, onPick, describe = () => ({})) {
    Object.assign(this, { name, options, onPick, describe });
    this.button = el("button", {
      "aria-haspopup": "listbox",
      "aria-expanded": false,
      // The open menu must keep the focus, or it would close and this click would open it again.
      onmousedown: (event) => this.#menu && event.preventDefault(),
      onclick: () => (this.#menu ? this.#close() : this.#open()),
    });
    this.element = el("span.picker", { "data-name": name }, this.button);
  }

  show(value) {
    this.current = this.options.find((option) => option.value === value);
    this.element.classList.toggle("active", this.current !== this.options[0]);
    this.button.title = withTag(this.current);
    fill(this.button, el("span.muted", {}, this.name), " ", taggedName(this.current));
  }

  #open() {
    const { note, weight, about } = this.describe();
    const [first, ...rest] = this.options;
    if (weight) rest.sort((a, b) => weight(b.value) - weight(a.value));
    const options = [first, ...rest];
    const notes = new Map();
    const noteOf = ({ value }) => notes.get(value) ?? notes.set(value, note?.(value)).get(value);
    let shown = options;
    let active = shown.indexOf(this.current);
    const pick = (option) => {
      this.#close();
      if (option) this.onPick(option.value);
    };
    const box = el("div.options", {
      id: "options",
      role: "listbox",
      "aria-label": this.name,
      tabindex: -1,
    });
    const list = new VirtualList(box, 26, (option, index) =>
      el(
        "div.option",
        {
          id: `option-${index}`,
          role: "option",
          "aria-selected": index === active,
          title: withTag(option),
          onclick: () => pick(option),
        },
        taggedName(option),
        el("span.about.muted.clip", {}, about?.(option.value)),
        el("span.note", {}, noteOf(option)),
      ),
    );
    const search = el("input", {
      type: "search",
      placeholder: "Filter",
      "aria-label": `Filter by ${this.name}`,
      "aria-controls": "options",
    });
    search.hidden = this.options.length < SEARCHABLE_FROM;
    const focused = search.hidden ? box : search;
    const move = (index) => {
      active = clamp(index, 0, shown.length - 1);
      list.show(shown);
      list.scrollTo(active);
      focused.setAttribute("aria-activedescendant", `option-${active}`);
    };
    search.oninput = () => {
      const query = search.value.toLowerCase();
      shown = options.filter((option) => withTag(option).toLowerCase().includes(query));
      move(0);
    };

    const menu = (this.#menu = el("div.menu", {}, search, box));
    onKeys(menu, {
      ArrowDown: () => move(active + 1),
      ArrowUp: () => move(active - 1),
      PageDown: () => move(active + 10),
      PageUp: () => move(active - 10),
      Enter: () => pick(shown[active]),
      Escape: () => pick(null),
      // The key then acts on the button, and not on an element that is about to go.
      Tab: () => (this.#close(), false),
    });
    menu.addEventListener(
      "focusout",
      (event) => menu.contains(event.relatedTarget) || this.#close(false),
    );
    this.element.append(menu);
    this.#place(menu, about ? 280 : 120);
    this.button.setAttribute("aria-expanded", true);
    move(active);
    focused.focus();
  }

  #place(menu, roomForNotes) {
    const longest = this.options.reduce(
      (most, option) => Math.max(most, withTag(option).length),
      0,
    );
    const { left, bottom } = this.button.getBoundingClientRect();
    menu.style.width = `${clamp(longest * 7 + roomForNotes, 180, 680)}px`;
    menu.style.left = `${clamp(left, 8, innerWidth - menu.offsetWidth - 8)}px`;
    menu.style.top = `${bottom + 4}px`;
  }

  #close(refocus = true) {
    const menu = this.#menu;
    if (!menu) return;
    this.#menu = null;
    if (refocus) this.button.focus();
    menu.remove();
    this.button.setAttribute("aria-expanded", false);
  }
}
