// The workbench's half in the browser. It keeps the selection and the scrolling; every decision is workbench.py's.
// Users' text only ever enters the page as text nodes.

const TABS = { images: "Images", like: "More like this", questions: "Questions", map: "Map" };
const TILE = 124, CAPTION = 16, LINE = 36, BATCH = 12, CACHED = 3000;
const BOUNCE_MS = 200, DOUBLE_CLICK_MS = 600, ENTER_RESTS_MS = 2000, ASK_MS = 2000, SILENCE_MS = 4000;
const AFTER_RESTART = "If it was restarted, run the notebook's cells again from the top: every action is saved";
const LOOKED_AT = ["label", "moved", "named", "confirmed"]; // the decisions by which a person has placed that very image
const KEYS = [
  ["Click, Shift-click, drag", "Select one, a range, a box. Drag a selection onto a category in the list to move it"],
  ["A, Esc", "Select all, or none. On the map, a labelled image is only selected by a click on it"],
  ["1 to 5", "Move the selection to one of the likest categories; or answer a question"],
  ["M", "Move the selection to any category, or to a new name"],
  ["X, J, S", "The selection is not this category; is junk; is a category of its own"],
  ["Enter", "Confirm the selection, or the category. In More like this, accept the selection"],
  ["N, G", "Name the category; merge it into another"],
  ["L", "Find more like the selection, or like the category"],
  ["↓, ↑, →", "The next category; the previous one; the first that is still to review"],
  ["Space", "The original of the picture under the pointer"],
  ["Z", "Undo"],
];

