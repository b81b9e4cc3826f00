"""The EXPAC paper's claims, each as a test on paired differences. docs/papers.md has the outcomes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nextlook.studies.comparison.bootstrap import Estimate
from nextlook.studies.comparison.evidence import Evidence
from nextlook.studies.driver import Claim

_LAST, _EARLY, _CHOSEN = slice(-1, None), slice(1, 3), slice(1, None)
_REINFORCED = ("ram", "gram")
_HARD = ("expac", "expac-pixels", *_REINFORCED, "random")


def claims(data_set: str, shows_digits: bool, evidence: Evidence) -> list[Claim]:
    """Those for which the comparison has the runs."""
    judge = _Judge(evidence)
    found = [*judge.accuracy(data_set, shows_digits), *judge.policy(shows_digits), *judge.generative_model()]
    return [claim for claim in found if claim is not None]


def _claim(
    text: str, differences: Mapping[str, Estimate], *, or_level: bool = False, unit: str = "points"
) -> Claim | None:
    ends = {name: (each.values[0], *each.interval[0]) for name, each in differences.items()}
    return Claim.of(text, ends, or_level=or_level, unit=unit) if ends else None


@dataclass(frozen=True)
class _Judge:
    evidence: Evidence

    def accuracy(self, data_set: str, shows_digits: bool) -> Iterator[Claim | None]:
        """Section 5.1."""
        ahead = self._ahead
        yield _claim("The CNN beats the paper's other models.", ahead(["cnn"], [*_HARD, "soft-attention"]))
        yield _claim("EXPAC ends above soft attention.", ahead(["expac"], ["soft-attention"]))
        yield _claim(
            "EXPAC beats the paper's other glimpse models.", ahead(["expac"], [*_REINFORCED, "random"])
        )
        if shows_digits:
            yield _claim("On digits, every policy beats random glimpses.", ahead([*_HARD[:-1]], ["random"]))
        else:
            yield _claim(
                "On photographs, RAM and GRAM fall behind random glimpses.", ahead(["random"], [*_REINFORCED])
            )
        if data_set == "SVHN":
            yield _claim("On SVHN, GRAM beats RAM.", ahead(["gram"], ["ram"]))
        else:
            yield _claim("RAM beats GRAM, despite the gist.", ahead(["ram"], ["gram"]))
        rivals = [name for name in ("expac", "ram") if self._has("train", "gram", name)]
        gaps = {f"gram − {name}": self._gap("gram") - self._gap(name) for name in rivals}
        yield _claim("GRAM overfits more than EXPAC and RAM.", gaps)
        yield _claim("Not in the paper: gain beats every other glimpse model.", ahead(["gain"], [*_HARD]))

    def policy(self, shows_digits: bool) -> Iterator[Claim | None]:
        """Sections 5 and 5.2 to 5.4, and appendix D."""
        evidence = self.evidence
        if not evidence.has("expac", "interpolated"):
            return
        own, interpolated = evidence.accuracy("expac"), evidence.accuracy("expac", "interpolated")
        rivals = [name for name in _REINFORCED if evidence.has(name, "occluded")]
        more = evidence.accuracy("expac", "samples-20") - evidence.accuracy("expac", "samples-40")
        yield _claim("More than 20 samples gain nothing.", {"20 − 40": more.over(_CHOSEN)}, or_level=True)
        early, last = (interpolated - own).over(_EARLY), (own - interpolated).over(_LAST)
        yield _claim(
            "iEXPAC at least matches EXPAC at glimpses 2 and 3.", {"iexpac − expac": early}, or_level=True
        )
        yield _claim("EXPAC ends above iEXPAC.", {"expac − iexpac": last})
        against = {
            f"iexpac − {name}": (interpolated - evidence.accuracy(name)).over(_LAST) for name in rivals
        }
        yield _claim("iEXPAC beats RAM and GRAM.", against)
        by_area = {f"iexpac − {name}": self._at_equal_area(name, occludes=False) for name in rivals}
        yield _claim("From glimpses of the same area, iEXPAC beats RAM and GRAM.", by_area)
        covered = {f"iexpac − {name}": self._at_equal_area(name, occludes=True) for name in rivals}
        if shows_digits:
            harms = {f"{name} − iexpac": -covered[f"iexpac − {name}"] for name in rivals}
            yield _claim(
                "Covering iEXPAC's glimpses harms a CNN at least as much as RAM's or GRAM's.",
                harms,
                or_level=True,
            )
        elif "ram" in rivals:
            yield _claim(
                "Covering RAM's glimpses harms a CNN more than iEXPAC's.",
                {"iexpac − ram": covered["iexpac − ram"]},
            )
        several, peak = evidence.several_peaks("expac").over(slice(1, 2)), evidence.gain_peak("expac")
        half = Estimate(0 * several.values + 0.5, 0 * several.replicates + 0.5)
        yield _claim("Most first gain maps have several peaks.", {"their share − 50": several - half})
        fall = peak.over(slice(1, 2)) - peak.over(_LAST)
        yield _claim(
            "Gain maps fade as glimpses add up.", {"the first's peak − the last's": fall}, unit="nats"
        )

    def generative_model(self) -> Iterator[Claim | None]:
        """Section 5.5 and appendix C."""
        evidence = self.evidence
        ablations = list(filter(evidence.has, ("expac-gaussian", "expac-np", "expac-np-pvae")))
        if not ablations or not evidence.has(
            full := evidence.contenders[ablations[0]][0].model.config.method
        ):
            return
        if "expac-gaussian" in ablations:
            flow = evidence.accuracy(full) - evidence.accuracy("expac-gaussian")
            yield _claim(
                "The flow beats a Gaussian at glimpses 2 and 3.", {"flow − Gaussian": flow.over(_EARLY)}
            )
            shrinkage = flow.over(_EARLY) - flow.over(_LAST)
            yield _claim("The flow's lead shrinks by the end.", {"early lead − last lead": shrinkage})
        others = self._ahead([full], ["expac-np", "expac-np-pvae"], _CHOSEN)
        yield _claim(
            "The Neural Process objectives do no better than the partial VAE.", others, or_level=True
        )

    def _has(self, view: str, *names: str) -> bool:
        return all(self.evidence.has(name, view) for name in names)

    def _ahead(self, firsts: list[str], seconds: list[str], steps: slice = _LAST) -> dict[str, Estimate]:
        accuracy = self.evidence.accuracy
        return {
            f"{first} − {second}": (accuracy(first) - accuracy(second)).over(steps)
            for first in firsts
            for second in seconds
            if self._has("own", first, second)
        }

    def _gap(self, name: str) -> Estimate:
        return (self.evidence.accuracy(name, "train") - self.evidence.accuracy(name)).over(_LAST)

    def _at_equal_area(self, rival: str, *, occludes: bool) -> Estimate:
        """iEXPAC's accuracy minus the rival's, or the CNN's under their covers, at the most that both cover.

        The area is that of the glimpses alone, without a gist.
        """
        evidence, start = self.evidence, int(not occludes)
        ours = "expac", "occluded-interpolated" if occludes else "interpolated"
        theirs = rival, "occluded" if occludes else "own"
        our_areas, their_areas = (
            evidence.area("expac", "occluded-interpolated"),
            evidence.area(rival, "occluded"),
        )
        area = min(our_areas[-1], their_areas[-1])
        return evidence.accuracy(*ours).at(area, our_areas[start:]) - evidence.accuracy(*theirs).at(
            area, their_areas[start:]
        )
