"""The controller that the MuJoCo rig ships with: make.py cart_pole ../../examples-c/hil_mujoco"""

import numpy as np
import torch
from leapp import InputKindEnum as In
from leapp import OutputKindEnum as Out
from leapp import TensorSemantics, annotate

from pipeline import Pipeline

# As in cart_pole.xml, in kilograms and metres.
CART_MASS, TIP_MASS, POLE_LENGTH, GRAVITY = 1.0, 0.2, 0.6, 9.81
# The scene has them the other way round, so that only their names can match them.
JOINTS = ["hinge", "slider"]


def regulator(period: float) -> np.ndarray:
    """The gains of a linear-quadratic regulator on angle, position and their rates."""
    a = np.eye(4, k=2)
    a[2, 0] = (CART_MASS + TIP_MASS) * GRAVITY / (CART_MASS * POLE_LENGTH)
    a[3, 0] = -TIP_MASS * GRAVITY / CART_MASS
    b = np.array([[0], [0], [-1 / (CART_MASS * POLE_LENGTH)], [1 / CART_MASS]])
    integral = period * np.eye(4) + period**2 / 2 * a
    a, b = np.eye(4) + a @ integral, integral @ b
    cost = weights = np.diag([20.0, 10.0, 1.0, 1.0])
    for _ in range(2000):
        gains = np.linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a)
        cost = weights + a.T @ cost @ (a - b @ gains)
    return gains


class CartPole(Pipeline):
    """Balances the pole, while the cart follows a goal that moves at the commanded speed."""

    frequency = 50

    def build(self):
        self.gains = torch.tensor(regulator(1 / self.frequency).T, dtype=torch.float32)

    def reset(self):
        self.goal = torch.zeros(1, 1)

    def sample(self):
        sizes = {"joint_pos": 2, "joint_vel": 2, "velocity_command": 1}
        return {f"balance/{name}": 0.2 * torch.randn(1, size) for name, size in sizes.items()}

    def step(self, inputs):
        def port(name, kind, names):
            return TensorSemantics(name, inputs[f"balance/{name}"], kind=kind, element_names=[None, names])

        position, velocity, speed = annotate.input_tensors(
            "balance",
            [
                port("joint_pos", In.JOINT_POSITION, JOINTS),
                port("joint_vel", In.JOINT_VELOCITY, JOINTS),
                port("velocity_command", In.COMMAND_BODY_VELOCITY, ["lin_x"]),
            ],
        )
        goal = annotate.state_tensors("balance", {"goal": self.goal}) + speed / self.frequency
        self.goal = annotate.update_state("balance", {"goal": goal})
        cart = torch.tensor([[0.0, 1.0]])
        force = torch.cat([goal * cart - position, speed * cart - velocity], dim=-1) @ self.gains
        semantics = TensorSemantics("force", force, kind=Out.JOINT_EFFORT, element_names=[None, ["slider"]])
        annotate.output_tensors("balance", [semantics], export_with=self.backend)
        return {"balance/force": force}


CASES = {"cart_pole": CartPole}
