"""The task records. This is the only generic module that imports the built-in tasks."""

from sibcl_tf.errors import InputError
from sibcl_tf.problems.phc import PHC_BANDS, PHC_DOS
from sibcl_tf.problems.problem import Problem
from sibcl_tf.problems.tise import TISE2D, TISE3D

PROBLEMS = {problem.name: problem for problem in (TISE3D, TISE2D, PHC_DOS, PHC_BANDS)}


def find_problem(task: str) -> Problem:
    if task not in PROBLEMS:
        raise InputError(f"Unknown --task={task}; choose from {', '.join(PROBLEMS)}.")
    return PROBLEMS[task]
