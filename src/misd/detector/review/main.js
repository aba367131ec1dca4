// What a person can do, and the keys and clicks that do it.
"use strict";

const { cards } = data;
const images = cards.map((card, index) => `${checksums[index]} ${card.path}`);
const answerLog = new AnswerLog(byId("digest").textContent, images);
const named = cards.flatMap((card) => [...suggestions(card).keys()]);
const classes = new Classes([...data.classes, ...named], classWords, () => answerLog.answers.values());
const options = new Options(classes);
const overview = new Overview(answerLog);
const search = byId("search");
const answerable = [...cards.keys()].filter((index) => cards[index].error === null);
const audited = answerable.filter((index) => cards[index].audit);
const flagged = answerable.filter((index) => cards[index].flagged);

let current = null; // the index of the card in focus, or null when none is left
let recovered; // the answers found from earlier versions of this page
let paused = false; // true between the last suspect and the labels that look right
let typing = false; // true while a name is being typed, when digits and signs are text

const unanswered = (indices) => indices.filter((index) => !answerLog.answers.has(index));
const isSuspect = (index) => cards[index].label !== null && cards[index].reason !== "label in use";
const canAnswer = () => current !== null && cards[current].error === null;
const say = (...content) => byId("status").replaceChildren(...content);

// Showing

function goTo(index, pause = false) {
  current = index;
  paused = pause;
  search.value = "";
  typing = false;
  remember();
  show();
  overview.follow(current);
  // On a small screen the heading gives way to the card, once work has begun.
  if (scrollY > 0 || answerLog.history.length > 0) document.querySelector(".desk").scrollIntoView();
}

function remember() {
  answerLog.place = { current, paused, filters: overview.chosen };
  answerLog.store();
  byId("storage-warning").hidden = answerLog.stored;
}

function show() {
  byId("card").hidden = current === null;
  byId("finished").hidden = current !== null;
  if (current === null) showFinished();
  else {
    const place = overview.shown.indexOf(current) + 1;
    fill("position", `${number(place)} of ${number(overview.shown.length)}`);
    showCard(current, answerLog.answers.get(current));
    showOptions();
  }
  byId("none").disabled = !canAnswer();
  byId("skip").disabled = current === null;
  byId("back").disabled = previous() === undefined;
  byId("undo").disabled = answerLog.history.length === 0;
  showWorkLeft();
  showSaved();
}

/** Counts the flagged images and the audit among them. The accepted ones after those are optional. */
function showWorkLeft() {
  const needed = flagged.length > 0 ? flagged : answerable;
  const end = Math.max(...needed, ...answerLog.answers.keys(), ...answerLog.skipped);
  const audit = audited.filter((index) => index <= end);
  showProgress("progress", "progress-bar", needed, flagged.length > 0 ? "Flagged: " : "");
  showProgress("audit-progress", "audit-bar", audit, "Audit: ");
  const isBatchDone = data.holdsAllFlagged && unanswered(flagged).length === 0;
  byId("batch-done").hidden = !isBatchDone || current === null;
  byId("audit-meter").hidden = audit.length === 0;
  byId("audit-note").hidden = unanswered(audit).length === 0 || (isBatchDone && !auditGap());
}

function showSaved() {
  if (!answerLog.savedAs) return;
  const [before, after, predict] = data.command;
  const commands = [["misd fit", before, answerLog.savedAs, after].filter(Boolean).join(" ")];
  if (predict) commands.push(`misd predict ${predict}`);
  byId("saved").classList.toggle("stale", answerLog.unsaved.size > 0);
  fill(
    "saved",
    `Saved ${answerLog.savedAs} to your downloads. In that folder, run: `,
    element("span", { id: "commands" }, ...commands.map((line) => element("code", {}, line))),
    before === "SOURCES" && " Replace SOURCES with the labelled images that you have so far.",
    " ",
    auditGap(),
  );
}

function showOptions() {
  options.show(cards[current], search.value, !typing && !classes.areNumbers);
}

