import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from nextlook import UsageError
from nextlook.gymnasium import GlimpseEnv


@pytest.mark.filterwarnings("error")
def test_the_environment_passes_gymnasiums_checks_and_its_rewards_add_up(model, data):
    env = GlimpseEnv(model, data, read_cost=0.25)
    check_env(env, skip_render_check=True)
    first, facts = env.reset(seed=0)
    (_, one, is_over, _, _), (last, two, ends, _, _) = env.step(3), env.step(5)
    rise = np.log(last["belief"][facts["label"]] / first["belief"][facts["label"]])
    assert (one + two, is_over, ends) == (pytest.approx(rise - 0.5, abs=1e-4), False, True)
    assert last["seen"][[3, 5]].all()
    with pytest.raises(UsageError, match="reset"):
        env.step(0)
