// Which slide and cell are open, and what the keys and buttons do.
"use strict";

const CLASS_KEYS = "0123456789qwertydfgjkcvbi"; // The letters that no command has.
const byId = (id) => document.getElementById(id);
const { slides } = screening;
const rows = new Map(slides.map((slide, number) => [slide, worklistRow(slide, number)]));
const decisions = new Decisions(showDecisions, () => (unkept = true));
/** `entries` are the gallery's cards in order, and `at` is the selected one. */
let view = { slide: null, gallery: null, entries: [], at: 0 };
let [closeUp, unkept] = [false, false];

function say(text, bad = false) {
  byId("message").textContent = unkept ? "This browser does not keep your decisions. Save before you leave." : text;
  byId("message").classList.toggle("bad", bad || unkept);
}

function markCurrent(container, element) {
  container.querySelector("[aria-current]")?.removeAttribute("aria-current");
  element.setAttribute("aria-current", "true");
}

function loadGallery(slide) {
  return new Promise((resolve) => {
    const script = html("script", { src: `${slide.folder}/${screening.gallery}` });
    script.onload = script.onerror = () => {
      script.remove();
      resolve(script.gallery);
    };
    document.head.append(script);
  });
}

async function openSlide(slide, at) {
  const opened = (view = { slide, gallery: null, entries: [], at: 0 });
  history.replaceState(null, "", `#${slides.indexOf(slide) + 1}`);
  markCurrent(byId("worklist"), rows.get(slide));
  rows.get(slide).scrollIntoView({ block: "nearest" });
  byId("heading").replaceChildren(...headingView(slide));
  byId("profile").replaceChildren(...profileView(slide));
  byId("gallery").replaceChildren();
  byId("overview").hidden = byId("inspector").hidden = true;
  document.querySelector("main").scrollTop = 0;
  say("");
  if (slide.status === "unreadable") return;
  const gallery = await loadGallery(slide);
  if (view !== opened) return; // The reader has moved on meanwhile.
  if (!gallery) {
    const text = `The pictures of this slide are missing. Keep the folder ${slide.folder} beside this page.`;
    return byId("gallery").append(html("p", { class: "warning" }, text));
  }
  showGallery(slide, gallery);
  const undecided = view.entries.findIndex(({ cell }) => decisions.label(slide, cell) === undefined);
  select(at ?? undecided, at !== undefined);
}

function showGallery(slide, gallery) {
  view.gallery = gallery;
  for (const [name, colour] of gallery.colours) colours.set(name, colour);
  const markers = new Map();
  const sections = gallery.sections.map((section) => {
    const cards = section.rows.map((row) => {
      const [cell, at] = [gallery.cells[row], view.entries.length];
      const picture = cellPicture(slide, gallery, cell, true, false);
      const card = html("button", { class: "card", tabindex: -1 }, picture, html("span", {}));
      card.onclick = () => select(at);
      if (!markers.has(row)) markers.set(row, Object.assign(markerView(gallery, cell), { onclick: card.onclick }));
      view.entries.push({ cell, card, marker: markers.get(row) });
      return card;
    });
    return sectionView(section, cards);
  });
  byId("map").replaceChildren(overviewView(slide, gallery, [...markers.values()]));
  byId("overview").hidden = false;
  byId("gallery").replaceChildren(...(sections.length ? sections : [html("h3", {}, "The model found no cell to show.")]));
  showDecisions(slide);
}

function select(at, scroll = true) {
  if (!view.entries.length) return;
  view.at = Math.max(0, Math.min(at, view.entries.length - 1));
  const { card, marker } = view.entries[view.at];
  markCurrent(byId("gallery"), card);
  markCurrent(byId("map"), marker);
  marker.parentNode.append(marker);
  if (scroll) card.scrollIntoView({ block: "nearest" });
  showCell();
}

function showCell() {
  const cell = view.entries[view.at]?.cell;
  if (!cell) return;
  const label = decisions.label(view.slide, cell);
  const picture = cellPicture(view.slide, view.gallery, cell, closeUp, true);
  picture.onclick = commands.z;
  byId("cell").replaceChildren(picture, ...cellFacts(cell, label));
  screening.classes.forEach(([name], at) => byId("classes").children[at].setAttribute("aria-pressed", name === label));
  byId("inspector").hidden = false;
}

function showProgress(slide) {
  const count = decisions.of(slide).size;
  rows.get(slide).querySelector(".progress").textContent = count ? `✓ ${whole(count)}` : "";
}

function showDecisions(slide) {
  showProgress(slide);
  byId("tally").textContent = counted(decisions.count, "decision");
  if (slide !== view.slide) return;
  for (const { card, cell } of view.entries) captionCard(card, cell, decisions.label(slide, cell));
  showCell();
}

/** `choose(cell)` gives the label, or nothing to clear it. */
function decide(choose) {
  const { slide, entries, at } = view;
  if (!entries.length) return;
  const label = choose(entries[at].cell);
  decisions.decide(slide, entries[at].cell, label, { slide, at });
  const last = label !== undefined && at === entries.length - 1;
  say(last ? "That was this slide's last cell. N opens the next slide." : "");
  if (label !== undefined) select(at + 1);
}

