// The queue of crops: one key or one tap for each.
import { get, latestOnly } from "./api.js";
import { cropOf, cropWithBoxes, isSeen, reviewTabs } from "./crop.js";
import { choice, emptyState, h, kbd, loading, many, number, percent, refill, swatch } from "./dom.js";
import { can, step } from "./edits.js";
import { icon } from "./icons.js";
import { busyRound, className, colourOf, model, project } from "./store.js";
import { noModel, train } from "./train.js";
import { judge } from "./verdicts.js";

const ORDERS = [["useful", "Most useful first"], ["probable", "Most probable first"], ["random", "In random order"]];
const ENOUGH = 30; // verdicts, after which another round is worth its time

const element = h(".reviewing");
const view = { round: null, order: "useful", queue: null, isWide: false, isBusy: false, given: 0 };

const loadQueue = latestOnly((round, order) => get(`rounds/${round}/queue?order=${order}`));
const current = () => view.queue?.items[0];

// The crop in view changes only by the person's own doing, so a key never lands on one that they have not seen.
async function load() {
  const round = model()?.id;
  const queue = round && (await loadQueue(round, view.order));
  if (queue) show(queue, round);
}

function show(queue, round = view.round) {
  Object.assign(view, { queue, round, isWide: false, given: round === view.round ? view.given : 0 });
  for (const { scene, view: box } of queue.items) new Image().src = cropOf(scene, box);
  draw();
}

async function give(verdict, label) {
  if (view.isBusy || !current() || !isSeen(element)) return;
  view.isBusy = true;
  try {
    const queue = await judge(view.round, current(), verdict, label, view.order);
    view.given++;
    await (model().id === view.round ? show(queue) : load());
  } catch (error) {
    load();
    throw error;
  } finally {
    view.isBusy = false;
  }
}

async function stepAndShow(way) {
  if (await step(way)) view.given = Math.max(0, view.given + (way === "undo" ? -1 : 1));
  await load();
}

function toggleWide() {
  view.isWide = !view.isWide;
  draw();
}

function draw() {
  const item = current();
  const order = choice("Order", view.order, ORDERS, (value) => ((view.order = value), document.activeElement.blur(), load()));
  refill(element, h("header", reviewTabs("review"), item && order), item ? card(item) : nothingToReview());
}

function nothingToReview() {
  if (!model()) return noModel("review", "Its finds will wait here for your verdict, the most useful first.");
  if (!view.queue) return loading();
  if (busyRound()) return emptyState(icon("review"), "More is on its way", "The queue fills as the model searches the scenes.");
  const again = h("button.primary", { onclick: train }, "Train another round");
  return emptyState(icon("done"), "Nothing is left to review", "Your verdicts teach the next round.", again, h("a.button", { href: "#results" }, "See the results"));
}

function card({ scene, label, probability, box, view: near, wide }) {
  const { name } = project.scenes.get(scene);
  const button = (style, verdict, symbol, words, key, more) => h(`button.large${style}`, { onclick: () => give(verdict), ...more }, symbol && icon(symbol), words, kbd(key));
  const other = ({ id, name }, at) => id !== label && h("button.chip", { onclick: () => give("accept", id), title: name }, swatch(colourOf(id)), h("span.name", name), at < 9 && kbd(at + 1));
  const isDue = view.given >= ENOUGH && !busyRound();
  return [
    cropWithBoxes(scene, view.isWide ? wide : near, box ? [{ box, colour: colourOf(label), kind: "proposed" }] : []),
    h(
      "section.verdict",
      h("h1", box ? "Is this " : "Is this scene ", h("b", label ? className(label) : "empty"), "?"),
      h("p.hint.source", `${percent(probability)} by round ${view.round}, in `, h("a", { href: `#label/${scene}${box ? `/${box}` : ""}`, title: "Open it in the scene" }, h("bdi", name))),
      h(".answers", button(".danger", "reject", "cross", "Reject", "X", { disabled: !label }), button("", "unsure", null, "Not sure", "S"), button(".affirm", "accept", "done", "Accept", "A")),
      h(".others", { hidden: !project.classes.some(({ id }) => id !== label) }, h("span.hint", "Or it is"), project.classes.map(other)),
      h(
        ".row.extras",
        h("button.quiet", { onclick: () => stepAndShow("undo"), disabled: !can("undo") }, icon("undo"), "Undo"),
        box && h("button.quiet", { onclick: toggleWide, "aria-pressed": view.isWide }, "Wider", kbd("W")),
        h("span.hint.grows", { role: "status" }, `${number(view.queue.waiting)} waiting`),
      ),
      h("p.due", { hidden: !isDue }, `${many(view.given, "verdict")} so far.`, h("button", { onclick: train }, "Train again")),
    ),
  ];
}

function actionFor(key, event) {
  const label = /^[1-9]$/.test(key) && project.classes[key - 1];
  const verdict = { a: "accept", ArrowRight: "accept", x: "reject", ArrowLeft: "reject", s: "unsure" }[key];
  if (event.repeat || event.altKey) return null;
  if (label || verdict) return () => give(verdict ?? "accept", label?.id);
  return key === "w" && toggleWide;
}

export const reviewScreen = {
  element,
  open: () => (view.queue = null),
  update() {
    draw();
    if (!current() || (project.chosen && project.chosen !== view.round)) load();
  },
  actionFor,
  step: stepAndShow,
};
