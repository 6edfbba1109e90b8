"""Times every feature beside its peer on new inputs, and prints the tables of docs/speed.md.

It needs torch and minterpy installed, and a Python that has pymeep.
"""

from absl import app, flags

from sibcl_tf.startup import start_tensorflow

SECTIONS = ("solvers", "predict", "thesis_network", "phases")
ONLY = flags.DEFINE_multi_enum("only", SECTIONS, SECTIONS, "The tables to measure.")
MPB_PYTHON = flags.DEFINE_string("mpb_python", None, "A Python with pymeep.", required=True)


def main(_):
    start_tensorflow()
    import speed_of_prediction
    import speed_of_solvers
    import speed_of_training

    if {"solvers", "predict"} & set(ONLY.value):
        solver_times = speed_of_solvers.solvers(MPB_PYTHON.value)
    if "solvers" in ONLY.value:
        speed_of_solvers.interpolation()
        speed_of_solvers.surrogates()
        speed_of_solvers.builds(solver_times)
    if "predict" in ONLY.value:
        speed_of_prediction.predictions(solver_times)
    if "thesis_network" in ONLY.value:
        speed_of_training.thesis_network()
    if "phases" in ONLY.value:
        speed_of_training.phases()


if __name__ == "__main__":
    app.run(main)
