const STEP_MILLISECONDS = 900;
const { images, models } = data.explorer;
const chosen = { image: 0, step: Infinity, timer: null };

const chosenModel = () => models[byId("model").value];
const answerOf = (model, number) => model.classes[model.episodes[number].steps.at(-1).leader];
const isMistaken = (model, number) => images[number].label !== null && answerOf(model, number) !== images[number].label;
// Without true labels, the filter goes by the model's answers.
const classOf = (number) => images[number].label ?? answerOf(models[0], number);
const classes = [...new Set([...images.keys()].map(classOf))].sort(new Intl.Collator("en", { numeric: true }).compare);

function showStep(step) {
  const [model, image] = [chosenModel(), images[chosen.image]];
  const episode = model.episodes[chosen.image];
  const last = episode.steps.length - 1;
  chosen.step = Math.max(0, Math.min(step, last));
  byId("panels").replaceChildren(...panelsOf({ model, image, episode, step: chosen.step }));
  Object.assign(byId("step"), { max: last + 1, value: chosen.step + 1 });
  byId("position").textContent = `Glimpse ${chosen.step + 1} of ${last + 1}`;
  if (chosen.step === last) pause();
}

function showImage(number) {
  const [model, image] = [chosenModel(), images[number]];
  const judged = image.label === null ? {} : { class: isMistaken(model, number) ? "wrong" : "right" };
  chosen.image = number;
  for (const button of byId("thumbnails").children) button.setAttribute("aria-pressed", +button.value === number);
  byId("verdict").replaceChildren(
    html("b", {}, image.name),
    image.label === null ? "" : ` is ${image.label}`,
    ". The answer is ",
    html("b", judged, answerOf(model, number)),
    ". ",
    html("small", {}, `Seed ${model.episodes[number].seed}`),
  );
  showStep(Infinity);
}

function showThumbnails() {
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
  byId("count").textContent = numbers.length ? `${numbers.length} of ${images.length} images` : "No image matches.";
  byId("episode").hidden = !numbers.length;
  if (numbers.length) showImage(numbers.includes(chosen.image) ? chosen.image : numbers[0]);
}

function pause() {
  clearInterval(chosen.timer);
  chosen.timer = null;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (chosen.timer !== null) return pause();
  chosen.timer = setInterval(() => showStep(chosen.step + 1), STEP_MILLISECONDS);
  byId("play").textContent = "Pause";
  showStep(byId("step").value === byId("step").max ? 0 : chosen.step);
}

byId("model").append(...models.map((model, value) => html("option", { value }, model.name)));
byId("class").append(html("option", { value: -1 }, "All"), ...classes.map((name, value) => html("option", { value }, name)));
for (const id of ["model", "class", "mistakes"]) byId(id).onchange = showThumbnails;
byId("step").oninput = (event) => showStep(event.target.value - 1);
byId("back").onclick = () => showStep(chosen.step - 1);
byId("forward").onclick = () => showStep(chosen.step + 1);
byId("play").onclick = playOrPause;
byId("explorer").onkeydown = (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && event.target.tagName === "BUTTON") showStep(chosen.step + move);
};
showThumbnails();
