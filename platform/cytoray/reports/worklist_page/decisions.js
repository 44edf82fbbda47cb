// The reader's decisions: kept in the browser, saved as a table, and loaded from one.
"use strict";

const IGNORE = "ignore";
const FORMULA = /^[=+\-@\t\r]/;

class Decisions {
  #history = [];
  #bySlide = new Map();

  /** `changed(slide)` follows every change, and `unkept()` each that the browser would not store. */
  constructor(changed, unkept) {
    Object.assign(this, { changed, unkept });
    // Another tab of this page would otherwise overwrite what was decided here.
    addEventListener("storage", ({ key }) => {
      const slide = screening.slides.find((each) => this.#key(each) === key);
      if (slide && this.#bySlide.delete(slide)) changed(slide);
    });
  }

  /** All pages opened from files share one store, so the folder is part of the key. */
  #key(slide) {
    return `cytoray:${location.pathname}:${slide.key}`;
  }

  /** By box, since one cell may be in several sections. */
  of(slide) {
    if (!this.#bySlide.has(slide)) {
      let kept = null;
      try {
        kept = JSON.parse(localStorage.getItem(this.#key(slide)));
      } catch {
        // Storage is blocked, which the first decision reports.
      }
      this.#bySlide.set(slide, new Map(kept));
    }
    return this.#bySlide.get(slide);
  }

  label(slide, cell) {
    return this.of(slide).get(cell.box.join())?.label;
  }

  get count() {
    return screening.slides.reduce((sum, slide) => sum + this.of(slide).size, 0);
  }

  /** Without a label, the cell is undecided again. */
  decide(slide, { box, suggested, score }, label, place) {
    const decision = label === undefined ? undefined : { label, suggested, score };
    this.#history.push({ place, before: this.#apply([[slide, box.join(), decision]]) });
  }

  /** The step that was taken back, if there was one. */
  undo() {
    const step = this.#history.pop();
    if (step) this.#apply(step.before.reverse());
    return step;
  }

  #apply(changes) {
    const before = changes.map(([slide, box, decision]) => {
      const decided = this.of(slide);
      const was = decided.get(box);
      if (decision) decided.set(box, decision);
      else decided.delete(box);
      return [slide, box, was];
    });
    for (const slide of new Set(changes.map(([slide]) => slide))) {
      this.changed(slide);
      try {
        localStorage.setItem(this.#key(slide), JSON.stringify([...this.of(slide)]));
      } catch {
        this.unkept();
      }
    }
    return before;
  }

  toTable() {
    const rows = screening.slides.flatMap((slide) =>
      [...this.of(slide)].map(([box, decision]) => {
        const [x0, y0, x1, y1] = box.split(",").map(Number);
        const row = { slide: slide.uri, mpp: slide.mpp, group: slide.group, x0, y0, x1, y1, ...decision };
        return screening.columns.map((column) => row[column] ?? "");
      }),
    );
    // The byte order mark tells Excel that it is UTF-8.
    return `\ufeff${[screening.columns, ...rows].map((row) => `${row.map(formatCell).join()}\n`).join("")}`;
  }

  /** Adds a saved table's decisions as one step. Throws, and changes nothing, if a row cannot be read. */
  load(text) {
    const slides = new Map(screening.slides.map((slide) => [slide.uri, slide]));
    const labels = new Map([IGNORE, ...screening.classes.map(([name]) => name)].map((name) => [fold(name), name]));
    const number = (cell) => (cell ? Number(cell.replace(",", ".")) : NaN);
    const rows = parseTable(text).filter((row) => row.label);
    const changes = rows.filter((row) => slides.has(row.slide)).map((row) => {
      const box = [row.x0, row.y0, row.x1, row.y1].map(number);
      if (!box.every(Number.isFinite)) throw new Error(`a box on ${row.slide} is not four numbers`);
      const label = labels.get(fold(row.label)) ?? row.label;
      const score = Number.isFinite(number(row.score)) ? number(row.score) : null;
      return [slides.get(row.slide), box.map((edge) => +edge.toFixed(1)).join(), { label, suggested: row.suggested, score }];
    });
    if (changes.length) this.#history.push({ before: this.#apply(changes) });
    return { loaded: changes.length, foreign: rows.length - changes.length };
  }
}

function fold(name) {
  return name.toLowerCase().replace(/[^\p{L}\p{N}+?<>]/gu, "");
}

/** As `format_table` writes it: text that a spreadsheet would run as a formula starts with an apostrophe. */
function formatCell(cell) {
  if (typeof cell !== "string") return cell;
  const text = FORMULA.test(cell) ? `'${cell}` : cell;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Rows by column, also after a spreadsheet has saved the table with semicolons or tabs. */
function parseTable(text) {
  const separator = /x0"?([,;\t])/i.exec(text)?.[1] ?? ",";
  const pattern = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "gy");
  const lines = [[]];
  for (const [, quoted, bare, end] of text.matchAll(pattern)) {
    const cell = (quoted?.replaceAll('""', '"') ?? bare).trim();
    lines.at(-1).push(cell[0] === "'" && FORMULA.test(cell.slice(1)) ? cell.slice(1) : cell);
    if (end !== separator) lines.push([]);
  }
  const needed = ["slide", "x0", "y0", "x1", "y1", "label"];
  const top = lines.findIndex((line) => needed.every((column) => line.map(fold).includes(column)));
  if (top < 0) throw new Error(`it has no header with the columns ${needed.join(", ")}`);
  const header = lines[top].map(fold);
  return lines.slice(top + 1).map((line) => Object.fromEntries(header.map((column, at) => [column, line[at]])));
}
