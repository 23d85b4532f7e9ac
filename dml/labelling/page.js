// The page of `dml label`. Names reach the document only as text nodes.
"use strict";

const $ = id => document.getElementById(id);
const tab = sessionStorage.tab ??= String(Math.random());
const number = value => value.toLocaleString("en");
const percent = share => `${Math.round(100 * share)}%`;

let state = {classes: []};
let cards = [];  // the questions on the screen; an answered one is `done`
let current = 0;
let selected = new Set();
let renaming = false;
let queue = Promise.resolve();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const named = text => element("bdi", {}, text);
const listed = labels => named(labels.join(", ") || "no label");
const imageUrl = (card, side) => `image?${new URLSearchParams({path: card.path, side})}`;
const shortPath = card => card.path.replace(`${state.root}/`, "");

function say(text) {
  $("message").textContent = text ?? "";
  $("message").hidden = !text;
}

async function call(path, body) {
  const post = {method: "POST", headers: {"Content-Type": "application/json"}};
  const response = await fetch(path, body && {...post, body: JSON.stringify({tab, ...body})})
    .catch(() => { throw Error("dml label has stopped, so that was not saved. Start it again."); });
  const result = await response.json().catch(() => ({detail: "That failed. See the terminal."}));
  if (!response.ok) throw Error(result.detail);
  state = {...state, ...result};
  return result;
}

// Actions run one after the other, so that keys typed ahead reach the right images. One that was
// meant for a screen that has gone meanwhile is dropped.
function act(action) {
  const meantFor = cards;
  queue = queue.then(async () => {
    if (cards !== meantFor && action !== undo) return;
    say(state.problem);
    await action();
  }).catch(error => say(error.message)).then(draw);
}

async function nextBatch() {
  cards = (await call("batch")).questions;
  current = 0;
  selected = new Set();
  $("grid").replaceChildren(...cards.map(makeCard));
  scrollTo(0, 0);
}

function targets() {
  return selected.size ? [...selected] : cards.slice(current, current + 1);
}

// Multi-label images collect their labels as a draft, until they are accepted.
const proposal = card => card.draft ?? (card.done ? card.labels : card.suggested ?? card.labels);

async function answer(pairs) {
  if (!pairs.length) return;
  await call("answers", {answers: Object.fromEntries(pairs.map(([card, labels]) => [card.path, labels]))});
  for (const [card, labels] of pairs) {
    Object.assign(card, {done: true, skipped: !labels, labels: labels ?? card.labels, draft: undefined});
  }
  selected.clear();
  const open = [...cards.keys()].filter(index => !cards[index].done);
  if (!open.length) {
    draw();
    return nextBatch();
  }
  moveTo(open.find(index => index >= current) ?? open[0]);
}

function give(name, to = targets()) {
  if (!state.multilabel) return answer(to.map(card => [card, [name]]));
  const allHaveIt = to.every(card => proposal(card)?.includes(name));
  for (const card of to) {
    card.draft = [...(proposal(card) ?? []).filter(each => each !== name), ...(allHaveIt ? [] : [name])];
    card.done = false;
  }
}

function accept(to = targets()) {
  const pairs = to.map(card => [card, proposal(card)]);
  const known = pairs.filter(([, labels]) => labels);
  if (to.length && !known.length) throw Error(`This image has no suggestion. Choose its ${state.multilabel ? "classes, or none of these" : "class"}.`);
  return answer(known);
}

const acceptable = () => cards.filter(card => !card.done && (card.draft ?? card.suggested));
const acceptAll = () => accept(acceptable());
const skip = () => answer(targets().map(card => [card, null]));

async function undo() {
  const {undone} = await call("undo", {});
  if (!undone) throw Error("There is nothing to undo.");
  if (!undone.length) return nextBatch();  // it was a renaming, or has been answered again
  const back = undone.map(each => {
    const shown = cards.find(card => card.path === each.path);
    return Object.assign(shown ?? each, {labels: each.labels, done: false, skipped: false});
  });
  const earlier = back.filter(card => !cards.includes(card));
  cards.unshift(...earlier);
  $("grid").prepend(...earlier.map(makeCard));
  moveTo(cards.indexOf(back[0]));
}