function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split("."), element = document.createElement(name || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

const number = n => n.toLocaleString("en");
const counted = (n, one = "image", many = one + "s") => `${number(n)} ${n === 1 ? one : many}`;
const once = action => event => { event.stopPropagation(); if (event.detail < 2) action(); }; // not a double click's second
const button = (text, key, action, enabled = true, kind = "") =>
  h(`button.${kind}`, { disabled: !enabled, onclick: once(action) }, text, key && h("kbd", { "aria-hidden": true }, key));

/** Requests to the kernel, as promises. A message that answers none goes to `onNews`. */
function connect(model, onNews) {
  const waiting = new Map(), me = Math.random();
  let sent = 0;
  const listen = (message, buffers) => {
    if (!message.id) return onNews(message);
    waiting.get(message.id)?.({ ...message, buffers });
    waiting.delete(message.id);
  };
  model.on("msg:custom", listen);
  return {
    ask: (type, content) => new Promise(resolve => {
      const id = `${me}/${sent++}`;
      waiting.set(id, resolve);
      model.send({ type, id, ...content });
    }),
    close: () => model.off("msg:custom", listen),
  };
}

/** Thumbnails, fetched a few at a time, and only for the frames that are still in the page. */
class Pictures {
  cache = new Map(); frames = new Map(); fetching = new Set(); batches = 0;
  constructor(kernel) { this.kernel = kernel; }

  frame(row) {
    const frame = h(".picture");
    if (this.cache.has(row)) this.fill(frame, row);
    else { this.frames.set(frame, row); queueMicrotask(() => this.fetch()); }
    return frame;
  }

  fill(frame, row) {
    const { url, path } = this.cache.get(row);
    frame.title = path;
    frame.replaceChildren(url ? h("img", { src: url, alt: path, draggable: false }) : path);
  }

  async fetch() {
    if (this.batches >= 3) return;
    for (const frame of this.frames.keys()) if (!frame.closest(".mgce")) this.frames.delete(frame);
    const rows = [...new Set(this.frames.values())].filter(row => !this.fetching.has(row)).slice(0, BATCH);
    if (!rows.length) return;
    const { cache, fetching } = this;
    rows.forEach(row => fetching.add(row));
    this.batches++;
    const { paths, buffers, error } = await this.kernel.ask("pictures", { rows });
    this.batches--;
    if (cache === this.cache) { // or a new round has renumbered the rows
      rows.forEach((row, i) => cache.set(row, error ? { path: error } : { path: paths[i], url: address(buffers[i]) }));
      rows.forEach(row => fetching.delete(row));
      for (const [frame, row] of this.frames) if (cache.has(row)) { this.fill(frame, row); this.frames.delete(frame); }
      this.trim(CACHED);
    }
    this.fetch();
  }

  trim(size) {
    for (const [row, { url }] of this.cache) {
      if (this.cache.size <= size) break;
      URL.revokeObjectURL(url);
      this.cache.delete(row);
    }
  }

  forget() { this.trim(0); this.cache = new Map(); this.fetching = new Set(); }
}

const address = bytes => bytes.byteLength ? URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" })) : "";

/** Any number of images, of which only those in sight are in the page. */
class Grid {
  rows = []; selected = new Set(); tiles = new Map(); anchor = 0; hovered = null;

  constructor(bench) {
    this.bench = bench;
    this.sheet = h(".sheet", { role: "listbox", "aria-multiselectable": true, "aria-label": "Images" });
    this.empty = h(".empty");
    this.element = h(".grid", { onscroll: () => this.draw() }, this.sheet, this.empty);
    this.sheet.onpointerdown = event => event.button === 0 && !event.target.closest("button") && this.press(event);
    this.sheet.onmousedown = event => event.preventDefault(); // JupyterLab would take a shift-click for its cells
    this.sheet.onpointerleave = () => { this.hovered = null; };
    this.watcher = new ResizeObserver(() => this.draw(true));
    this.watcher.observe(this.element);
  }

  show(rows, caption, empty, fromTop) {
    Object.assign(this, { rows, caption });
    this.empty.textContent = rows.length ? "" : empty;
    this.selected = new Set(fromTop ? [] : rows.filter(row => this.selected.has(row)));
    if (fromTop) this.element.scrollTop = this.anchor = 0;
    this.draw(true);
  }

  draw(afresh) {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (afresh) { this.sheet.replaceChildren(); this.tiles.clear(); }
    if (!width) return;
    this.columns = Math.max(1, Math.round((width - 8) / TILE));
    this.side = (width - 8) / this.columns;
    this.pitch = this.side + CAPTION;
    this.sheet.style.height = `${Math.ceil(this.rows.length / this.columns) * this.pitch + 8}px`;
    const top = this.element.scrollTop, first = Math.max(0, Math.floor(top / this.pitch) - 1) * this.columns;
    const last = Math.min(this.rows.length, (Math.ceil((top + height) / this.pitch) + 1) * this.columns);
    for (const [i, tile] of this.tiles) if (i < first || i >= last) { tile.remove(); this.tiles.delete(i); }
    for (let i = first; i < last; i++) {
      if (!this.tiles.has(i)) this.tiles.set(i, this.sheet.appendChild(this.tile(i)));
      this.tiles.get(i).setAttribute("aria-selected", this.selected.has(this.rows[i]));
    }
  }

  tile(i) {
    const row = this.rows[i], left = 4 + i % this.columns * this.side, top = 4 + Math.floor(i / this.columns) * this.pitch;
    const properties = { role: "option", "data-index": i, onpointerenter: () => { this.hovered = row; } };
    const tile = h(".tile", properties, this.bench.pictures.frame(row), this.caption(i), this.bench.zoomButton(row));
    tile.style.cssText = `left: ${left}px; top: ${top}px; width: ${this.side}px`;
    return tile;
  }

  select(rows) {
    this.selected = new Set(rows);
    this.draw();
    this.bench.drawBars();
  }

  /** A click, a box, or, from a selected image, a drag to the list of categories. */
  press(start) {
    const index = Number(start.target.closest(".tile")?.dataset.index ?? -1), before = [...this.selected];
    const { root } = this.bench, carries = this.selected.has(this.rows[index]) && this.bench.view.tab !== "questions";
    const place = event => {
      const box = this.sheet.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top].map((x, i) => Math.max(0, Math.min(x, i ? box.height : box.width)));
    };
    const from = place(start), band = h(".band");
    let dragged = false, latest = start;
    root.focus({ preventScroll: true });
    const stretch = () => {
      const to = place(latest), [left, top] = from.map((x, i) => Math.min(x, to[i])), [right, bottom] = from.map((x, i) => Math.max(x, to[i]));
      band.style.cssText = `left: ${left}px; top: ${top}px; width: ${right - left}px; height: ${bottom - top}px`;
      const cell = (x, size) => Math.max(0, Math.floor((x - 4) / size)), inside = [];
      for (let line = cell(top, this.pitch); line <= cell(bottom, this.pitch); line++)
        for (let column = cell(left, this.side); column <= Math.min(cell(right, this.side), this.columns - 1); column++)
          if (line * this.columns + column < this.rows.length) inside.push(this.rows[line * this.columns + column]);
      this.sheet.append(band);
      this.select([...before, ...this.bench.inBulk(inside)]);
    };
    const scroller = setInterval(() => { // a box that leaves the grid scrolls it
      const box = this.element.getBoundingClientRect(), y = latest.clientY, past = y > box.bottom ? y - box.bottom : Math.min(y - box.top, 0);
      if (dragged && !carries && past) { this.element.scrollTop += past; stretch(); }
    }, 50);
    follow(event => {
      latest = event;
      dragged ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 6;
      if (dragged && carries) root.classList.add("carrying");
      else if (dragged) stretch();
    }, event => {
      clearInterval(scroller);
      band.remove();
      root.classList.remove("carrying");
      if (event.type === "pointercancel") return;
      if (dragged) return carries && event.target.closest?.(".item")?.take?.();
      if (index < 0) return this.select([]);
      const row = this.rows[index], [low, high] = [this.anchor, index].sort((a, b) => a - b);
      if (event.shiftKey) this.select([...before, ...this.bench.inBulk(this.rows.slice(low, high + 1))]);
      else if (this.bench.view.tab === "like" && !before.length && !event.ctrlKey && !event.metaKey) this.select(this.rows.slice(0, index + 1));
      else this.select(this.selected.has(row) ? before.filter(other => other !== row) : [...before, row]);
      this.anchor = index;
    });
  }
}