function showProgress(textId, barId, indices, prefix) {
  const done = indices.length - unanswered(indices).length;
  const skipped = indices.filter((index) => answerLog.skipped.has(index)).length;
  const text = `${prefix}${number(done)} of ${number(indices.length)} answered`;
  fill(textId, text, skipped > 0 && `, ${number(skipped)} skipped`);
  Object.assign(byId(barId), { max: indices.length || 1, value: done });
}

function showFinished() {
  const left = unanswered(answerable).length;
  const shown = new Set(overview.shown);
  const hidden = unanswered(answerable).filter((index) => !shown.has(index)).length;
  const skipped = overview.shown.filter((index) => answerLog.skipped.has(index)).length;
  let heading = left ? "That was the last one" : "All answered";
  if (overview.shown.length === 0) heading = "No images to show";
  fill("finished-heading", paused ? "That was the last suspect" : heading);
  fill(
    "finished-text",
    skipped > 0 && `You skipped ${number(skipped)}. `,
    paused && "The other labels look right. ",
    hidden > 0 && `The filters hide ${counted(hidden, "unanswered image")}. `,
    auditGap(),
  );
  byId("show-all").hidden = overview.shown.length === cards.length;
  byId("revisit").hidden = skipped === 0;
  byId("go-on").hidden = !paused;
  byId("finish").hidden = answerLog.answers.size === 0;
}

function auditGap() {
  const gaps = unanswered(auditSample(cards, answerLog.answers, answerLog.skipped)).length;
  return gaps > 0 && `${counted(gaps, "audit image")} still to answer. Until then, each counts as an error.`;
}

// Moving

/** Returns the next unanswered card, or else an earlier one that was not skipped, or else null. */
function nextOpen(after = -1) {
  const open = unanswered(overview.shown).filter((index) => cards[index].error === null);
  const ahead = open.find((index) => index > after);
  return ahead ?? open.find((index) => !answerLog.skipped.has(index)) ?? null;
}

function previous() {
  const isBefore = (index) => (paused ? isSuspect(index) : index < current);
  return overview.shown.findLast((index) => (current === null && !paused) || isBefore(index));
}

function back() {
  if (previous() !== undefined) goTo(previous());
}

function filter(values) {
  overview.filter(values);
  goTo(nextOpen() ?? overview.shown[0] ?? null);
}

// Answering

function answer(label) {
  if (!canAnswer() || label === null) return;
  const isNew = label !== NONE && !classes.all().includes(label);
  answerLog.change(current, { label });
  const name = element("bdi", {}, fileName(cards[current].path));
  say(isNew ? "New class " : "", element("b", {}, labelNode(label)), " for ", name);
  advance(nextOpen(current));
}

/** Goes to `next`, but pauses after the last suspect, so that a run of Enter stops there. */
function advance(next) {
  const isInUse = next !== null && cards[next].reason === "label in use";
  if (isSuspect(current) && isInUse) goTo(null, true);
  else goTo(next);
}

function skip() {
  if (current === null) return;
  if (canAnswer() && !answerLog.answers.has(current)) {
    if (!answerLog.skipped.has(current)) answerLog.change(current, { skipped: true });
    say(cards[current].audit ? "Skipped an audit image. Please come back to it." : "Skipped.");
  }
  advance(overview.shown.find((index) => index > current) ?? nextOpen(current));
}

function removeAnswer() {
  answerLog.change(current, {});
  say("Answer removed.");
  goTo(current);
}

function undo() {
  if (answerLog.history.length === 0) return say("Nothing to undo.");
  const index = answerLog.undo();
  if (!overview.shown.includes(index)) overview.filter([]);
  say("Undone.");
  goTo(index);
}

function enter(makeNew) {
  if (!canAnswer()) return skip();
  const picked = (makeNew && options.items.find((o) => o.isNew)) || options.items[options.active];
  if (picked) answer(picked.name);
  else if (search.value.trim()) say("Pick a class from the list, or Shift Enter for a new one.");
  else if (answerLog.answers.has(current)) answer(answerLog.answers.get(current));
  else if (cards[current].prediction !== null) answer(cards[current].prediction);
  else if (cards[current].label !== null) say("This label is in doubt: keep it with =, or pick a class.");
  else say("Nothing is suggested: pick or type a class.");
}

