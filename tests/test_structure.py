import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from sibcl_tf.networks.encoders import ENCODERS
from sibcl_tf.problems import PROBLEMS

ROOT = Path(__file__).parents[1]


def test_help_solve_and_refusals_never_load_tensorflow(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 32, 32)))
    script = """
import sys
from sibcl_tf.main import main
assert main(["--help"]) == main(["bands", "--help"]) == 0
assert main(["predict", "--method=sl"]) == 1
assert "numpy" not in sys.modules
assert main(["solve", "--task=tise2d", "--inputs=x.npy", "--outputs=y.npz"]) == 0
assert main(["--task=tise2d", "--invariances=scale"]) == 1
assert main(["sweep", "--task=tise2d", "--methods=sl,nothing"]) == 1
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_no_code_branches_on_the_name_of_an_encoder_or_a_task():
    for path in (ROOT / "sibcl_tf").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare) and not re.search(
                "head|decay", test := ast.unparse(node)
            ):
                assert not {*re.findall(r"'(\w+)'", test)} & {*ENCODERS, *PROBLEMS}, (path, test)
