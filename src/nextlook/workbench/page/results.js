// The counts, and the figures on what is held out.
import { get, latestOnly } from "./api.js";
import { canCount, interval, loadCensus, whyNoCounts } from "./count.js";
import { emptyState, h, loading, many, meter, number, percent, refill, swatch } from "./dom.js";
import { icon } from "./icons.js";
import { className, colourOf, hasSearched, model, models, project } from "./store.js";
import { noModel } from "./train.js";

const MEANINGS = {
  "Average precision": "Average precision is 1 if the model finds every object before any false one. Precision is the share of its finds that are real, and recall the share of the objects that it finds.",
  Accuracy: "Accuracy is the share of the scenes that get the right label.",
  AUC: "AUC is the chance that a defective scene looks more suspect than a good one.",
};

const element = h(".page");
const view = { census: null, figures: null, loadedFor: null };

const load = latestOnly(() => Promise.all([canCount() ? loadCensus(model().id) : null, get("figures")]));

function update() {
  // While a search is under way, the figures wait only for its first scenes.
  const lacks = view.figures?.rounds.some((each) => !each.is_searched);
  const wanted = JSON.stringify([project.revision, model()?.id, models().map((each) => (lacks ? each.searched : hasSearched(each)))]);
  if (model() && wanted !== view.loadedFor) load().then((loaded) => loaded && (([view.census, view.figures] = loaded), draw()));
  view.loadedFor = wanted;
  draw();
}

function draw() {
  if (!model()) return refill(element, h("h1", "Results"), h(".card", noModel("results", "Its counts will show here, and how well each round does on scenes that it never saw.")));
  refill(
    element,
    h("h1", "Results"),
    h("h2", "How many there are"),
    h("section.card", !canCount() ? whyNoCounts() : view.census ? counts(view.census) : loading()),
    h("h2", "Did another round help?"),
    h("section.card", view.figures ? figures(view.figures) : loading()),
  );
}

const table = (headings, rows) => h(".scrolls", h("table", h("thead", h("tr", headings.map((each) => h("th", each)))), h("tbody", rows)));

function counts({ classes, counted, squares, left_out, next }) {
  const row = ({ label, found, true: known }) =>
    h(
      "tr",
      h("th", { scope: "row" }, swatch(colourOf(label)), className(label)),
      h("td", number(project.classes.find(({ id }) => id === label).boxes)),
      h("td", number(found)),
      h("td", known ? [h("b", number(known.estimate)), h("small.name", interval(known))] : h("span.hint", "not known yet")),
    );
  const words = classes.every((each) => each.true)
    ? `The true count and its 95% interval come from ${number(counted)} of ${many(squares, "random square")}. Count more to narrow it.`
    : "The model misses some objects, and makes some up. Count a few random squares, five with finds of each class, to get the true count with a 95% interval.";
  return [
    table(["Class", "Your boxes", `Found by round ${model().id}`, "True count"], classes.map(row)),
    left_out > 0 && h("p.hint", `The counts leave out ${many(left_out, "scene")} that the model would not judge.`),
    h("footer", h("p.hint.grows", words), next && h("a.button.primary", { href: "#count" }, "Count random squares")),
  ];
}

function figures({ held, rounds }) {
  const scored = rounds.filter(({ value }) => value !== null);
  if (!held) return emptyState(icon("held"), "Nothing is held out", "Hold out a scene or an area that no model has learned from, and label it fully.", h("a.button", { href: "#label" }, "Go to the scenes"));
  if (!scored.length && rounds.every((each) => !each.is_searched)) return emptyState(icon("train"), "The held-out scenes are not searched yet", "The figures come once they are.");
  if (!scored.length) {
    const task = model().goal === "objects" ? "Box every object in some of them, and mark those as done." : "Give some of each kind their labels.";
    return emptyState(icon("held"), "Label the held-out scenes", `No model learns from ${many(held, "scene")}, so they can test each round. ${task}`, h("a.button.primary", { href: "#label/held" }, "Label them"));
  }
  const last = scored.at(-1);
  const share = (value) => h("td.wide-only", value === null || value === undefined ? "–" : percent(value));
  const row = (each) =>
    h(
      "tr",
      h("th", { scope: "row" }, `Round ${each.round}`),
      h("td", each.value === null ? h("span.hint", each.is_searched ? "–" : "not searched") : h(".figure", meter(each.value, each.measure), h("b", each.value.toFixed(3)), each.measure !== last.measure && h("small", each.measure))),
      last.objects && [share(each.precision), share(each.recall)],
      h("td", each.change ? changeInWords(each.change) : "–"),
    );
  const basis = last.objects ? `${many(last.objects, "object")} in ${many(last.trials, "held-out scene or area", "held-out scenes or areas")}` : many(last.trials, "held-out scene");
  const shares = last.objects ? ["Precision", "Recall"].map((each) => h("span.wide-only", each)) : [];
  return [
    table(["Model", last.measure, ...shares, "Change"], rounds.map(row)),
    h("footer", h("p.hint.grows", `From ${basis}. ${MEANINGS[last.measure]}`), h("a.button", { href: "#label/held" }, "Label more of them")),
  ];
}

function changeInWords({ value, low, high }) {
  const signed = (each) => `${each < 0 ? "−" : "+"}${Math.abs(each).toFixed(2)}`;
  const [style, words] = low === null ? ["", "Too few to tell"] : low > 0 ? [".good", "Better"] : high < 0 ? [".bad", "Worse"] : ["", "No clear change"];
  return [h(`b${style}`, words), h("small", signed(value), low !== null && ` (${signed(low)} to ${signed(high)})`)];
}

export const resultsScreen = { element, update };
