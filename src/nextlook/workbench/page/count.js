// Counting the objects in random squares, which gives the true count its interval.
import { get, latestOnly } from "./api.js";
import { cropWithBoxes, isSeen, reviewTabs } from "./crop.js";
import { emptyState, h, kbd, loading, many, number, refill, swatch } from "./dom.js";
import { can, commit, newMark, step } from "./edits.js";
import { icon } from "./icons.js";
import { className, colourOf, hasSearched, model } from "./store.js";
import { noModel } from "./train.js";

const element = h(".reviewing");
const view = { round: null, census: null, counts: [], isBusy: false };

export const loadCensus = latestOnly((round) => get(`rounds/${round}/counts`));
export const canCount = () => model()?.findable.length > 0 && hasSearched(model());
export const interval = ({ low, high }) => (low === high ? "exact" : `${number(low)} to ${number(high)}`);

export const whyNoCounts = () =>
  model().goal === "labels"
    ? emptyState(icon("label"), "This model labels whole scenes", "To count objects, draw some boxes and train again.", h("a.button", { href: "#label" }, "Go to the scenes"))
    : emptyState(icon("train"), "Not every scene is searched yet", "The counts come once the search has finished.", h("a.button", { href: "#train" }, "See the progress"));

async function load() {
  const round = model().id;
  const census = await loadCensus(round);
  if (census) Object.assign(view, { round, census, counts: [...(census.next?.found ?? [])] });
  draw();
}

async function confirm() {
  if (view.isBusy || !view.census?.next || !isSeen(element)) return;
  const { scene, box } = view.census.next;
  const mark = ({ label }, at) => newMark({ scene, box, label, kind: "counted", count: view.counts[at], origin: "reviewed", round: view.round });
  view.isBusy = true;
  await commit(view.census.classes.map((each, at) => ({ before: null, after: mark(each, at) })));
  await load().finally(() => (view.isBusy = false));
}

function set(at, count) {
  view.counts[at] = Math.max(0, Math.min(10_000, Math.round(count) || 0));
  draw();
}

function draw() {
  const all = emptyState(icon("done"), "Every square is counted", "So the true counts are exact.", h("a.button", { href: "#results" }, "See the results"));
  const content = !model()
    ? noModel("results", "With one, you count the objects in a few random squares, and get the true count for all the scenes.")
    : !canCount() ? whyNoCounts() : !view.census ? loading() : view.census.next ? card(view.census) : all;
  refill(element, h("header", reviewTabs("count")), content);
}

function card({ next: { scene, box, view: around, finds }, classes, counted }) {
  const row = ({ label, true: known }, at) => {
    const name = className(label);
    const by = (count, words, sign) => h("button", { type: "button", "aria-label": `${words} ${name}`, onclick: () => set(at, view.counts[at] + count) }, sign);
    const input = h("input", { type: "number", min: 0, value: view.counts[at], "aria-label": `Number of ${name}`, oninput: (event) => (view.counts[at] = Math.max(0, Math.round(event.target.value))) });
    const total = known ? `about ${number(known.estimate)} in all (${interval(known)})` : "no interval yet";
    return h("li", swatch(colourOf(label)), h("span.grows", h("b.name", name), h("small", total)), by(-1, "One fewer", "−"), input, by(1, "One more", "+"));
  };
  const outlines = [{ box, colour: "#fff", kind: "square" }, ...finds.map((each) => ({ box: each.box, colour: colourOf(each.label), kind: "proposed" }))];
  return [
    cropWithBoxes(scene, around, outlines),
    h(
      "form.verdict",
      { onsubmit: (event) => (event.preventDefault(), confirm()) },
      h("h1", "How many are in the square?"),
      h("p.hint", "Count each object whose centre is inside. The model's own numbers are filled in."),
      h("ul.steppers", classes.map(row)),
      h("button.primary.large", { type: "submit" }, "Confirm", kbd("Enter")),
      h(
        ".row.extras",
        h("button.quiet", { type: "button", onclick: () => stepAndShow("undo"), disabled: !can("undo") }, icon("undo"), "Undo"),
        h("span.hint.grows", { role: "status" }, `${many(counted, "square")} counted`),
      ),
    ),
  ];
}

const stepAndShow = (way) => step(way).then(() => canCount() && load());

export const countScreen = {
  element,
  open: () => (view.census = null),
  update() {
    draw();
    if (canCount() && (!view.census || view.round !== model().id)) load();
  },
  actionFor(key, event) {
    if (event.repeat || !view.census?.next) return null;
    return /^\d$/.test(key) && view.counts.length === 1 ? () => set(0, +key) : key === "Enter" && confirm;
  },
  step: stepAndShow,
};
