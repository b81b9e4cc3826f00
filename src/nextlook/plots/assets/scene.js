// `explain`'s page for a large scene. It follows viewer.js in one module.
// Names come from users, so they only ever enter the page as text nodes.
const STEP_MILLISECONDS = 1100;
const STYLES = {
  evidence: { color: "#e8177d", weight: 3 },
  other: { color: "#ff9f40", weight: 1.5 },
  current: { color: "#fff", weight: 2 },
};

const byId = (id) => document.getElementById(id);
const episodes = JSON.parse(byId("data").textContent);
const viewer = new Viewer(byId("viewer"));
const overlays = L.layerGroup().addTo(viewer.map);
const chosen = { episode: null, step: 0, timer: null };

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const figure = (value) => (+value.toPrecision(2)).toLocaleString("en", { maximumFractionDigits: 12 });
const percent = (share) => (share > 0.9994 ? "over 99.9%" : share < 0.0005 ? "under 0.1%" : `${(100 * share).toFixed(1)}%`);

function showEpisode(number, step) {
  const episode = (chosen.episode = episodes[number] ?? episodes[0]);
  const { name, answer, held, steps, size, seed, oddities } = episode;
  const sureness = oddities ? `, with a score of ${oddities.score.toFixed(1)}` : `, at ${percent(answer?.probability)}`;
  const words = held ? ["held"] : [answer.label || "nothing", sureness];
  const evidence = steps.flatMap(({ rank }, at) => (rank ? at + 1 : []));
  byId("scene").value = episodes.indexOf(episode);
  byId("verdict").replaceChildren(`${name}: `, element("b", {}, words[0]), words[1] ?? `, as ${held}`);
  byId("basis").textContent =
    `From ${steps.length > 1 ? `${steps.length} reads, which hold` : "the overview alone, which holds"} ${figure(100 * steps.at(-1).pixelsRead)}% of its ${size[1].toLocaleString("en")} × ${size[0].toLocaleString("en")} pixels. ` +
    `${evidence.length ? `The evidence is in read${evidence.length > 1 ? "s" : ""} ${evidence.join(", ")}` : "No read is evidence"}. Seed ${seed}.`;
  byId("reads").replaceChildren(...steps.map(buttonFor));
  byId("measure").textContent = oddities ? "Surprise" : "Expected gain";
  byId("places").hidden = !oddities;
  if (oddities) showPlaces(oddities.places);
  viewer.show(size, episode.pixelSize, (level, row, column) => episode.tiles[`${level}/${row}/${column}`]);
  const [strongest] = steps.slice(1).filter(({ rank }) => rank).sort((one, other) => one.rank - other.rank);
  showStep(step ?? Math.max(0, steps.indexOf(strongest)));
}

function showPlaces(places) {
  const hint = "The oddest places, each beside the most similar piece of a good scene. A score above 0 raises the alarm. Ground outside the reads was seen only in the overview.";
  const buttons = places.map(({ box, score, alarms, pair }) => {
    const pictures = pair.map((src, side) => element("img", { src, alt: side ? "A good scene" : "This scene" }));
    const properties = { type: "button", className: alarms ? "evidence" : "", onclick: () => viewer.frame(box, 1) };
    return element("button", properties, ...pictures, element("span", {}, `Score ${score.toFixed(1)}`));
  });
  byId("places").replaceChildren(element("p", { className: "hint" }, hint), ...buttons);
}

function buttonFor({ patch, rank }, step) {
  const [ariaLabel, className] = [`Read ${step + 1}${rank ? ", evidence" : ""}`, rank ? "evidence" : ""];
  const words = step ? `${step + 1}${rank ? " evidence" : ""}` : "1 overview";
  return element("button", { type: "button", ariaLabel, className, onclick: () => showStep(step) }, element("img", { src: patch, alt: "" }), words);
}

