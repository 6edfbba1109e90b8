"""Physics-informed networks: boundary-value problems and ground states, with no labels."""

from sibcl_tf.pinn.dirichlet import DirichletPinn, solve_dirichlet
from sibcl_tf.pinn.ground_state import GroundStatePinn, ground_state_energies

__all__ = ["DirichletPinn", "GroundStatePinn", "ground_state_energies", "solve_dirichlet"]