/** The pointer, until it is let go. */
function follow(onMove, onEnd) {
  const stop = new AbortController(), options = { signal: stop.signal, capture: true };
  window.addEventListener("pointermove", onMove, options);
  for (const type of ["pointerup", "pointercancel"]) window.addEventListener(type, event => { stop.abort(); onEnd(event); }, options);
}

/** Every image as a dot. Dragging draws a lasso, and the wheel zooms. */
class Chart {
  places = null; colours = new Map(); caught = new Set(); scale = 1; shift = [0, 0];

  constructor(bench) {
    this.bench = bench;
    this.canvas = h("canvas", { "aria-label": "Map" });
    this.peek = h(".peek", { hidden: true });
    this.element = h(".chart", {}, this.canvas, this.peek);
    this.canvas.onpointerdown = event => this.press(event);
    this.canvas.onmousedown = event => event.preventDefault();
    this.canvas.onpointermove = event => this.hover(event);
    this.canvas.onpointerleave = () => { this.peek.hidden = true; };
    this.canvas.addEventListener("wheel", event => {
      event.preventDefault();
      const scale = Math.max(1, Math.min(60, this.scale * Math.exp(-event.deltaY / 400))), at = this.pointer(event);
      this.shift = scale === 1 ? [0, 0] : this.shift.map((x, i) => at[i] - (at[i] - x) * scale / this.scale);
      this.scale = scale;
      this.draw();
    }, { passive: false });
    this.watcher = new ResizeObserver(() => this.draw());
    this.watcher.observe(this.element);
  }

  async load() {
    if (this.loading) return;
    const loading = this.loading = this.bench.kernel.ask("map"), { buffers, error } = await loading;
    if (loading !== this.loading) return;
    if (error) { this.loading = null; return this.bench.say(error, true); }
    this.places = new Float32Array(new Uint8Array(buffers[0].buffer, buffers[0].byteOffset, buffers[0].byteLength).slice().buffer);
    this.draw();
  }

  forget() { Object.assign(this, { places: null, loading: null, caught: new Set(), scale: 1, shift: [0, 0] }); }