async function addClass(typed) {
  const {name} = await call("classes", {name: typed});
  return give(name);
}

async function rename(old) {
  renaming = false;
  const typed = prompt("The new name. With that of another class, the two become one.", old);
  if (typed === null || typed === old) return;
  const {name} = await call("classes", {name: typed, old});
  for (const card of cards) {
    for (const key of ["labels", "suggested", "draft", "alternatives"]) {
      card[key] &&= [...new Set(card[key].map(each => each === old ? name : each))];
    }
  }
}

function moveTo(index, selects = false) {
  if (!cards[index]) return;
  if (selects) selected.add(cards[current]).add(cards[index]); else selected.clear();
  current = index;
  cards[index].figure.scrollIntoView({block: "nearest"});
}

function makeCard(card) {
  const image = element("img", {src: imageUrl(card, 400), alt: shortPath(card), title: shortPath(card)});
  image.onclick = event => act(() => moveTo(cards.indexOf(card), event.shiftKey || event.ctrlKey || event.metaKey));
  image.ondblclick = () => act(enlarge);
  card.figure = element("figure", {}, image, element("figcaption"));
  card.figure.dataset.kind = card.kind;
  return card.figure;
}

function caption(card) {
  const button = (action, className, ...children) => element("button", {className, onclick: () => act(action)}, ...children);
  if (card.done) return card.skipped ? ["skipped"] : ["✓ ", element("b", {}, listed(card.labels))];
  const parts = [];
  if (card.labels) parts.push(button(() => answer([[card, card.labels]]), "", "keep ", listed(card.labels)));
  if (card.draft ?? card.suggested) {
    const sureness = card.draft ? "" : element("small", {}, ` ${percent(card.confidence)}`);
    parts.push(button(() => accept([card]), "suggested", element("b", {}, listed(proposal(card))), "?", sureness));
  }
  if (state.multilabel && !proposal(card)) parts.push(button(() => answer([[card, []]]), "", "none of these"));
  if (card.kind === "test") parts.push(element("small", {}, "Drawn at random, to test on"));
  for (const name of card.alternatives ?? []) parts.push(button(() => give(name, [card]), "other", named(name)));
  return parts;
}

function matches() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const rank = ([name]) => name.toLowerCase() === words.join(" ") ? 0 : name.toLowerCase().startsWith(words[0]) ? 1 : 2;
  const found = state.classes.filter(([name]) => words.every(word => name.toLowerCase().includes(word)));
  return words.length ? found.sort((one, other) => rank(one) - rank(other)) : found;
}

function choose(action) {
  $("search").value = "";
  $("search").blur();
  act(action);
}

function drawClasses() {
  const typed = $("search").value.trim(), found = matches();
  const chosen = (state.multilabel && cards[current] && proposal(cards[current])) || [];
  const buttons = found.map(([name, count], index) => element("button", {
    className: chosen.includes(name) || (typed && !index) ? "on" : "",
    onclick: () => choose(() => renaming ? rename(name) : give(name)),
  }, !typed && index < 10 ? element("kbd", {}, (index + 1) % 10) : "", " ", named(name), " ", element("small", {}, number(count))));
  if (typed && !found.some(([name]) => name.toLowerCase() === typed.toLowerCase())) {
    const onclick = () => choose(() => addClass(typed));
    buttons.push(element("button", {className: found.length ? "" : "on", onclick}, found.length ? element("kbd", {}, "Shift Enter") : "", " Add ", named(typed)));
  }
  $("classes").replaceChildren(...buttons);
}

function hint() {
  if (renaming) return "Choose the class to rename.";
  if (!cards.length) return state.busy ? "The photos are being read." : "Every photo has been labelled or skipped. Ctrl-C in the terminal names the next step.";
  if (cards[0].kind === "suspect") return `${number(state.suspects)} of the given labels may be wrong. The suggestions are model-labelled, so look before you accept one.`;
  const used = state.classes.filter(([, count]) => count).length;
  if (!state.classes.length) return "These photos cover the folder best. Type the class of the marked one, and press Enter.";
  if (used < 2 && !state.multilabel) return "Suggestions start once two classes have a label. A model needs two or more.";
  return state.multilabel ? "Choose every class that the marked photo shows, and then accept it." : "";
}