function save() {
  if (answerLog.answers.size === 0) return say("Nothing to save yet: answer an image first.");
  answerLog.savedAs = freshName(data.download, answerLog.savedAs);
  download(answerLog.savedAs, csvText(cards, answerLog.answers, answerLog.skipped));
  answerLog.unsaved.clear();
  remember();
  showSaved();
  scrollTo(0, 0);
}

function saveEarlier() {
  const others = recovered.left.map(([image]) => ({ path: image.replace(/^\S* /, ""), audit: false }));
  const answers = new Map(recovered.left.map(([, label], index) => [index, label]));
  const name = freshName(`earlier-${data.download}`);
  download(name, csvText(others, answers, new Set()));
  answerLog.forgetEarlier();
  fill("earlier-answers", `Saved ${name} to your downloads. To use it, name it in misd fit too.`);
}

function discardEarlier() {
  answerLog.forgetEarlier();
  fill("earlier-answers");
}

// Keys

/** Returns what a key does while no name is being typed, if anything. */
function shortcut(key) {
  if (key === "ArrowRight") return skip;
  if (key === "ArrowLeft") return back;
  if (!canAnswer()) return undefined;
  if (key === " ") return () => setTyping(true);
  if (key === "-") return () => answer(NONE);
  if (key === "=" && cards[current].label !== null) return () => answer(cards[current].label);
  let name = options.items.find((option) => option.key === key)?.name;
  if (classes.areNumbers && /^\d$/.test(key)) {
    const begun = classes.all().filter((other) => other.startsWith(key));
    if (begun.length === 1 && begun[0] === key) name = key;
  }
  return name === undefined ? undefined : () => answer(name);
}

function setTyping(on) {
  typing = on;
  if (!on) search.value = "";
  if (canAnswer()) showOptions();
}

function actionFor(event) {
  const { key, target } = event;
  // AltGr, which types letters, is reported as Ctrl with Alt.
  if ((event.ctrlKey || event.metaKey) && !event.altKey) {
    // On a Cyrillic or Greek layout only the key's place tells which letter it is.
    const letter = (/^[a-z]$/i.test(key) ? key : event.code.replace("Key", "")).toLowerCase();
    if (letter === "s") return save;
    return letter === "z" && !event.shiftKey && !search.value ? undo : undefined;
  }
  // A focused filter keeps the keys that open its list or step through it.
  if (event.altKey || (target.matches("select") && /^( |ArrowUp|ArrowDown)$/.test(key))) return undefined;
  if (target.matches("button") && (key === "Enter" || key === " ")) return undefined;
  if (key === "Enter") return () => enter(event.shiftKey);
  if (key === "Escape") return () => setTyping(false);
  if (key === "ArrowDown" && canAnswer()) return () => options.move(1);
  if (key === "ArrowUp" && canAnswer()) return () => options.move(-1);
  return typing ? undefined : shortcut(key);
}

/** Tells whether the key types text: a letter, an accent, an input method's key, or a paste. */
function typesText({ key, ctrlKey, metaKey, altKey }) {
  if ((ctrlKey || metaKey) && !altKey) return key === "v";
  return /^(\S|Dead|Process)$/u.test(key);
}

document.addEventListener("keydown", (event) => {
  // Keys belong to an input method while it composes. Safari tells of the last one only by 229.
  const action = event.isComposing || event.keyCode === 229 ? undefined : actionFor(event);
  if (action) {
    event.preventDefault();
    // A key held down must not label or skip images that nobody saw.
    if (!event.repeat || /^Arrow(Up|Down|Left)$/.test(event.key)) action();
    focusSearch();
  } else if (typesText(event)) {
    search.focus(); // If the text were lost, the Enter after it would confirm the prediction.
  }
});

search.addEventListener("input", () => setTyping(search.value !== ""));
search.addEventListener("click", () => setTyping(true));

