// A drop-down list that can be searched, and stays quick with many thousands of options.

const SEARCHABLE_FROM = 8;

/** Options are `{value, label, note}`, where `note()` gives a remark. The first is the default. */
class Picker {
  #menu = null;

  constructor(name, options, onPick) {
    Object.assign(this, { name, options, onPick });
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
    fill(
      this.button,
      el("span.muted", {}, this.name),
      " ",
      el("span.clip", {}, this.current.label),
    );
  }

  #open() {
    let shown = this.options;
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
          title: option.label,
          onclick: () => pick(option),
        },
        el("span.clip", {}, option.label),
        el("span.muted", {}, option.note?.()),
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
      shown = this.options.filter((option) => option.label.toLowerCase().includes(query));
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
    });
    menu.addEventListener(
      "focusout",
      (event) => menu.contains(event.relatedTarget) || this.#close(false),
    );
    this.element.append(menu);
    this.#place(menu);
    this.button.setAttribute("aria-expanded", true);
    move(active);
    focused.focus();
  }

  #place(menu) {
    const longest = this.options.reduce((most, option) => Math.max(most, option.label.length), 0);
    const { left, bottom } = this.button.getBoundingClientRect();
    menu.style.width = `${clamp(longest * 7 + 120, 180, 620)}px`;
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
