"""Train a Stable-Baselines3 agent to choose a model's glimpses, and score it beside the model's own policy.

python examples/reinforcement.py MODEL DATA   # after: pip install gymnasium stable-baselines3
"""

import argparse

from stable_baselines3 import PPO

import nextlook
from nextlook.gymnasium import GlimpseEnv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=50_000, help="glimpses to learn from")
    given = parser.parse_args()
    model = nextlook.load(given.model)
    env = GlimpseEnv(model, given.data)
    agent = PPO(
        "MultiInputPolicy", env, n_steps=min(1024, given.steps), gamma=0.5, learning_rate=1e-3, seed=0
    )
    agent.learn(given.steps)

    led = model.with_policy(
        env.as_policy(lambda observation: agent.predict(observation, deterministic=True)[0])
    )
    results = {
        "PPO": nextlook.evaluate(led, given.data),
        "own": nextlook.evaluate(model, given.data),
        "random": nextlook.evaluate(model, given.data, policy="random"),
    }
    for name, result in results.items():
        print(f"{name}:", *(f"{each:.1%}" for each in result.accuracy))


if __name__ == "__main__":
    main()
