// What the whole page knows of the project. It follows the server, and so other tabs and the training.
import { get, latestOnly } from "./api.js";

// As in the exports.
const COLOURS = ["#ff2d95", "#00e5ff", "#ffe600", "#7cff3a", "#ff7a1a", "#b388ff", "#ff3b30", "#3d7bff", "#00ffb3", "#ffb3d9"];

export const project = { name: "", revision: null, classes: [], rounds: [], scenes: new Map(), chosen: null };

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
const announce = () => listeners.forEach((listener) => listener());

const load = latestOnly(async () => {
  const state = await get("state");
  const isCurrent = state.revision === project.revision && state.scenes === project.scenes.size;
  const scenes = isCurrent ? project.scenes : new Map((await get("scenes")).map((each) => [each.id, each]));
  return { ...state, scenes };
});

export async function refresh() {
  const state = await load();
  const gist = ({ revision, classes, rounds, scenes }) => JSON.stringify([revision, classes, rounds, scenes.size]);
  if (state && isAnother(state.key)) return history.replaceState(null, "", location.pathname), location.reload();
  if (!state || gist(state) === gist(project)) return;
  Object.assign(project, state);
  announce();
}

// Another project may be opened on the same port. Nothing that this tab remembers may reach it.
function isAnother(key) {
  const earlier = sessionStorage.getItem("project") ?? key;
  if (earlier !== key) sessionStorage.clear();
  sessionStorage.setItem("project", key);
  return earlier !== key;
}

export const models = () => project.rounds.filter(({ state }) => state === "searching" || state === "ready");
export const busyRound = () => project.rounds.find(({ state }) => state === "training" || state === "searching");
export const hasSearched = (round) => round.searched === project.scenes.size;

// The one whose finds are in view: the chosen one, or else the latest that is not still searching.
export const model = () =>
  models().find(({ id }) => id === project.chosen) ?? models().findLast(({ state }) => state === "ready") ?? models().at(-1);

export function chooseModel(id) {
  project.chosen = id;
  announce();
}

export const className = (label) => project.classes.find(({ id }) => id === label)?.name ?? "nothing";
export const colourOf = (label) => COLOURS[project.classes.findIndex(({ id }) => id === label) % COLOURS.length] ?? "#fff";

// The bands and the contrast, for the viewer and for the crops in review.
export const display = { bands: null, black: 0, white: 1 };
export const asDisplayed = () => ({ ...display, bands: display.bands ?? "" });

// The file's key keeps the browser from showing a picture that it kept of another file.
export const pictureOf = (scene, path, query = {}) =>
  `api/scenes/${scene}/${path}?${new URLSearchParams({ ...query, key: project.scenes.get(scene).key })}`;