  pointer(event) {
    const box = this.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  at(row) { return [0, 1].map(i => (10 + this.places[2 * row + i] * (this.size[i] - 20)) * this.scale + this.shift[i]); }

  draw() {
    const { canvas, bench: { state, view } } = this, ratio = window.devicePixelRatio;
    this.size = [canvas.clientWidth, canvas.clientHeight];
    if (view.tab !== "map" || !this.size[0]) return;
    [canvas.width, canvas.height] = this.size.map(x => x * ratio);
    const pen = canvas.getContext("2d"), ink = getComputedStyle(canvas).color;
    pen.scale(ratio, ratio);
    pen.fillStyle = pen.strokeStyle = ink;
    pen.font = "13px system-ui";
    canvas.dataset.ready = Boolean(this.places);
    if (!this.places) return pen.fillText("Drawing the map…", 20, 30);
    const { colours } = this; // a category keeps its colour, and the golden angle keeps the next one's far from it
    for (const { name } of state.categories)
      if (!colours.has(name)) colours.set(name, `hsl(${colours.size * 137.5 % 360} 62% ${42 + colours.size % 3 * 9}%)`);
    const side = Math.min(9, Math.max(2, 200 * this.scale / Math.sqrt(state.rows.length)));
    state.rows.forEach((row, i) => {
      const [x, y] = this.at(row), category = state.in[i];
      if (this.caught.has(row) || (category && category === view.category)) {
        pen.fillStyle = this.caught.has(row) ? "#ffc400" : ink;
        pen.fillRect(x - side / 2 - 1.5, y - side / 2 - 1.5, side + 3, side + 3);
      }
      pen.fillStyle = colours.get(category) ?? "#999";
      pen.fillRect(x - side / 2, y - side / 2, side, side);
    });
    this.picture = pen.getImageData(0, 0, canvas.width, canvas.height);
  }

  press(start) {
    if (!this.places || start.button) return;
    const pen = this.canvas.getContext("2d"), loop = new Path2D();
    this.bench.root.focus({ preventScroll: true });
    this.peek.hidden = true;
    loop.moveTo(...this.pointer(start));
    follow(event => {
      loop.lineTo(...this.pointer(event));
      pen.putImageData(this.picture, 0, 0);
      pen.stroke(loop);
    }, event => {
      const ratio = window.devicePixelRatio, inside = row => pen.isPointInPath(loop, ...this.at(row).map(x => x * ratio));
      this.caught = new Set([...event.shiftKey ? this.caught : [], ...this.bench.state.rows.filter(inside)]);
      this.bench.drawGrid(true);
      this.bench.grid.select(this.bench.inBulk([...this.caught]));
      this.draw();
    });
  }

  hover(event) {
    if (!this.places || event.buttons) return;
    const [x, y] = this.pointer(event), { state } = this.bench;
    let best = -1, least = 100;
    state.rows.forEach((row, i) => {
      const [a, b] = this.at(row), distance = (a - x) ** 2 + (b - y) ** 2;
      if (distance < least) [best, least] = [i, distance];
    });
    this.peek.hidden = best < 0;
    this.peek.style.cssText = `left: ${x + (x > this.size[0] - 130 ? -122 : 12)}px; top: ${Math.min(y + 12, this.size[1] - 135)}px`;
    if (best >= 0 && state.rows[best] !== this.peeked) {
      this.peeked = state.rows[best];
      this.peek.replaceChildren(this.bench.pictures.frame(this.peeked), h(".caption", {}, state.in[best] || "no category"));
    }
  }
}

class Bench {
  shortcuts = {}; pending = false; shown = 0; lastKey = {}; lastPick = {}; enterRestsUntil = 0; timers = [];

  constructor(model, parent) {
    this.kernel = connect(model, news => this.hear(news));
    this.pictures = new Pictures(this.kernel);
    this.grid = new Grid(this);
    this.chart = new Chart(this);
    this.header = h("header");
    this.busy = h(".busy", { hidden: true });
    this.filter = h("input", { type: "search", placeholder: "Find a category", oninput: () => this.drawList() });
    this.list = h(".list", { onscroll: () => this.drawCovers() });
    this.others = h(".others");
    this.bars = h("");
    this.choices = h(".choices");
    this.footer = h("footer", { role: "status" });
    this.veil = h(".veil", { hidden: true, onclick: event => event.detail > 1 || event.target.closest(".dialog, .path") || this.unveil() });
    // The attribute keeps JupyterLab's own keys, such as A and X, from acting on its cells.
    this.root = h(".mgce", { tabIndex: 0, "data-lm-suppress-shortcuts": true, onkeydown: event => this.key(event) },
      this.header, this.busy, h("aside", {}, this.filter, this.list, this.others),
      h("main", {}, this.bars, h(".body", {}, this.chart.element, this.grid.element, this.choices)), this.footer, this.veil);
    this.root.onmousedown = event => { // buttons are redrawn, so the keys' focus must never rest on one
      event.stopPropagation();
      if (!event.target.closest("input, footer, .path, .grid, .list")) event.preventDefault();
      if (!event.target.closest("input") && this.veil.hidden) this.root.focus({ preventScroll: true });
    };
    // The first half of a double click may close a dialog. The second must not reach what lay behind it.
    for (const type of ["pointerdown", "click"]) this.root.addEventListener(type, event => {
      const { timeStamp, clientX, clientY } = this.lastPick, moved = Math.hypot(event.clientX - clientX, event.clientY - clientY);
      if (event.timeStamp - timeStamp < DOUBLE_CLICK_MS && moved < 8) event.stopPropagation();
      else if (type === "click" && !this.veil.hidden) this.lastPick = event;
      this.enterRestsUntil = 0;
    }, { capture: true });
    parent.append(this.root);
    this.take(model.get("opening"));
    this.show({}); // what has happened since the widget was made
  }

  /** The kernel's answer; after a while without one, a word on why. */
  async request(type, content) {
    const late = setTimeout(() => this.say(`waiting for the kernel. ${AFTER_RESTART}`, true), SILENCE_MS);
    const answer = await this.kernel.ask(type, content);
    clearTimeout(late);
    return answer;
  }

  async show(changes) {
    const turn = ++this.shown, view = Object.keys(changes).length ? { ...this.view, like: null, ...changes } : {};
    this.pending = true; // until then, the page shows a category that the person has left
    const answer = await this.request("show", { view });
    if (turn === this.shown) { this.pending = false; this.take(answer); }
  }

