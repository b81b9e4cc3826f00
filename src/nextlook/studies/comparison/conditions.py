"""The conditions of a comparison in words, and where a model departs from them."""

from nextlook.analysis.cases import Selection
from nextlook.data.dataset import known_by_index
from nextlook.data.splitting import INHERITED
from nextlook.errors import warn
from nextlook.recipe import Variation
from nextlook.studies.comparison.bootstrap import REPLICATES
from nextlook.studies.comparison.corpus import Corpus
from nextlook.studies.comparison.measuring import Contender
from nextlook.studies.comparison.plan import Plan
from nextlook.training.folder import last_metrics
from nextlook.training.request import resolve


def protocol(plan: Plan, test: Selection, contenders: list[Contender]) -> list[str]:
    images = f"{len(contenders[0].views['own'].labels):,} images ({test.split})"
    lines = [f"Every model is scored on the same {images}, with one episode each."]
    has_groups = len(contenders[0].views["own"].groups) > 0
    if plan.folds:
        lines.append(
            f"They are all the data, whatever its own splits, in {plan.folds} folds. Each image is scored by "
            "a model that was trained without its fold, and the figures pool the folds."
        )
        if not has_groups:
            lines.append(
                "The data does not say which images share a part, patient or video, so any that do may "
                "flatter it."
            )
    if plan.skips_known_images:
        lines.append("The models were trained on other data, whose images are left out here.")
    if (reference := _reference(contenders)) is not None:
        lines.append(f"An episode is {reference.model.reads}.")
    if trained := [entrant for entrant in plan.entrants if not entrant.folders]:
        options = resolve(plan.options_of(trained[0], plan.seed)).recipe
        budget = " or ".join(
            f"{value:g} {unit}"
            for value, unit in zip(options.budget, ("minute(s)", "epoch(s)"), strict=True)
            if value
        )
        augmentations = {
            tuple(
                each.model.config.settings.get(name, 0) for name in Variation.model_fields.keys() - {"first"}
            )
            for each in contenders
            if each.name in (entrant.name for entrant in trained)
        }
        seeds = f"seed {plan.seed}" if plan.seeds == 1 else f"{plan.seeds} seeds"
        lines.append(
            f"Each method trained for {budget} at the {options.preset} preset, with {seeds}, "
            f"on the same split{'s' * bool(plan.folds)} and with "
            f"{'the same' if len(augmentations) == 1 else 'its own'} augmentation."
        )
        if others := [
            f"{each.name} for {each.options['epochs']}" for each in trained if "epochs" in each.options
        ]:
            lines.append(f"An epoch of whole images costs far more, so these had fewer: {', '.join(others)}.")
    has_seeds = len(contenders) > len({contender.name for contender in contenders})
    drawn = ("whole groups" if has_groups else "images") + (
        " and seeds" if has_seeds else ", and so leave out the luck of training"
    )
    return [*lines, f"Intervals are 95%, from {REPLICATES:,} paired bootstrap samples of {drawn}."]


def notes(contender: Contender, earlier: list[Contender], corpus: Corpus, test: Selection) -> list[str]:
    """What a reader must know before trusting this model's figures. The grave ones are warnings too."""
    model, own = contender.model, contender.views["own"]
    grave = [own.collapse] if own.collapse else []
    if known_by_index(test.examples):
        grave.append("The images change from one read to the next, so overlap is checked only by index.")
    if known := corpus.among(test, model, ("train", "validation", INHERITED)).count:
        grave.append(f"It was trained or validated on {known:,} of the scored images, which may flatter it.")
    for note in grave:
        warn(f"'{contender.name}': {note}")
    if model.reads_whole:
        return grave
    found, read = [], model.agent.policy.preliminary
    if read is not None:
        what = "a place near the centre" if read.gist is None else "the whole scene at low resolution"
        found.append(f"It first reads {what}. That guides the policy alone, and counts in the area.")
    if model.agent.policy.first == "learned":
        found.append("It chooses its own first glimpse.")
    if encoded := last_metrics(contender.folder).get("encoded_images"):
        found.append(
            f"Its backbone encoded {encoded:,} of its {len(model.splits['train']):,} training images."
        )
    reference = _reference(earlier)
    if reference is not None and model.reads != reference.model.reads:
        found.append(f"Its episodes differ from the others': {model.reads}.")
    return found + grave


def _reference(contenders: list[Contender]) -> Contender | None:
    return next((each for each in contenders if not each.model.reads_whole), None)
