import pytest

from nextlook.training.schedule import Plateau, linear_factor


def test_the_plateau_schedule_divides_the_rate_after_five_idle_validations():
    plateau, factors = Plateau(), []
    for accuracy in [0.5, 0.4, 0.6, 0.6, 0.5, 0.5, 0.5, 0.5, 0.7]:
        plateau = plateau.after(accuracy)
        factors.append(plateau.factor)
    assert factors == [1] * 7 + [0.1] * 2


def test_the_linear_schedule_warms_up_holds_and_falls():
    factors = [linear_factor(fraction, hold=0.45) for fraction in (0.025, 0.05, 0.5, 0.75, 1)]
    assert factors == pytest.approx([0.5, 1, 1, 0.5, 0.01])