  async act(action, content = {}) {
    if (this.pending) return;
    const turn = ++this.shown, { version } = this.state;
    this.pending = true;
    this.root.setAttribute("aria-busy", true);
    const answer = await this.request("act", { action, category: this.view.category, view: this.view, version, ...content });
    if (!answer.error) this.grid.selected.clear();
    if (turn === this.shown) { this.pending = false; this.take(answer); }
  }

  take(answer) {
    if (answer.view) {
      const place = ({ view, run, question, version }) => JSON.stringify([run, view.tab, view.tab !== "map" && view, question && version]);
      const moved = !this.state || place(this.state) !== place(answer);
      if (this.state && this.state.run !== answer.run) { this.pictures.forget(); this.chart.forget(); }
      this.state = answer;
      this.view = answer.view;
      this.categories = answer.categories;
      this.byName = new Map(this.categories.map(c => [c.name, c]));
      this.chart.element.hidden = this.view.tab !== "map";
      this.choices.hidden = !answer.question;
      this.root.classList.toggle("asking", this.view.tab === "questions");
      this.hear({ progress: answer.progress });
      this.drawList(moved);
      this.drawGrid(moved);
      this.drawBars();
      if (this.view.tab === "map") { this.chart.load(); this.chart.draw(); }
    }
    this.say(answer.error || answer.said, Boolean(answer.error));
    this.root.setAttribute("aria-busy", false);
  }

  /** News of the next round. Once it is finished, the page goes to where the added images went. */
  async hear({ progress, finished, error, at }) {
    if (finished) await this.show(error || at === null ? { tab: this.view.tab } : { tab: "images", category: at, junk: false });
    if (finished || error) return error && this.say(error, true);
    const percent = /(\d+)%/.exec(progress);
    if (this.state.progress && this.busy.hidden) this.say(this.state.said); // the kernel was only busy
    this.watch(progress);
    this.state.progress = progress;
    this.busy.hidden = !progress;
    this.busy.replaceChildren(h("progress", percent ? { max: 100, value: percent[1] } : {}), `Next round · ${progress}`);
    this.drawHeader();
  }

  /** A kernel that is restarted says no goodbye. So a round that has fallen silent is asked whether it still runs. */
  watch(running) {
    this.timers.forEach(clearTimeout);
    const ask = () => this.kernel.ask("progress").then(news => this.hear(news), () => {});
    const giveUp = () => {
      this.busy.hidden = true;
      this.say(`the round has stopped, unless the kernel is only busy. ${AFTER_RESTART}. Then press Next round`, true);
    };
    this.timers = running ? [setTimeout(ask, ASK_MS), setTimeout(giveUp, ASK_MS + SILENCE_MS)] : [];
  }

  say(text, isError) {
    this.footer.textContent = isError ? `${text[0].toUpperCase()}${text.slice(1).replace(/\.$/, "")}.` : text;
    this.footer.className = isError ? "error" : "";
  }

  kindOf(name) { return this.byName.has(name) ? this.byName.get(name).unnamed ? "new" : "known" : ""; }
  open(category, junk = false) { this.show({ category, junk, tab: this.view.tab === "questions" || !category ? "images" : this.view.tab }); }
  get picked() { return [...this.grid.selected]; }

  /** A loop on the map sweeps over many categories, so it leaves alone the images that a person has placed. */
  inBulk(rows) {
    if (this.view.tab !== "map") return rows;
    const placed = new Set(this.state.rows.filter((_, i) => LOOKED_AT.includes(this.state.by[i])));
    return rows.filter(row => !placed.has(row));
  }

  drawHeader() {
    const { counts: { all, reviewed, bulk }, round, undo, progress } = this.state;
    const share = n => Object.assign(h("i"), { style: `width: ${100 * n / all}%` });
    const tab = ([tab, text]) => h("button", { role: "tab", "aria-selected": tab === this.view.tab, onclick: () => tab === "like" ? this.findMore() : this.show({ tab }) }, text);
    const left = this.categories.filter(c => c.looked < c.size).length;
    this.header.replaceChildren(
      ...Object.entries(TABS).map(tab),
      h(".tally", { title: `${this.state.run}. The paler part, ${counted(bulk)}, was decided in bulk: by a merge, a split or an answer.` },
        `Round ${round}: ${number(reviewed)} of ${number(all)} reviewed, ${counted(left, "category", "categories")} left`, h(".meter", {}, share(reviewed), share(bulk))),
      Object.assign(button("Undo", "Z", () => this.act("undo"), Boolean(undo) && !progress), { title: undo }),
      button("Next round", "", async () => this.hear(await this.request("round")), !progress),
      button("Keys", "", () => this.dialog(h("table", {}, KEYS.map(line => h("tr", {}, line.map(text => h("td", {}, text))))))),
    );
  }

