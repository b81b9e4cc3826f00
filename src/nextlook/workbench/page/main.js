// The frame of the page: its bar, which screen shows, and the keyboard.
import { Unreachable } from "./api.js";
import { countScreen } from "./count.js";
import { choice, h, meter, refill } from "./dom.js";
import { step } from "./edits.js";
import { exportScreen } from "./export.js";
import { icon } from "./icons.js";
import { showKeys } from "./keys.js";
import { labelScreen } from "./label.js";
import { complain, notify } from "./notices.js";
import { resultsScreen } from "./results.js";
import { reviewScreen } from "./review.js";
import { busyRound, chooseModel, model, models, onChange, project, refresh } from "./store.js";
import { trainScreen } from "./train.js";

const POLL_MILLISECONDS = { busy: 700, idle: 2000 };
const TABS = { label: "Label", train: "Train", review: "Review", results: "Results", export: "Export" };

// A screen is { element, update(), open?(...parts of the address), actionFor?(key, event), step?(way) }.
const screens = { label: labelScreen, train: trainScreen, review: reviewScreen, count: countScreen, results: resultsScreen, export: exportScreen };
let shown, lastBusy;

function route() {
  const [name, ...parts] = location.hash.slice(1).split("/");
  shown = Object.hasOwn(screens, name) ? name : "label";
  for (const [each, { element }] of Object.entries(screens)) element.hidden = each !== shown;
  screens[shown].open?.(...parts);
  update();
}

function update() {
  document.title = `${project.name} · nextlook studio`;
  drawBar();
  screens[shown].update();
  const ended = project.rounds.find(({ id, state }) => id === lastBusy && ["ready", "failed"].includes(state));
  if (ended && !["train", "review"].includes(shown)) {
    const [words, href, link] = ended.state === "ready" ? ["is ready", "#review", "Review"] : ["failed", "#train", "See why"];
    notify(`Round ${ended.id} ${words}.`, { action: h("a", { href }, link) });
  }
  lastBusy = busyRound()?.id;
}

function drawBar() {
  const [busy, tab] = [busyRound(), shown === "count" ? "review" : shown];
  const links = Object.entries(TABS).map(([name, words]) =>
    h("a", { href: `#${name}`, "aria-current": name === tab && "page" }, icon(name), words),
  );
  const rounds = models().map(({ id }) => [id, `Round ${id}`]);
  refill(
    document.getElementById("top"),
    h(".brand", h("img", { src: "page/icon.svg", alt: "" }), h("b", "nextlook"), h("span", { title: project.name }, project.name)),
    h("nav", { "aria-label": "Steps" }, links),
    h(
      ".tools",
      h("a.job", { href: "#train", hidden: !busy }, busy?.state === "training" ? "Training" : "Searching", meter(busy?.progress ?? 0, "Progress")),
      h("label", { hidden: !rounds.length }, h("span.wide-only", "Model"), choice("Model", model()?.id, rounds, (id) => chooseModel(+id))),
      h("button.quiet.wide-only", { title: "Keys (?)", "aria-label": "Keys", onclick: showKeys }, icon("keys")),
      h("button.quiet", { title: "Light or dark", "aria-label": "Light or dark", onclick: switchTheme }, icon("theme")),
    ),
  );
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (style.colorScheme = isDark ? "light" : "dark"));
}

async function poll() {
  const isUp = await refresh().then(() => true, () => false);
  document.getElementById("offline").hidden = isUp;
  if (project.scenes.size && !shown) start();
  setTimeout(poll, POLL_MILLISECONDS[busyRound() ? "busy" : "idle"]);
}

function start() {
  onChange(update);
  addEventListener("hashchange", route);
  addEventListener("keydown", press, { capture: true }); // before Leaflet, which would pan for an arrow
  route();
}

function press(event) {
  const isTyping = event.target.matches("input:not([type=checkbox]), select, textarea");
  const isPressing = event.target.matches("button, a, summary, input") && ["Enter", " "].includes(event.key);
  if (isTyping || isPressing || document.querySelector("dialog[open]")) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  let action;
  if (event.ctrlKey || event.metaKey) {
    const way = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key];
    action = way && (() => (screens[shown].step ?? step)(way));
  } else action = key === "?" ? showKeys : screens[shown].actionFor?.(key, event);
  if (!action) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}

// So every request that fails says why, with no handler of its own.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (!(event.reason instanceof Unreachable) || document.getElementById("offline").hidden) complain(event.reason);
});
// After a click, the keys go on working as shortcuts.
addEventListener("click", (event) => event.detail && event.target.closest("button, a")?.blur());

document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
document.querySelector("main").replaceChildren(...Object.values(screens).map(({ element }) => Object.assign(element, { hidden: true })));
poll();
