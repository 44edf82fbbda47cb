// The parts of the page. Users' text only ever becomes text nodes and attribute values, never markup.
"use strict";

const colours = new Map([...screening.classes, ...screening.grades]);
const whole = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const decimal = (value) => value?.toFixed(2) ?? "–";
const SECTIONS = {
  under: ["Highest scores", "Nothing was flagged. These are under the operating point."],
  uncertain: ["Most uncertain", "Your labels for these would teach the model the most."],
  hard: ["Likely false alarms", "Scored high on a slide declared negative. Relabel those that are normal."],
};

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child !== false && child != null));
  return element;
}
const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function tinted(element, label) {
  element.style.setProperty("--colour", colours.has(label) ? `rgb(${colours.get(label)})` : "");
  return element;
}
const dot = (label) => tinted(html("i", { class: "dot" }), label);
const problemBadge = (text) => html("span", { class: "badge problem clipped" }, `⚠ ${text}`);

/** What the slide is, in one word. Only a screened slide that has a grade can look negative. */
function verdict(slide) {
  return slide.status === "screened" ? gradeBadge(slide.grade) : problemBadge(slide.status);
}

function gradeBadge(grade) {
  if (grade === null) return html("span", { class: "badge none" }, "no grade");
  return tinted(html("span", { class: "badge clipped", title: grade }, grade), grade);
}

function totalsView(slides) {
  const problems = ["inadequate", "unreadable"].map((status) => {
    const count = slides.filter((slide) => slide.status === status).length;
    return count ? problemBadge(`${whole(count)} ${status}`) : "";
  });
  return [counted(slides.length, "slide"), ...problems];
}

function worklistRow(slide, number) {
  const graded = slide.status === "inadequate" && slide.grade !== null ? `${slide.grade} · ` : "";
  const detail = slide.status === "unreadable" ? slide.problem : `${graded}${whole(slide.flagged)} flagged`;
  // A long path loses its start, since slides differ at the end.
  const name = html("b", { class: "clipped", dir: "rtl" }, html("bdi", {}, slide.slide));
  return html(
    "a",
    { class: "slide", href: `#${number + 1}`, title: `${slide.slide}\n${slide.problem}`.trim(), tabindex: -1 },
    html("span", {}, html("small", {}, number + 1), name, html("small", { class: "progress" })),
    html("span", {}, verdict(slide), html("small", { class: "clipped" }, detail)),
  );
}

function headingView(slide) {
  const warning = {
    unreadable: "Unreadable: this slide was not screened, and has no result. ",
    inadequate: "Inadequate: this slide cannot be called negative. ",
  }[slide.status];
  const alsoGraded = slide.status === "inadequate" && slide.grade !== null;
  const scan = [
    slide.uri,
    slide.size.length && `${slide.size.map(whole).join(" × ")} px`,
    slide.mpp && `${+slide.mpp.toFixed(3)} µm/px`,
  ];
  return [
    html("h2", {}, slide.slide, verdict(slide), alsoGraded && gradeBadge(slide.grade)),
    html("p", { class: "quiet" }, scan.filter(Boolean).join(" · ")),
    warning ? html("p", { class: "warning" }, html("b", {}, warning), slide.problem) : "",
  ];
}

function table(header, rows) {
  const line = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return rows.length ? html("table", {}, header && line("th", header), ...rows.map((row) => line("td", row))) : "";
}

function profileView(slide) {
  if (slide.status === "unreadable") return [];
  const facts = [
    ["Declared as", slide.label],
    ["Flagged", whole(slide.flagged)],
    ["Squamous cells, estimated", whole(slide.squamous_cells)],
    ["Abnormal to normal", slide.abnormal_to_normal?.toPrecision(2)],
    ["Suspicion", decimal(slide.suspicion)],
  ];
  const areas = new Map(Object.entries(slide.nuclear_areas));
  const classes = Object.entries(slide.counts).reverse().map(([name, count]) => {
    const [low, median, high] = ["p5", "p50", "p95"].map((percentile) => areas.get(name)?.[percentile]?.toFixed(0));
    const area = areas.size ? [median ? `${median} (${low}–${high})` : "–"] : [];
    return [html("span", {}, dot(name), name), whole(count), ...area];
  });
  const evidence = Object.entries(slide.evidence);
  return [
    table(false, facts.filter(([, value]) => value != null)),
    table(["Class", "Count", ...(areas.size ? ["Nucleus µm² (5–95 %)"] : [])], classes),
    table(
      ["Cut-off", ...evidence.map(([cutOff]) => cutOff)],
      evidence.length ? [["Evidence", ...evidence.map(([, value]) => decimal(value))]] : [],
    ),
  ];
}