  item(text, size, kind, current, onclick, take, done) {
    const properties = { title: text, "aria-current": current, onclick, take };
    return h(`.item.${kind}`, properties, kind && h(".cover"), h("span", {}, text), done && h("b", { title: "reviewed" }, "✓"), h("small", {}, size));
  }

  drawList(reveal) {
    const { category, junk } = this.view, { counts } = this.state, wanted = this.filter.value.toLowerCase();
    const moveTo = target => () => this.act("move", { rows: this.picked, target });
    const items = this.categories.filter(c => c.name.toLowerCase().includes(wanted)).map(({ name, size, looked }) =>
      this.item(name, number(size), this.kindOf(name), name === category, () => this.open(name), moveTo(name), looked === size));
    const top = this.list.scrollTop;
    this.list.replaceChildren(...items);
    this.list.scrollTop = top;
    this.others.replaceChildren(
      this.item("No category", number(counts.none), "", !category && !junk, () => this.open(""), moveTo("")),
      this.item("Junk", number(counts.junk), "", !category && Boolean(junk), () => this.open("", true), () => this.act("junk", { rows: this.picked })));
    const current = reveal && this.list.querySelector("[aria-current=true]");
    if (current) this.list.scrollTop = Math.min(current.offsetTop, Math.max(top, current.offsetTop + 2 * LINE - this.list.clientHeight));
    this.drawCovers();
  }

  /** Of the lines in sight. */
  drawCovers() {
    const first = Math.floor(this.list.scrollTop / LINE), lines = Math.ceil((this.list.clientHeight || 700) / LINE) + 1;
    [...this.list.children].slice(first, first + lines).forEach(item => this.covered(item));
  }

  covered(element) {
    element.querySelector(".cover:empty")?.append(this.pictures.frame(this.byName.get(element.title).cover));
    return element;
  }

  drawGrid(fromTop) {
    const { state, view: { tab } } = this;
    const shown = state.rows.map((_, i) => i).filter(i => tab !== "map" || this.chart.caught.has(state.rows[i]));
    const caption = place => {
      const i = shown[place], category = state.in[i], decision = state.by[i];
      if (tab === "like") return h(".caption", {}, `${state.likeness[i].toFixed(2)} · ${category || "no category"}`);
      if (tab === "map") return LOOKED_AT.includes(decision) ? h(".caption.decided", {}, `✓ ${category}`) : h(".caption", {}, category || "no category");
      if (!category) return h(".caption", {}, decision);
      return h(".caption.decided", {}, !["", "removed", "rejected"].includes(decision) && `✓ ${decision}`);
    };
    const empty = {
      images: this.view.category ? "This category has no images now. Z undoes the last action, and → goes on." : "There is nothing here.",
      like: "Open a category or select some images, to see the unreviewed ones that are most like them.",
      questions: "No question is left. Start the next round, or confirm the categories one by one.",
      map: "Draw a loop around some dots to see their images. Shift adds a loop, and the wheel zooms. Labelled images stay unselected, unless you click them.",
    }[tab];
    this.grid.show(shown.map(i => state.rows[i]), caption, empty, fromTop);
  }

