// The screen for training, with the rounds so far.
import { get, latestOnly, send } from "./api.js";
import { choice, emptyState, h, many, meter, number, percent, refill } from "./dom.js";
import { icon } from "./icons.js";
import { busyRound, chooseModel, hasSearched, model, project, refresh } from "./store.js";

const MINUTES = [[0.5, "30 seconds"], [1, "1 minute"], [2, "2 minutes"], [5, "5 minutes"], [10, "10 minutes"], [30, "30 minutes"]];
const GOALS = {
  objects: ["Find objects", "It learns from your boxes, and learns to pass over what you rejected. What is not boxed counts as unknown, except where you marked it as done."],
  labels: ["Label whole scenes", "It learns from the scenes' labels. Draw some boxes instead, and it learns to find and count objects."],
  anomalies: ["Find anomalies", "It learns what is normal from the scenes of one class, and then from any defects that you confirm."],
};
const TAUGHT = { object: ["box", "boxes"], rejected: ["rejected find"], label: ["labelled scene"], done: ["place that is done", "places that are done"], empty: ["empty place"] };
const STATES = { training: "Training", searching: "Searching", ready: "Ready", cancelled: "Cancelled", failed: "Failed" };

const element = h(".page");
const view = { minutes: +localStorage.getItem("minutes") || 2, afresh: false, plan: null, planFor: null };

const loadPlan = latestOnly((after) => get(`plan?after=${after}`));
const taughtInWords = (taught) => Object.entries(TAUGHT).filter(([kind]) => taught[kind]).map(([kind, nouns]) => many(taught[kind], ...nouns)).join(" · ");
const act = (path) => send(path).finally(refresh);

export async function train() {
  location.hash = "train";
  await send("rounds", { minutes: view.minutes, after: model()?.id, afresh: view.afresh }).finally(refresh);
  chooseModel(null); // so that the new one comes into view once it is ready
}

function update() {
  const after = (!view.afresh && model()?.id) || 0;
  if (view.planFor !== `${after} ${project.revision}`) {
    view.planFor = `${after} ${project.revision}`;
    loadPlan(after).then((plan) => plan && ((view.plan = plan), update()));
  }
  const busy = busyRound();
  refill(
    element,
    h("h1", "Train"),
    busy && progressCard(busy),
    busy?.state !== "training" && view.plan && planCard(view.plan),
    project.rounds.length > 0 && [h("h2", "Rounds"), h("ol.card.rounds", project.rounds.toReversed().map(roundRow))],
  );
}

function planCard({ goal, reason, taught, scenes }) {
  if (!goal) return h(".card", emptyState(icon("label"), "Label a little first", reason, h("a.button.primary", { href: "#label" }, "Go to the scenes")));
  const setMinutes = (value) => localStorage.setItem("minutes", (view.minutes = +value));
  const afresh = h("input", { type: "checkbox", checked: view.afresh, onchange: (event) => ((view.afresh = event.target.checked), update()) });
  const held = project.scenes.size - scenes;
  return h(
    "section.card.stack",
    { key: "plan" },
    h("h2", GOALS[goal][0]),
    h("p", GOALS[goal][1]),
    h("p", h("b", taughtInWords(taught)), held > 0 && h("span.hint", ` · ${many(held, "scene")} held out`)),
    goal === "objects" && taught.object < 10 && h("p.hint", "A first round does better with ten boxes or more, in different places."),
    h(
      ".row.wraps",
      h("button.primary.large", { onclick: train }, icon("train"), `Train round ${project.rounds.length + 1}`),
      h("label", "for", choice("Time to train", view.minutes, MINUTES, setMinutes)),
      model() && h("label.tick", afresh, `Start afresh, and not from round ${model().id}`),
    ),
  );
}

function progressCard({ id, state, doing, progress }) {
  const isTraining = state === "training";
  return h(
    "section.card.stack",
    { key: "progress" },
    h(".row", h("h2.grows", `Round ${id} is ${state}`), h("button", { onclick: () => act(`rounds/${id}/cancel`) }, isTraining ? "Cancel" : "Stop searching")),
    meter(progress, "Progress"),
    h(".row", h("span.grows", `${doing}…`), h("span.hint", percent(progress))),
    h("p.hint", isTraining ? "You can go on labelling meanwhile. New labels count in the next round." : "The model is saved. It now looks through every scene."),
  );
}

function roundRow(round) {
  const { id, state, began, minutes, after, afresh, taught, notes, searched } = round;
  const when = new Date(began).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const time = MINUTES.find(([each]) => each === minutes)?.[1] ?? `${minutes} minutes`;
  const isShort = state === "ready" && !hasSearched(round);
  const isShown = id === model()?.id;
  return h(
    "li",
    h(
      ".grows",
      h("p", h("b", `Round ${id}`), h(`span.pill.${state}`, STATES[state]), isShown && h("span.pill", "In view")),
      h("p.hint", [when, time, !afresh && `from round ${after}`, taughtInWords(taught)].filter(Boolean).join(" · ")),
      isShort && h("p.hint", `It has searched ${number(searched)} of ${many(project.scenes.size, "scene")}.`),
      state === "failed" ? notes.map((each) => h("p.bad", each)) : notes.length > 0 && h("details", h("summary", many(notes.length, "note")), notes.map((each) => h("p.hint", each))),
    ),
    isShort && h("button", { onclick: () => act(`rounds/${id}/search`) }, "Search the rest"),
    ["ready", "searching"].includes(state) && (isShown ? h("a.button", { href: "#review" }, "Review") : h("button", { onclick: () => chooseModel(id) }, "Use this model")),
  );
}

// For the screens that need a model.
export const noModel = (symbol, words) =>
  busyRound()
    ? emptyState(icon("train"), "The first model is training", words, h("a.button", { href: "#train" }, "See the progress"))
    : emptyState(icon(symbol), "There is no model yet", words, h("a.button.primary", { href: "#train" }, "Train one"));

export const trainScreen = { element, update };