/** The longest round length within a quarter of the view, in its lower left corner. */
function scaleBar([x, y, width, height], micronsPerUnit, textSize) {
  if (!micronsPerUnit) return null;
  const most = (width * micronsPerUnit) / 4;
  const power = 10 ** Math.floor(Math.log10(most));
  const microns = [5, 2, 1].find((step) => step * power <= most) * power;
  const [length, pad] = [microns / micronsPerUnit, textSize / 2];
  const [left, bottom, room] = [x + pad, y + height - pad, Math.max(length, 4 * textSize) + 2 * pad];
  const text = microns < 1000 ? `${microns} µm` : `${microns / 1000} mm`;
  return svg(
    "g",
    { class: "scale" },
    svg("rect", { x: left, y: bottom - 4 * pad, width: room, height: 4 * pad }),
    svg("path", { d: `M${left + (room - length) / 2} ${bottom - 0.8 * pad}h${length}` }),
    svg("text", { x: left + room / 2, y: bottom - 1.7 * pad, "font-size": textSize }, text),
  );
}

function markerView(gallery, cell) {
  const [x0, y0, x1, y1] = cell.box;
  const place = { cx: (x0 + x1) / 2, cy: (y0 + y1) / 2, r: Math.max(...gallery.size) / 85 };
  const title = svg("title", {}, `${cell.suggested} ${decimal(cell.score)}`);
  return tinted(svg("circle", { class: cell.flagged ? "marker" : "marker under", ...place }, title), cell.suggested);
}

function overviewView(slide, gallery, markers) {
  const [width, height] = gallery.size;
  const layer = (name, kind) =>
    svg("image", { class: kind, href: `${slide.folder}/${name}`, width, height, preserveAspectRatio: "none" });
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Overview of the slide" },
    layer("overview.jpg", "scan"),
    layer("heat.png", "heat"),
    scaleBar([0, 0, width, height], slide.mpp, Math.max(width, height) / 28),
    ...markers.toReversed(), // The most severe on top.
  );
}

/** The cell's part of its sheet. Close up, all cells that fit are at one scale, so that their sizes compare. */
function cellPicture(slide, gallery, cell, closeUp, withScale) {
  const [x0, y0, x1, y1] = cell.outline;
  const usual = slide.mpp ? (48 * cell.zoom) / slide.mpp : gallery.side / 3;
  const side = closeUp ? Math.min(gallery.side, Math.max(usual, 1.3 * (x1 - x0), 1.3 * (y1 - y0))) : gallery.side;
  const view = [(gallery.side - side) / 2, (gallery.side - side) / 2, side, side];
  const [[left, top], [width, height]] = [cell.corner, cell.sheetSize];
  // Corners only, which hide little of the cell.
  const arm = Math.min(x1 - x0, y1 - y0) / 6;
  const corners = [[x0, y0, 1, 1], [x1, y0, -1, 1], [x1, y1, -1, -1], [x0, y1, 1, -1]];
  const d = corners.map(([x, y, right, down]) => `M${x + right * arm} ${y}H${x}v${down * arm}`).join("");
  return svg(
    "svg",
    { viewBox: view.join(" "), role: "img", "aria-label": "The cell" },
    svg("image", { href: `${slide.folder}/${cell.sheet}`, x: -left, y: -top, width, height }),
    svg("path", { class: "outline", d }),
    withScale && scaleBar(view, slide.mpp / cell.zoom, side / 32),
  );
}

function sectionView({ kind, name, total, rows }, cards) {
  const share = total > rows.length ? `the ${rows.length} highest of ${whole(total)}` : whole(total);
  const [title, remark] = SECTIONS[kind] ?? [name, `${share} flagged`];
  const heading = html("h3", {}, kind === "class" && dot(name), `${title} `, html("small", {}, remark));
  return html("section", { class: kind }, heading, html("div", { class: "cards" }, ...cards));
}

function captionCard(card, cell, label) {
  const sign = label === IGNORE ? "✕" : label === cell.suggested ? "✓" : "→";
  const text = label === undefined ? cell.suggested : `${sign} ${label}`;
  card.classList.toggle("decided", label !== undefined);
  card.classList.toggle("ignored", label === IGNORE);
  const parts = [html("span", { class: "clipped", title: text }, text), html("span", {}, decimal(cell.score))];
  tinted(card, label).lastChild.replaceChildren(...parts);
}

function cellFacts(cell, label) {
  const [x0, y0, x1, y1] = cell.box;
  const facts = [
    `Score ${decimal(cell.score)}${cell.flagged ? "" : ", under the operating point"}`,
    cell.area !== null && `nucleus ${cell.area} µm²`,
    `at ${Math.round((x0 + x1) / 2)}, ${Math.round((y0 + y1) / 2)} px`,
  ];
  const yours = label === undefined ? html("small", {}, "not reviewed") : html("span", {}, "· You: ", dot(label), label);
  return [
    html("h3", {}, "Model: ", dot(cell.suggested), cell.suggested, " ", yours),
    html("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    html("p", { class: "quiet" }, cell.likeliest.map(([name, share]) => `${name} ${decimal(share)}`).join(" · ")),
  ];
}