  /** The buttons of this tab and selection. Each one's key works while it is shown. */
  drawBars() {
    const { state, view: { tab, category } } = this, rows = this.picked, some = rows.length > 0, here = this.byName.get(category);
    const keys = this.shortcuts = {}, bar = (...parts) => h(".bar", {}, ...parts), hint = text => h("span.hint", {}, text);
    const offer = (text, key, action, enabled = true, kind = "") => {
      if (enabled && key) keys[key.toLowerCase()] = action;
      return button(text, key, action, enabled, kind);
    };
    const act = (action, content) => () => this.act(action, { rows, ...content });
    const moveAnywhere = () => offer("Move to…", "M", () => this.choose(`Move ${counted(rows.length)} to`, target => act("move", { target })()), some);
    const junk = () => offer("Junk", "J", act("junk"), some && !this.view.junk);
    const bars = {
      images: () => [
        bar(h(".title.line", {}, category || (this.view.junk ? "Junk" : "No category"), " ", h("small", {}, counted(state.rows.length))),
          here && [
            offer("Name…", "N", () => this.choose(`Name ${category}, and vouch for its ${counted(here.size)}`, target => this.act("name", { target }), "name")),
            offer("Merge…", "G", () => this.choose(`Merge ${category} into`, target => this.act("merge", { target }), "merge")),
            offer("Split in two", "", () => this.act("split"), here.size > 1),
            offer("Reject", "", () => this.act("reject")),
            offer("Confirm all", "Enter", () => this.act("confirm"), here.looked < here.size && !some, "main"),
          ]),
        bar(h("span.hint.count", {}, `${number(rows.length)} selected`), moveAnywhere(),
          here && [offer("Not this", "X", act("exclude"), some), offer("Split off", "S", act("split"), some)], junk(),
          here && offer("Confirm", "Enter", act("confirm"), some), offer("More like this", "L", () => this.findMore(), some || Boolean(here))),
        here && state.near.length > 0 && h(".bar.near", {}, hint("Move to"), state.near.map((target, i) =>
          this.covered(Object.assign(offer([h(".cover"), h("span", {}, target)], `${i + 1}`, act("move", { target }), some), { title: target })))),
      ],
      like: () => [
        bar(h(".title", {}, `More like ${this.view.like ? counted(this.view.like.length) : category || "this"}`),
          h(".examples", {}, (state.examples ?? []).map(row => this.example(row)))),
        bar(here && [offer(`Accept ${some ? number(rows.length) + " " : ""}as ${category}`, "Enter", act("move", { target: category }), some, "main"),
          offer("Not this", "X", act("exclude"), some)], moveAnywhere(), junk(),
          hint(some ? "A click adds or drops one image." : "Click the last one that fits, to select all down to it. Ctrl-click selects one.")),
      ],
      questions: () => state.question ? this.drawQuestion(offer, bar, hint) : [],
      map: () => [bar(h(".title", {}, "Map ", h("small", {}, some ? `${number(rows.length)} selected` : `a colour per category${here ? `; ${category} is outlined` : ""}`)),
        here && offer(`Move to ${category}`, "Enter", act("move", { target: category }), some), moveAnywhere(),
        offer("New category", "S", act("group"), some), junk())],
    }[tab]();
    this.bars.replaceChildren(...bars.filter(Boolean));
  }

  drawQuestion(offer, bar, hint) {
    const { text, category, home, choices } = this.state.question, rows = this.picked;
    const answer = target => () => this.act("answer", { target, rows });
    const choice = (key, words, name, examples, target) => {
      this.shortcuts[key.toLowerCase()] = answer(target);
      const pictures = h(".examples", {}, examples.map(row => this.example(row)));
      return h(`.choice.${this.kindOf(name)}`, { role: "button", onclick: once(answer(target)) }, h("kbd", {}, key), words, h("b", {}, name), pictures);
    };
    if (this.asked !== this.state.question) this.choices.scrollTop = 0;
    this.asked = this.state.question;
    this.choices.replaceChildren(
      ...home.length ? [choice("Enter", "They are right, in ", category, home, category)] : [],
      ...choices.map(([name, examples], i) => choice(`${i + 1}`, "The same as ", name, examples, name)));
    return [
      bar(h(".title", {}, text)),
      bar(offer("None of these: a category of its own", "0", answer(null)),
        offer("Another…", "M", () => this.choose("These images are", target => answer(target)())),
        offer("Skip", "S", () => this.act("skip")), category && offer("Open", "O", () => this.open(category)),
        hint(rows.length ? `${number(rows.length)} left out of the answer.` : "Click an image to leave it out.")),
    ];
  }

  findMore() { this.show({ tab: "like", like: this.view.tab !== "questions" && this.picked.length ? this.picked : null }); }
  example(row) { return h(".example", {}, this.pictures.frame(row), this.zoomButton(row)); }

  zoomButton(row) {
    return h("button.zoom", { title: "Show the original", "aria-label": "Zoom", tabIndex: -1, onclick: once(() => this.zoom(row)) }, "⤢");
  }

  async zoom(row) {
    const thumbnail = this.pictures.cache.get(row), path = h(".path", {}, thumbnail?.path);
    const picture = h("img", thumbnail?.url ? { src: thumbnail.url } : {}), place = this.grid.rows.indexOf(row);
    this.dialog();
    this.veil.classList.add("large");
    this.veil.replaceChildren(picture, path, h("small", {}, "← and → go through the images. Esc closes."));
    this.zoomed = step => place >= 0 && this.grid.rows[place + step] !== undefined && this.zoom(this.grid.rows[place + step]);
    const { paths, buffers, error } = await this.kernel.ask("pictures", { rows: [row], large: true });
    const url = error ? "" : address(buffers[0]);
    path.textContent = error || paths[0] + (url ? "" : " is out of reach");
    if (url) Object.assign(picture, { src: url, onload: () => { URL.revokeObjectURL(url); picture.dataset.original = true; } });
  }

