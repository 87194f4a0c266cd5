from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.export import from_sb3, from_torch
from servoloop.formats.policy.file import Policy
from tests.support.envs import PREFIX, Sampled

OPTIONS = {
    sb3.SAC: {"learning_starts": 50, "buffer_size": 100},
    sb3.TD3: {"learning_starts": 50, "buffer_size": 100},
    sb3.PPO: {"n_steps": 32, "batch_size": 32, "n_epochs": 1},
}


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize(
    ("kind", "target"), [*((kind, f"{PREFIX}Lopsided-v0") for kind in OPTIONS), (sb3.PPO, "CartPole-v1")]
)
def test_a_stable_baselines_model_gives_the_same_actions(kind, target, normalised):
    env = DummyVecEnv([lambda: gymnasium.make(target)])
    env = VecNormalize(env, clip_obs=2.0) if normalised else env
    kind("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [32, 32]}, **OPTIONS[kind]).learn(64).save("model.zip")
    model = kind.load("model.zip")
    from_sb3(model, target, "policy.onnx", vec_normalize=env if normalised else None)
    obs = env.env_method("reset")[0][0] + 2 * np.random.default_rng(0).standard_normal(
        (200, *env.observation_space.shape), "f4"
    )
    expected, _ = model.predict(env.normalize_obs(obs) if normalised else obs, deterministic=True)
    np.testing.assert_allclose(Policy.load(Path("policy.onnx")).act(obs), expected, atol=1e-4)
    file = onnx.load("policy.onnx")
    assert (file.ir_version, file.opset_import[0].version) == (8, 17)
    assert b"site-packages" not in file.SerializeToString()


@pytest.mark.parametrize("full_std", [False, True])
@pytest.mark.parametrize(("kind", "options"), [(sb3.SAC, {}), (sb3.PPO, {}), (sb3.PPO, {"squash_output": True})])
def test_a_model_with_state_dependent_exploration_gives_its_deterministic_actions(kind, options, full_std):
    target, more = f"{PREFIX}Lopsided-v0", {"full_std": full_std} if kind is sb3.PPO else {"use_expln": full_std}
    shape = {"net_arch": [32, 32], **options, **more}
    trained = kind("MlpPolicy", gymnasium.make(target), seed=0, use_sde=True, policy_kwargs=shape, **OPTIONS[kind])
    trained.learn(64).save("model.zip")
    obs = 3 * np.random.default_rng(0).standard_normal((200, *trained.observation_space.shape), "f4")
    expected, _ = trained.predict(obs, deterministic=True)
    assert expected.std(axis=0).max() > 1e-3
    for name, model in (("trained.onnx", trained), ("loaded.onnx", kind.load("model.zip"))):
        from_sb3(model, target, name)
        np.testing.assert_allclose(Policy.load(Path(name)).act(obs), expected, atol=1e-5)


PARTS = {"cell": Discrete(5), "dials": MultiDiscrete([2, 3]), "grid": Box(0, 9, (2, 2)), "lamps": MultiBinary(2)}


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (Dict(PARTS), MultiDiscrete([3, 2])),
        (Discrete(6), MultiBinary(3)),
        (Box(0, 255, (5, 4, 3), np.uint8), Box(-2, 2, (2, 2))),
    ],
    ids=["Dict", "Discrete", "picture"],
)
def test_a_stable_baselines_model_of_other_spaces_gives_the_same_actions(observations, actions):
    def make():
        return Sampled(actions, observations, dies_at=4)

    is_dict = isinstance(observations, Dict)
    env = VecNormalize(DummyVecEnv([make]), norm_obs_keys=["grid"]) if is_dict else make()
    model = sb3.PPO("MultiInputPolicy" if is_dict else "MlpPolicy", env, seed=0, **OPTIONS[sb3.PPO]).learn(32)
    from_sb3(model, make, "policy.onnx")
    policy = Policy.load("policy.onnx")
    for obs in (make().reset(seed=seed)[0] for seed in range(30)):
        expected, _ = model.predict(env.normalize_obs(obs) if is_dict else obs, deterministic=True)
        np.testing.assert_allclose(policy(obs), expected, atol=1e-5)


def test_any_module_becomes_a_bounded_policy_for_a_robot():
    module = torch.nn.Sequential(torch.nn.Linear(7, 8), torch.nn.Dropout(), torch.nn.SiLU(), torch.nn.Linear(8, 1))
    from_torch(module, "servoloop.sim:servoloop/furuta-v0", "policy.onnx")
    policy, obs = Policy.load(Path("policy.onnx")), 100 * torch.randn(50, 7)
    np.testing.assert_allclose(policy.act(obs.numpy()), module.eval()(obs).clamp(-5, 5).detach(), atol=1e-4)
    assert policy.manifest.target.kind == "bundled"
    assert workflows.evaluate("policy.onnx", episodes=2)["success_rate"] == 0


@pytest.mark.parametrize(("shape", "words"), [((3, 1), "does not fit"), ((7, 2), "shape")])
def test_a_module_for_something_else_is_refused(shape, words):
    with pytest.raises(InputError, match=words):
        from_torch(torch.nn.Linear(*shape), "furuta", "policy.onnx")
    assert not Path("policy.onnx").exists()
