"use strict";
// Draws the data that page.py has put beside it. That is only ever set as text, never parsed as HTML.

const page = JSON.parse(document.getElementById("data").textContent);
const ROW_PIXELS = 18;
const ROWS_PER_CHUNK = 200; // The browser lays out only the chunks that are in view.
const MARGIN_CHARACTERS = 16;
const SPEED_STEPS = 60;

const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
const exact = new Intl.NumberFormat("en").format;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const duration = (seconds) => (seconds < 1 ? `${(1000 * seconds).toPrecision(3)} ms` : `${seconds.toFixed(2)} s`);
const greatest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function styled(element, variables) {
  for (const [name, value] of Object.entries(variables)) element.style.setProperty(`--${name}`, value);
  return element;
}

// Colours. Each group's name is its class.

const STRING = String.raw`(?<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')`;
const NUMBER = String.raw`(?<number>(?<![\w.%])\$?-?\d[\w.]*)`;
const KEYWORDS = "and|break|do|else|elseif|end|false|for|function|goto|if|in|local|nil|not|or|repeat|return|then|true|until|while";
const LUA = new RegExp(String.raw`(?<comment>--.*)|${STRING}|(?<keyword>\b(?:${KEYWORDS})\b)|${NUMBER}`, "g");
const LISTING = new RegExp(
  String.raw`(?<target>^\S+:$)|(?<comment>^;.*)|${STRING}|(?<operation>^ *[A-Za-z][\w.]*(?= |$)(?! =)|(?<= = )[a-z][\w.]*)|${NUMBER}`,
  "g",
);