  dialog(...content) {
    this.zoomed = null;
    this.veil.className = "veil";
    this.veil.hidden = false;
    this.veil.replaceChildren(h(".dialog", { role: "dialog" }, ...content));
  }

  unveil() { this.veil.hidden = true; this.veil.replaceChildren(); this.root.focus({ preventScroll: true }); }

  /** Ask for a category, or for a new name. Enter takes the highlighted line. */
  choose(title, then, purpose) {
    const options = h(""), near = this.state.near ?? [], rank = c => near.includes(c.name) ? near.indexOf(c.name) : near.length;
    const others = this.categories.filter(c => !purpose || c.name !== this.view.category).sort((a, b) => rank(a) - rank(b));
    let found = [], at = 0;
    const pick = name => { this.unveil(); then(name); };
    const draw = () => {
      const plain = text => text.normalize("NFC").toLowerCase(), typed = input.value.trim().normalize("NFC");
      const fits = others.filter(c => plain(c.name).includes(plain(typed)));
      const exact = fits.filter(c => plain(c.name) === plain(typed)), longer = fits.filter(c => !exact.includes(c));
      const isNew = typed && purpose !== "merge" && !exact.some(c => c.name.normalize("NFC") === typed);
      // What was typed comes before what merely contains it: "Speed 5" must not become "Speed 50".
      found = [...exact, ...isNew ? [{ name: typed }] : [], ...typed || purpose !== "name" ? longer.slice(0, 9) : []];
      if (exact.length > 1) found.sort((a, b) => (b.name === typed) - (a.name === typed));
      at = Math.max(0, Math.min(at, found.length - 1));
      options.replaceChildren(...found.map((c, i) =>
        this.covered(this.item(c.name, c.size ? number(c.size) : "a new name", this.kindOf(c.name), i === at, once(() => pick(c.name))))));
    };
    const input = h("input", { "aria-label": title, placeholder: "Type a name", oninput: () => { at = 0; draw(); } });
    input.onkeydown = event => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) { at += step; draw(); event.preventDefault(); }
      if (event.key !== "Enter" || event.isComposing || !found[at]) return;
      this.enterRestsUntil = event.timeStamp + ENTER_RESTS_MS;
      pick(found[at].name);
    };
    this.dialog(h("b", {}, title), input, options);
    draw();
    input.focus({ preventScroll: true });
  }

  key(event) {
    const key = event.key.toLowerCase(), control = event.ctrlKey || event.metaKey;
    event.stopPropagation();
    if (key === "escape") return this.veil.hidden && event.target !== this.filter ? this.grid.select([]) : this.unveil();
    if (event.target.matches("input") || event.altKey || (control && key !== "z" && key !== "a")) return;
    if (key === "enter" && event.shiftKey) return; // the habit of running a cell must confirm nothing
    if (event.target.matches("button") && (key === "enter" || key === " ")) return;
    const step = by => {
      const names = this.categories.map(c => c.name), at = names.indexOf(this.view.category);
      const next = at < 0 ? Math.max(names.findIndex(name => name > this.view.category), 0) - (by < 0) : at + by;
      if (names[next]) this.open(names[next]);
    };
    const left = this.categories.find(c => c.looked < c.size && c.name !== this.view.category);
    const moves = !this.veil.hidden ? { arrowleft: () => this.zoomed?.(-1), arrowright: () => this.zoomed?.(1), " ": () => this.unveil() } : {
      arrowdown: () => step(1), arrowup: () => step(-1), arrowright: () => left && this.open(left.name),
      a: () => this.grid.select(this.inBulk(this.grid.rows)),
      " ": () => this.grid.hovered !== null && this.zoom(this.grid.hovered), z: () => event.shiftKey || event.repeat || this.act("undo"),
    };
    const action = moves[key] ?? (this.veil.hidden && this.shortcuts[key]);
    if (!action) return;
    event.preventDefault();
    // A key that is held, or bounces, must not answer a question that nobody has seen yet.
    const again = event.repeat || (key === this.lastKey.key && event.timeStamp - this.lastKey.time < BOUNCE_MS);
    this.lastKey = { key, time: event.timeStamp };
    // Enter twice, on a selection or in a dialog, must not go on to confirm a whole category.
    if (key === "enter" && event.timeStamp < this.enterRestsUntil) return;
    this.enterRestsUntil = key === "enter" && this.picked.length ? event.timeStamp + ENTER_RESTS_MS : 0;
    if (moves[key] || !again) action();
  }

  close() {
    this.watch(false);
    this.kernel.close();
    this.pictures.forget();
    this.grid.watcher.disconnect();
    this.chart.watcher.disconnect();
  }
}

export default {
  render({ model, el }) {
    const bench = new Bench(model, el);
    return () => bench.close();
  },
};
