import numpy as np
import pytest

from headrace.envs import Env, InputError, check_env


class Walk(Env):
    levels = 4

    def start(self):
        return np.zeros(2, dtype=np.int8)

    def forward_mask(self, states):
        return np.c_[states < 3, np.ones(len(states), dtype=bool)]

    def step(self, states, actions):
        return states + np.eye(2, dtype=np.int8)[actions], actions

    def backward_mask(self, states):
        return states > 0

    def unstep(self, states, actions):
        return states - np.eye(2, dtype=np.int8)[actions], actions

    def reward(self, objects):
        return np.ones(len(objects))


def step_in_place(self, states, actions):
    states[np.arange(len(states)), actions] += 1
    return states, actions


def no_stop(self, states):
    return np.c_[states < 3, np.zeros(len(states), dtype=bool)]


def only_below_the_diagonal(self, states):
    x, y = states.T
    return np.c_[x < 3, y < x, np.ones(len(states), dtype=bool)]


MISTAKES = [
    ({"start": lambda self: [0, 0]}, "1-D NumPy array"),
    ({"step": step_in_place}, "changed its input"),
    ({"step": lambda self, s, a: Walk.step(self, s, a)[0]}, "must return a pair"),
    (
        {"step": lambda self, s, a: (Walk.step(self, s, a)[0], 1 - a)},
        "does not allow|undo the other",
    ),
    ({"step": lambda self, s, a: (s, a)}, "cycle"),
    ({"unstep": lambda self, s, a: (Walk.unstep(self, s, a)[0], 0 * a)}, "undo the other"),
    ({"forward_mask": no_stop}, r"\[3, 3\] is a dead end"),
    ({"forward_mask": lambda self, s: Walk.forward_mask(self, s) * 1}, "bool array"),
    ({"forward_mask": only_below_the_diagonal}, "forward_mask.*does not allow"),
    ({"backward_mask": lambda self, s: s >= 0}, "nothing at the start"),
    ({"backward_mask": lambda self, s: s > 1}, "backward_mask.*does not allow"),
    ({"levels": None}, "set `levels`"),
    ({"levels": 3}, r"not in range\(levels=3\)"),
    ({"to_objects": lambda self, s: np.sort(s, axis=1)}, "twice as often"),
    ({"to_objects": lambda self, s: [str(row) for row in s]}, "must undo to_objects"),
    ({"reward": None}, "one of reward and log_reward"),
]


def test_a_correct_environment_passes():
    assert check_env(Walk()) is None


@pytest.mark.parametrize(("members", "explanation"), MISTAKES)
def test_each_mistake_is_explained(members, explanation):
    with pytest.raises(InputError, match=explanation):
        check_env(type("Broken", (Walk,), members)())