function drawStatus() {
  const reading = state.read < state.photos ? `, ${number(state.read)} read so far` : "";
  $("progress").textContent = `${number(state.labelled)} of ${number(state.photos)} photos labelled${reading}`;
  const {accuracy} = state, what = state.multilabel ? "Exact matches" : "Accuracy";
  $("accuracy").replaceChildren(...accuracy ? [
    element("b", {}, `${what} so far: ${percent(accuracy.score)}`),
    ` (95% interval ${accuracy.interval.map(percent).join(" to ")}), for the teachers on ${number(accuracy.images)} test photos from this folder. Other scenes may be harder`,
  ] : []);
  $("file").textContent = state.file;
  $("hint").textContent = hint();
  $("unreadable").textContent = state.unreadable_count ? `${number(state.unreadable_count)} files cannot be read, and are left out: ${state.unreadable.join(", ")}` : "";
}

function draw() {
  if (!state.file) return;
  drawStatus();
  drawClasses();
  $("accept-all").disabled = !acceptable().length;
  $("rename").disabled = !state.classes.length;
  cards.forEach((card, index) => {
    card.figure.className = [index === current && "current", selected.has(card) && "selected", card.done && "done"].filter(Boolean).join(" ");
    card.figure.lastChild.replaceChildren(...caption(card));
  });
  if (!cards.length) $("large").close();
  if ($("large").open) {
    const card = cards[current], suggestion = proposal(card);
    $("large").querySelector("img").src = imageUrl(card, 1600);
    $("large").querySelector("bdi").textContent = shortPath(card) + (suggestion ? `: ${suggestion.join(", ")}?` : "");
  }
}

function enlarge() {
  if ($("large").open) $("large").close(); else if (cards.length) $("large").showModal();
}

function toggleRenaming() {
  renaming = !renaming;
}

function onSearchKey(event) {
  const typed = $("search").value.trim(), [first] = matches();
  if (event.key === "Escape") choose(() => {});
  if (event.key !== "Enter" || !typed || event.isComposing) return;
  if (first && !event.shiftKey) choose(() => renaming ? rename(first[0]) : give(first[0]));
  else choose(() => addClass(typed));
}

function actionOf(event) {
  const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
  const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns}[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey) return event.key === "z" ? undo : null;
  if (step) return () => moveTo(current + step, event.shiftKey);
  const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
  if (digit) return () => {
    const [name] = state.classes[(Number(digit) + 9) % 10] ?? [];
    if (name !== undefined) return renaming ? rename(name) : give(name);
  };
  const escape = () => { renaming = false; selected.clear(); };
  return {enter: accept, a: acceptAll, s: skip, u: undo, " ": enlarge, r: toggleRenaming, escape}[event.key.toLowerCase()];
}

document.onkeydown = event => {
  if (event.target === $("search")) {
    return event.key === "/" && !$("search").value ? event.preventDefault() : onSearchKey(event);
  }
  if (event.target.matches("button:focus-visible") && ["Enter", " "].includes(event.key)) return;
  if (event.key === "/") {
    $("large").close();
    $("search").focus();
    return event.preventDefault();
  }
  const action = actionOf(event);
  if (!action) return;
  if (event.key !== "Escape") event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) act(action);
};
// A button that kept the focus would take the next Enter.
document.onmousedown = event => { if (event.target.closest("button")) event.preventDefault(); };
$("search").oninput = drawClasses;
$("large").onclick = () => $("large").close();
for (const [id, action] of Object.entries({accept, "accept-all": acceptAll, skip, undo, enlarge, rename: toggleRenaming})) {
  $(id).onclick = () => act(action);
}

async function follow() {
  await call("state").catch(() => {});
  if (cards.length) drawStatus(); else act(nextBatch);
  if (state.busy) setTimeout(follow, 1000);
}

act(async () => {
  await nextBatch();
  if (!state.classes.length) $("search").focus();
  if (state.busy) setTimeout(follow, 1000);
});
