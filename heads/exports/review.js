const NONE = "none";
const CARDS_AT_ONCE = 48;
const $ = (selector, within = document) => within.querySelector(selector);

const { classes, recordings, items, key } = JSON.parse($("#review").textContent);
const previews = $("#previews").textContent.split("\n");
const recordingAt = new Map(recordings.map((recording) => [recording.path, recording]));
items.forEach((item, number) => (item.number = number));
const moments = items.filter((item) => item.kind === "moment");
const suspects = items.filter((item) => item.kind === "example" && item.other);

// The user's label for each item that they have decided, by its number.
const decisions = JSON.parse(localStorage.getItem(`morn ${key}`)) ?? {};
const undone = [];
let listed = [];

const labelOf = (item) => decisions[item.number] ?? item.label ?? NONE;
const colourOf = (label) => (classes.includes(label) ? `oklch(68% 0.15 ${classes.indexOf(label) * 137.5 + 250})` : "gray");
const clock = (seconds) => `${Math.floor(seconds / 60)}:${(Math.floor((seconds % 60) * 10) / 10).toFixed(1).padStart(4, "0")}`;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function noteOn(item) {
  if (item.number in decisions) {
    return labelOf(item) === (item.label ?? NONE) ? "accepted" : `corrected, was ${item.label ?? NONE}`;
  }
  if (item.kind === "example") return `looks like ${item.other}`;
  return item.label === null ? `nearest: ${item.other}` : "to review";
}

function paint(item) {
  const label = labelOf(item);
  for (const part of [item.card, item.mark]) part?.style.setProperty("--colour", colourOf(label));
  item.mark?.classList.toggle("background", label === NONE);
  if (!item.card) return;
  item.card.classList.toggle("decided", item.number in decisions);
  $(".label", item.card).textContent = label === NONE ? "none of these" : label;
  $(".note", item.card).textContent = noteOn(item);
}

function showProgress() {
  const decided = moments.filter((item) => item.number in decisions).length;
  $("#progress").textContent = `${decided} of ${moments.length} moments reviewed`;
}

function record(item, label) {
  if (label === undefined) delete decisions[item.number];
  else decisions[item.number] = label;
  paint(item);
  showProgress();
  localStorage.setItem(`morn ${key}`, JSON.stringify(decisions));
}

function decide(item, label) {
  undone.push([item, decisions[item.number]]);
  record(item, label);
  move(item, 1);
}

function undo() {
  if (!undone.length) return;
  const [item, label] = undone.pop();
  record(item, label);
  focusOn(item);
}

function cardOf(item) {
  if (item.card) return item.card;
  const card = (item.card = $("#card").content.firstElementChild.cloneNode(true));
  const times = item.end === null ? "" : `${clock(item.start ?? 0)}–${clock(item.end)} · `;
  card.item = item;
  card.style.setProperty("--seconds", `${item.end === null ? 2 : Math.min(3, item.end - item.start)}s`);
  card.style.setProperty("--aspect", recordingAt.get(item.path)?.aspect ?? "");
  if (previews[item.number]) $("img", card).src = `data:image/jpeg;base64,${previews[item.number]}`;
  $(".score", card).textContent = item.score?.toFixed(2) ?? "";
  Object.assign($(".place", card), { textContent: times + item.name.split(/[\\/]/).at(-1), title: item.name });
  $(".accept", card).onclick = () => decide(item, item.label ?? NONE);
  $(".reject", card).onclick = () => decide(item, NONE);
  $("select", card).onchange = ({ target }) => {
    const label = classes[target.selectedIndex - 1];
    target.selectedIndex = 0;
    decide(item, label);
  };
  paint(item);
  return card;
}

// Cards are made as they are reached, so the page opens at once however many there are.
function showCards(count) {
  const cards = $("#moments .cards");
  cards.append(...listed.slice(cards.childElementCount, count).map(cardOf));
  $("#more").textContent = listed.length ? "" : "Nothing was found.";
}

function list() {
  const wanted = $("#filter").selectedOptions[0];
  listed = moments.filter((item) => !wanted.index || labelOf(item) === wanted.value);
  if ($("#order").value === "time") listed.sort((a, b) => a.name.localeCompare(b.name) || a.start - b.start);
  $("#moments .cards").replaceChildren();
  showCards(CARDS_AT_ONCE);
}

function focusOn(item) {
  if (item.kind === "moment" && !listed.includes(item)) {
    $("#filter").selectedIndex = 0;
    list();
  }
  showCards(listed.indexOf(item) + 1);
  item.card.focus();
}

function move(item, steps) {
  const all = [...suspects, ...listed];
  focusOn(all[all.indexOf(item) + steps] ?? item);
}

function drawTimelines() {
  const byPath = Map.groupBy(moments, (item) => item.path);
  for (const { path, name, seconds } of recordings) {
    const track = element("div", { className: "track" });
    for (const item of byPath.get(path) ?? []) {
      item.mark = element("i", { title: `${clock(item.start)} ${item.label ?? NONE}`, onclick: () => focusOn(item) });
      item.mark.style.left = `${(100 * item.start) / seconds}%`;
      item.mark.style.width = `${(100 * (item.end - item.start)) / seconds}%`;
      paint(item);
      track.append(item.mark);
    }
    $("#timelines").append(element("p", {}, element("span", {}, name), element("span", {}, clock(seconds))), track);
  }
}

// The examples and the decided moments, as --support reads them. A later decision on the same span wins.
function corrections() {
  const cell = (text) => `"${(/^\s*[=+@-]/.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
  const kept = [...items.filter((item) => item.kind === "example"), ...moments.filter((item) => item.number in decisions)];
  const rows = new Map(
    kept.map((item) => [
      JSON.stringify([item.path, item.start, item.end]),
      [cell(item.path), cell(labelOf(item)), item.start, item.end].join(),
    ]),
  );
  return `\ufeffpath,label,start,end\n${[...rows.values()].join("\n")}\n`;
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const item = event.target.closest(".card")?.item;
  const pressed = event.key.toLowerCase();
  const steps = { arrowright: 1, j: 1, arrowleft: -1, k: -1 }[pressed];
  const label = item && ({ a: item.label ?? NONE, r: NONE }[pressed] ?? classes[pressed - 1]);
  if (pressed === "u") undo();
  else if (steps && item) move(item, steps);
  else if (steps) $(".cards .card")?.focus();
  else if (label) decide(item, label);
  else return;
  event.preventDefault();
}

classes.forEach((name, place) => {
  $("select", $("#card").content).append(new Option(name));
  $("#filter").append(new Option(name, name));
  const entry = element("span", {}, place < 9 ? element("kbd", {}, place + 1) : "", ` ${name}`);
  entry.style.setProperty("--colour", colourOf(name));
  $("#legend").append(entry, " ");
});
$("#filter").append(new Option("none of these", NONE));
$("#suspects").hidden = !suspects.length;
$("#suspects .cards").append(...suspects.map(cardOf));
$("#order").onchange = $("#filter").onchange = list;
$("#download").onclick = () => {
  const href = URL.createObjectURL(new Blob([corrections()], { type: "text/csv" }));
  element("a", { href, download: "corrections.csv" }).click();
};
document.addEventListener("keydown", onKey);
document.addEventListener("scroll", () => {
  if ($("#more").getBoundingClientRect().top < 2 * innerHeight) showCards($("#moments .cards").childElementCount + CARDS_AT_ONCE);
});
drawTimelines();
list();
showProgress();
$(".cards .card")?.focus({ preventScroll: true });