function showStep(wanted) {
  const { steps, classes, unit } = chosen.episode;
  const step = (chosen.step = Math.max(0, Math.min(wanted, steps.length - 1)));
  const { patch, level, rank, odds, reason, belief, gain, pixelsRead } = steps[step];
  const role = rank ? `Evidence: it raised the odds of the answer ${odds > 1e3 ? "over 1,000" : figure(odds)} times` : step ? "Not evidence" : "The overview";
  byId("position").textContent = `Read ${step + 1} of ${steps.length}`;
  byId("patch").src = patch;
  Object.assign(byId("role"), { textContent: role, className: rank ? "evidence" : "" });
  byId("detail").textContent = `At ${level ? `1/${2 ** level} of the` : "full"} resolution. ${figure(100 * pixelsRead)}% of the pixels so far.`;
  byId("reason").textContent = reason;
  byId("most").textContent = chosen.episode.oddities ? "up to 1.6 times a good scene's worst" : gain ? `up to ${figure(gain.most)} ${unit}` : "none before the first read";
  byId("belief").replaceChildren(...classes.map((name, row) => bar(name, belief[row])));
  [...byId("reads").children].forEach((button, at) => (button.ariaPressed = at === step));
  [byId("back").disabled, byId("forward").disabled] = [step === 0, step === steps.length - 1];
  if (step === steps.length - 1) pause();
  if (step) viewer.map.panInside(boundsOf(steps[step].box).getCenter(), { padding: [40, 40], animate: false });
  drawOverlays();
  history.replaceState(null, "", `#scene=${byId("scene").value}&read=${step + 1}`);
}

function bar(name, share) {
  const style = `background: linear-gradient(90deg, #56b4e977 ${100 * share}%, var(--well) 0)`;
  return element("div", { className: "bar", title: name, style }, element("span", {}, name), element("span", {}, percent(share)));
}

// The current read is ringed from outside, and the evidence comes last, so that nothing covers it.
function drawOverlays() {
  const { steps, size, oddities } = chosen.episode;
  const { gain, box: [top, left, height, width] } = steps[chosen.step];
  const gap = 6 / viewer.scale;
  const add = (layer) => overlays.addLayer(layer);
  overlays.clearLayers();
  const [heat, extent] = oddities ? [oddities.heat, oddities.extent] : [gain?.rows, [0, 0, ...size]];
  if (heat && byId("gain").checked) add(viewer.heat(heat.map((row) => row.map((each) => each / 1000)), extent));
  for (const { box, rank } of steps.slice(1)) if (!rank) add(viewer.rectangle(box, STYLES.other));
  if (chosen.step) add(viewer.rectangle([top - gap, left - gap, height + 2 * gap, width + 2 * gap], STYLES.current));
  steps.forEach(({ box, rank }, step) => {
    if (!rank || !step) return; // the overview is the whole scene
    add(viewer.rectangle(box, STYLES.evidence));
    add(viewer.tag([box[0] - gap, ...box.slice(1)], step + 1, "evidence").on("click", () => showStep(step)));
  });
}

function pause() {
  clearInterval(chosen.timer);
  chosen.timer = null;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (chosen.timer !== null) return pause();
  showStep(0);
  chosen.timer = setInterval(() => showStep(chosen.step + 1), STEP_MILLISECONDS);
  byId("play").textContent = "Pause";
}

function follow() {
  const view = new URLSearchParams(location.hash.slice(1));
  showEpisode(view.get("scene"), Math.round(view.get("read")) ? Math.round(view.get("read")) - 1 : undefined);
}

byId("ramp").style.background = heatRamp;
byId("scene").onchange = (event) => showEpisode(event.target.value);
byId("gain").onchange = drawOverlays;
byId("back").onclick = () => showStep(chosen.step - 1);
byId("forward").onclick = () => showStep(chosen.step + 1);
byId("play").onclick = playOrPause;
byId("closer").onclick = () => (chosen.step ? viewer.frame(chosen.episode.steps[chosen.step].box, 1) : viewer.fit());
addEventListener("keydown", ({ key, target }) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (move && !target.closest("select, .viewer")) showStep(chosen.step + move);
});
addEventListener("hashchange", follow);
follow();
viewer.map.on("zoomend", drawOverlays);