function undo() {
  const step = decisions.undo();
  if (step?.place?.slide === view.slide) select(step.place.at);
  else if (step?.place) openSlide(step.place.slide, step.place.at);
  say(step ? "Undone." : "Nothing to undo.");
}

/** To the nearest card in the row above or below, which may be in another section. */
function moveRow(direction) {
  const places = view.entries.map(({ card }, at) => ({ at, x: card.offsetLeft, y: card.offsetTop * direction }));
  const here = places[view.at];
  const beyond = places.filter(({ y }) => y > here.y);
  beyond.sort((a, b) => a.y - b.y || Math.abs(a.x - here.x) - Math.abs(b.x - here.x));
  if (beyond.length) select(beyond[0].at);
  else if (direction < 0) document.querySelector("main").scrollTop = 0;
}

function moveSlide(direction) {
  const ordered = direction > 0 ? slides : slides.toReversed();
  const next = ordered.slice(ordered.indexOf(view.slide) + 1).find((slide) => !rows.get(slide).hidden);
  if (next) openSlide(next);
  else say(`This is the ${direction > 0 ? "last" : "first"} slide.`);
}

function save() {
  if (!decisions.count) return say("No cell has been reviewed yet.", true);
  const href = URL.createObjectURL(new Blob([decisions.toTable()], { type: "text/csv" }));
  html("a", { href, download: "reviewed.csv" }).click();
  say(`Downloading reviewed.csv, with ${counted(decisions.count, "decision")}.`);
}

async function load() {
  const [file] = byId("file").files;
  if (!file) return;
  try {
    const { loaded, foreign } = decisions.load(await file.text());
    const leftOut = foreign ? ` Left out ${counted(foreign, "row")} of slides that are not in this worklist.` : "";
    say(`Loaded ${counted(loaded, "decision")}.${leftOut}`, foreign > 0);
  } catch (error) {
    say(`${file.name} was not loaded: ${error.message}.`, true);
  }
  byId("file").value = ""; // So that the same file can be chosen again.
}

function filter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  for (const [slide, row] of rows) {
    const grade = slide.grade ?? (slide.status === "screened" ? "no grade" : "");
    row.hidden = !`${slide.slide}\n${slide.status}\n${grade}`.toLowerCase().includes(wanted);
  }
}

const commands = {
  arrowright: () => select(view.at + 1),
  arrowleft: () => select(view.at - 1),
  arrowdown: () => moveRow(1),
  arrowup: () => moveRow(-1),
  n: () => moveSlide(1),
  p: () => moveSlide(-1),
  a: () => decide((cell) => cell.suggested),
  x: () => decide(() => IGNORE),
  delete: () => decide(() => undefined),
  backspace: () => commands.delete(),
  u: undo,
  z: () => {
    closeUp = !closeUp;
    showCell();
  },
  o: () => document.body.classList.toggle("plain"),
  h: () => byId("heat").click(),
  m: () => byId("markers").click(),
  s: save,
  l: () => byId("file").click(),
  "/": () => byId("filter").select(),
};

function press(event) {
  const key = event.key.toLowerCase();
  if (event.target === byId("filter")) {
    if (key === "enter" || key === "escape") event.target.blur();
    const first = key === "enter" && slides.find((slide) => !rows.get(slide).hidden);
    if (first) openSlide(first);
    return;
  }
  const command = event.ctrlKey || event.metaKey ? { s: save, z: undo }[key] : !event.altKey && commands[key];
  if (!command) return;
  event.preventDefault();
  // A key that is held down must not label cells that nobody has seen.
  if (!event.repeat || /^(arrow.*|n|p)$/.test(key)) command();
}

function openFromAddress() {
  const slide = slides[Number(location.hash.slice(1)) - 1] ?? slides[0];
  if (slide) openSlide(slide);
  else byId("heading").append(html("h2", {}, "No slide was screened."));
}

screening.classes.forEach(([name], at) => {
  const key = CLASS_KEYS[at];
  const button = tinted(html("button", {}, key && html("kbd", {}, key.toUpperCase()), ` ${name}`), name);
  button.onclick = () => decide(() => name);
  if (key) commands[key] = button.onclick;
  byId("classes").append(button);
});
for (const [id, key] of Object.entries({ accept: "a", ignore: "x", clear: "delete", undo: "u", save: "s", load: "l" })) {
  byId(id).onclick = commands[key];
}
byId("file").onchange = load;
byId("filter").oninput = filter;
addEventListener("keydown", press);
addEventListener("hashchange", openFromAddress);
addEventListener("beforeunload", (event) => unkept && event.preventDefault());
byId("totals").append(...totalsView(slides));
for (const [slide, row] of rows) {
  showProgress(slide);
  byId("worklist").append(row);
}
byId("tally").textContent = counted(decisions.count, "decision");
openFromAddress();