function coloured(text, pattern) {
  const element = make("span", "text");
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    element.append(text.slice(end, match.index), make("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  element.append(text.slice(end));
  return element;
}

// Panes

class Pane {
  constructor({ title, note, heatUnit, isLua, rows }) {
    Object.assign(this, { title, heatUnit, pattern: isLua ? LUA : LISTING });
    this.rows = rows.map(([text, line, label, heat, depth, isHeading]) => ({ text, line, label, heat, depth, isHeading }));
    this.hottest = greatest(this.rows.map((row) => row.heat));
    this.deepest = greatest(this.rows.map((row) => row.depth));
    this.labelWidth = greatest(this.rows.map((row) => row.label.length));
    const width = greatest(this.rows.map((row) => row.text.length)) + this.labelWidth + MARGIN_CHARACTERS;
    this.scroller = styled(make("div", "rows"), { width: `${width}ch`, "label-width": `${this.labelWidth}ch` });
    for (let first = 0; first < this.rows.length; first += ROWS_PER_CHUNK) {
      const chunk = make("div", "chunk", ...this.rows.slice(first, first + ROWS_PER_CHUNK).map((row) => this.draw(row)));
      chunk.style.height = `${chunk.childElementCount * ROW_PIXELS}px`;
      this.scroller.append(chunk);
    }
    this.tally = make("output");
    this.element = make("section", "pane", make("h2", "", this.tally, title, make("small", "", note)), this.scroller);
    this.element.setAttribute("aria-label", title);
  }

  draw({ text, line, label, heat, depth, isHeading }) {
    if (isHeading) return make("div", "row heading", make("span", "text", text));
    const row = make("div", "row");
    if (line) row.dataset.line = line;
    if (this.labelWidth) row.append(make("span", "label", label));
    if (this.hottest) row.append(heat ? this.drawHeat(heat) : make("span", "heat"));
    if (depth !== null) row.append(styled(make("span", "depth", depth), { share: depth / (this.deepest || 1) }));
    row.append(coloured(text, this.pattern));
    return row;
  }

  drawHeat(heat) {
    const cell = styled(make("span", "heat warm", compact(heat)), { share: Math.sqrt(heat / this.hottest) });
    cell.title = `${exact(heat)} ${this.heatUnit}`;
    return cell;
  }

  // Brings the first of the line's hottest rows near the top, unless the reader is pointing at this pane.
  reveal(line, isPointedAt) {
    const own = this.rows.filter((row) => line && row.line === line);
    this.tally.value = line && this !== panes[0] ? `${exact(own.length)} ${own.length === 1 ? "row" : "rows"}` : "";
    if (!own.length || isPointedAt) return;
    const heat = greatest(own.map((row) => row.heat));
    const top = ROW_PIXELS * this.rows.indexOf(own.find((row) => row.heat === heat));
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + ROW_PIXELS * (own.length + 1) > scrollTop + clientHeight) {
      this.scroller.scrollTop = top - ROW_PIXELS * Math.floor(clientHeight / ROW_PIXELS / 5);
    }
  }
}

const panes = page.panes.map((pane) => new Pane(pane));
let selectedLine = 0;

function select(line, pointedAt = null) {
  selectedLine = line;
  for (const element of document.querySelectorAll(".selected")) element.classList.remove("selected");
  for (const element of document.querySelectorAll(`[data-line="${line}"]`)) element.classList.add("selected");
  for (const pane of panes) pane.reveal(line, pane.element.contains(pointedAt));
}

// Selects a line for the reader, and puts it in the address. A notebook's frame has no address of its own.
function choose(line, pointedAt = null) {
  select(line, pointedAt);
  if (window === window.top) history.replaceState(null, "", `#L${line}`);
}

const selectFromAddress = () => select(Number(/^#L(\d+)$/.exec(location.hash)?.[1] ?? page.selectedLine));

function arrange() {
  const beside = panes.slice(1).filter((pane) => !pane.element.hidden);
  const rows = beside.length > 3 ? 2 : 1;
  const columns = "minmax(0, 1.4fr)" + " minmax(0, 1fr)".repeat(Math.ceil(beside.length / rows));
  for (const pane of beside) pane.element.classList.toggle("wide", pane === beside.at(-1) && beside.length % rows > 0);
  styled(document.getElementById("panes"), { rows, columns });
}

function toggleFor(pane) {
  const button = make("button", "", pane.title);
  button.setAttribute("aria-pressed", true);
  button.addEventListener("click", () => {
    pane.element.hidden = !pane.element.hidden;
    button.setAttribute("aria-pressed", !pane.element.hidden);
    arrange();
    select(selectedLine);
  });
  return button;
}

// Charts

function showChart(id, children) {
  const section = document.getElementById(id);
  section.hidden = false;
  section.querySelector(".chart").append(...children);
}

function drawHistogram(counts) {
  const total = counts.reduce((sum, [, count]) => sum + count, 0);
  const most = greatest(counts.map(([, count]) => count));
  return counts.map(([name, count]) => {
    const bar = styled(make("div", "bar"), { share: count / most });
    const row = make("div", "opcode", make("span", "", name), bar, make("span", "", percent(count / total)));
    row.title = `${exact(count)} times`;
    return row;
  });
}

// The fuel spent in each second, over stretches long enough to be steady.
function speeds(progress) {
  const [length] = progress.at(-1);
  const shortest = length / SPEED_STEPS;
  const stretches = [];
  let [start, spent] = progress[0];
  for (const [time, fuel] of progress) {
    if (time > start && (time === length || Math.min(time - start, length - time) >= shortest)) {
      stretches.push({ start, end: time, speed: (fuel - spent) / (time - start) });
      [start, spent] = [time, fuel];
    }
  }
  return stretches;
}

function drawSpeed(progress, length) {
  const stretches = speeds(progress);
  const fastest = greatest(stretches.map(({ speed }) => speed)) || 1;
  const outline = stretches.map(({ end, speed }) => `V${1 - speed / fastest} H${end / length}`);
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 -0.03 1 1.03");
  svg.setAttribute("preserveAspectRatio", "none");
  path.setAttribute("d", `M0 1 ${outline.join(" ")} V1`);
  svg.append(path);
  return make("div", "lane speed", make("span", "", `fuel a second,\nat most ${compact(fastest)}`), svg);
}

const endOf = ({ start, seconds, installed }) => installed || start + seconds;

function drawTimeline({ progress, compilations }) {
  const length = greatest([progress.at(-1)[0], ...compilations.map(endOf)]) || 1;
  const axis = make("div", "axis", ...[0, length / 2, length].map((time) => make("span", "", time && duration(time))));
  const lanes = compilations.map((span) => {
    const { label, line, start, seconds, installed_fuel: fuel } = span;
    const bar = styled(make("div", "bar"), { start: start / length, share: (endOf(span) - start) / length });
    const lane = make("div", "lane compilation", make("span", "", label), make("div", "", bar));
    lane.title = `${label}: begun at ${duration(start)}, compiled in ${duration(seconds)} of processor time, `
      + `and installed at ${duration(endOf(span))}, after ${exact(fuel)} fuel`;
    if (line) lane.dataset.line = line;
    return lane;
  });
  return [drawSpeed(progress, length), make("div", "lane", make("span"), axis), ...lanes];
}

// The page

document.getElementById("title").append(page.title);
for (const [label, value] of page.facts) {
  document.getElementById("facts").append(make("div", "", make("dt", "", label), make("dd", "", value)));
}
if (page.problem) {
  const [message, ...details] = page.problem.split("\n");
  document.getElementById("problem").hidden = false;
  document.querySelector("#problem summary").append(message);
  document.querySelector("#problem pre").append(details.join("\n"));
}
if (page.histogram.length) showChart("histogram", drawHistogram(page.histogram));
if (page.timeline) {
  const { engine, progress, compilations: { length } } = page.timeline;
  const compiled = length ? `${length} ${length === 1 ? "compilation" : "compilations"}` : "nothing was compiled";
  document.querySelector("#timeline small").append(`${duration(progress.at(-1)[0])} on the ${engine} engine; ${compiled}`);
  showChart("timeline", drawTimeline(page.timeline));
}
document.getElementById("panes").append(...panes.map((pane) => pane.element));
document.getElementById("toggles").append(...panes.slice(1).map(toggleFor));
arrange();
selectFromAddress();

window.addEventListener("hashchange", selectFromAddress);

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-line]");
  if (target) choose(Number(target.dataset.line), target);
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const lines = panes[0].rows.map((row) => row.line).filter((line) => line && (line - selectedLine) * step > 0);
  if (lines.length) choose(lines.at(step > 0 ? 0 : -1));
  event.preventDefault();
});