/** Focuses the search box so that typing works at once, unless that would raise a phone's keyboard. */
function focusSearch() {
  if (matchMedia("(pointer: coarse)").matches) {
    if (!typing && options.active < 0) document.activeElement.blur();
  } else if (canAnswer()) search.focus({ preventScroll: true });
  else document.activeElement.blur();
}

// Clicks

const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PIXELS = 24;
let lastTap = null; // the last click or tap that did something

/** Tells whether this is the second half of a double click, which would act on an image unseen. */
function isSecondTap(event) {
  if (lastTap === null || event.detail === 0) return false; // 0 comes from the keyboard.
  const distance = Math.hypot(event.clientX - lastTap.clientX, event.clientY - lastTap.clientY);
  return event.timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS && distance < DOUBLE_TAP_PIXELS;
}

function onClick(id, action) {
  byId(id).addEventListener("click", (event) => {
    if (isSecondTap(event)) return focusSearch();
    action(event.target);
    lastTap = id === "back" ? null : event; // Going back changes no answer, so it may be quick.
    focusSearch();
  });
}

onClick("confirm", () => answer(cards[current].prediction));
onClick("keep", () => answer(cards[current].label));
onClick("none", () => answer(NONE));
onClick("skip", skip);
onClick("back", back);
onClick("undo", undo);
onClick("clear", removeAnswer);
onClick("save", save);
onClick("finish", save);
onClick("show-all", () => filter([]));
onClick("revisit", () => goTo(nextOpen()));
onClick("go-on", () => goTo(nextOpen(previous())));
onClick("save-earlier", saveEarlier);
onClick("discard-earlier", discardEarlier);
onClick("options", (target) => {
  const row = target.closest("li");
  if (row) answer(options.items[row.dataset.place].name);
});
onClick("tiles", (target) => {
  const tile = target.closest(".tile");
  if (tile) goTo(Number(tile.dataset.index));
});
byId("earlier").addEventListener("click", (event) => turn(-1, event));
byId("later").addEventListener("click", (event) => turn(1, event));

function turn(pages, click) {
  overview.turn(pages, current);
  if (click.detail > 0) focusSearch(); // After a key press, Enter should turn again.
}

for (const { select } of overview.filters) {
  // Arrow keys change a closed list at each step, so it keeps the focus.
  let byKeyboard = false;
  select.addEventListener("pointerdown", () => (byKeyboard = false));
  select.addEventListener("keydown", () => (byKeyboard = true));
  select.addEventListener("change", () => {
    filter(overview.chosen);
    if (!byKeyboard) focusSearch();
  });
}

// Leaving and coming back

addEventListener("beforeunload", (event) => {
  if (answerLog.atRisk) event.preventDefault();
});

// If this page is open in another tab, take its answers, or the next one here would overwrite them.
addEventListener("storage", (event) => {
  if (event.key !== answerLog.key || !answerLog.stored) return;
  answerLog.load();
  show();
  overview.turn(0, current);
});

function start() {
  byId("loading").remove();
  document.querySelector("main").hidden = false;
  byId("digits-pick").hidden = classes.areNumbers;
  byId("digits-type").hidden = !classes.areNumbers;
  if (/Mac|iPhone|iPad/.test(navigator.platform)) {
    for (const key of document.querySelectorAll(".control")) key.textContent = "⌘";
  }
  recovered = answerLog.recover();
  byId("earlier-answers").hidden = recovered.left.length === 0;
  fill("earlier-count", counted(recovered.left.length, "unsaved answer"));
  if (answerLog.place && !recovered.taken) {
    overview.filter(answerLog.place.filters);
    goTo(answerLog.place.current, answerLog.place.paused);
  } else filter([]);
  if (answerLog.answers.size) say(`Carrying on with your ${counted(answerLog.answers.size, "answer")}.`);
  if (recovered.taken) {
    say(`Took back ${counted(recovered.taken, "unsaved answer")} from an earlier version of this page.`);
  }
  focusSearch();
}

start();
