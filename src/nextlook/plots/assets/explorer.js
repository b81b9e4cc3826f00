const STEP_MILLISECONDS = 900;
const { images, models } = data.explorer;
const chosen = { image: 0, step: Infinity, wanted: Infinity, timer: null };

const chosenModel = () => models[byId("model").value];
const answerOf = ({ episodes }, number) => (episodes[number].held ? "held" : episodes[number].steps.at(-1).answer.join(";") || "nothing");
const isMistaken = (model, number) => images[number].label !== null && answerOf(model, number) !== images[number].label;
// Without true labels, the filter goes by the model's answers.
const classOf = (number) => images[number].label ?? answerOf(models[0], number);
const classes = [...new Set([...images.keys()].map(classOf))].sort(new Intl.Collator("en", { numeric: true }).compare);

function showStep(step) {
  const [model, image] = [chosenModel(), images[chosen.image]];
  const episode = model.episodes[chosen.image];
  const last = episode.steps.length - 1;
  chosen.wanted = step; // which outlasts a visit to a model with fewer glimpses
  chosen.step = Math.max(0, Math.min(step, last));
  byId("panels").replaceChildren(...panelsOf({ model, image, episode, step: chosen.step }));
  byId("key").textContent = model.key.join(" ");
  Object.assign(byId("step"), { max: last + 1, value: chosen.step + 1 });
  byId("position").textContent = `Glimpse ${chosen.step + 1} of ${last + 1}`;
  const { reason, isNearTie } = episode.steps[chosen.step];
  byId("reason").replaceChildren(isNearTie ? html("span", { class: "flag" }, "Near-tie") : "", reason);
  if (chosen.step === last) pause();
}

function showImage(number, step = Infinity) {
  const [model, image] = [chosenModel(), images[number]];
  const judged = image.label === null ? {} : { class: isMistaken(model, number) ? "wrong" : "right" };
  chosen.image = number;
  for (const button of byId("thumbnails").children) button.setAttribute("aria-pressed", +button.value === number);
  byId("verdict").replaceChildren(
    html("b", {}, image.name),
    image.label === null ? "" : ` is ${image.label}`,
    ". The answer is ",
    html("b", judged, answerOf(model, number)),
    model.episodes[number].held ? `, as ${model.episodes[number].held}. ` : ". ",
    html("small", {}, `Seed ${model.episodes[number].seed}`),
  );
  showStep(step);
}

// The page holds only some of the images that were scored, so it says how many it lacks.
function countOf(shown, model, wanted) {
  if (!byId("mistakes").checked) return `${shown} of the ${images.length} images in this page`;
  const all = model.mistakes.reduce((sum, [name, count]) => sum + ((wanted ?? name) === name ? count : 0), 0);
  if (!all) return "The model made no such mistake.";
  return shown < all ? `This page holds ${shown} of these ${all} mistakes. predictions.csv lists them all.` : `All ${all} mistake(s)`;
}

function showThumbnails(step) {
  const [model, wanted] = [chosenModel(), classes[byId("class").value]];
  const numbers = [...images.keys()].filter(
    (number) =>
      (wanted === undefined || classOf(number) === wanted) && (!byId("mistakes").checked || isMistaken(model, number)),
  );
  const buttons = numbers.map((number) => {
    const { name, picture } = images[number];
    const attributes = { type: "button", value: number, title: name, class: isMistaken(model, number) ? "mistaken" : "" };
    const button = html("button", attributes, html("img", { src: picture, alt: name }));
    button.onclick = () => showImage(number);
    return button;
  });
  byId("thumbnails").replaceChildren(...buttons);
  byId("count").textContent = countOf(numbers.length, model, wanted);
  byId("episode").hidden = !numbers.length;
  if (numbers.length) showImage(numbers.includes(chosen.image) ? chosen.image : numbers[0], step);
}

function pause() {
  clearInterval(chosen.timer);
  chosen.timer = null;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (chosen.timer !== null) return pause();
  chosen.timer = setInterval(() => (showStep(chosen.step + 1), remember()), STEP_MILLISECONDS);
  byId("play").textContent = "Pause";
  showStep(byId("step").value === byId("step").max ? 0 : chosen.step);
}

byId("model").append(...models.map((model, value) => html("option", { value }, model.name)));
byId("class").append(html("option", { value: -1 }, "All"), ...classes.map((name, value) => html("option", { value }, name)));
byId("model").onchange = () => showThumbnails(chosen.wanted);
for (const id of ["class", "mistakes"]) byId(id).onchange = () => showThumbnails();
byId("step").oninput = (event) => showStep(event.target.value - 1);
byId("back").onclick = () => showStep(chosen.step - 1);
byId("forward").onclick = () => showStep(chosen.step + 1);
byId("play").onclick = playOrPause;
byId("explorer").onkeydown = (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && event.target.tagName === "BUTTON") showStep(chosen.step + move);
};

function remember() {
  const [model, mistakes] = [chosenModel().name, byId("mistakes").checked ? 1 : null];
  address.write({ model, class: classes[byId("class").value] ?? null, mistakes, image: chosen.image, step: chosen.step + 1 });
}

// After the control's own handler. A checkbox's click comes before its change, which remembers again.
for (const event of ["change", "input", "click", "keydown"]) byId("explorer").addEventListener(event, remember);
address.follow((view) => {
  byId("model").value = Math.max(0, models.findIndex((each) => each.name === view.get("model")));
  byId("class").value = classes.indexOf(view.get("class"));
  byId("mistakes").checked = view.has("mistakes");
  chosen.image = +view.get("image");
  showThumbnails((Math.round(view.get("step")) || Infinity) - 1);
});
