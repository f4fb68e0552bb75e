import subprocess
import sys

WITHOUT_OPENMP = """
import ctypes
from willbuy.cli.main import main

def load(path, load=ctypes.cdll.LoadLibrary):
    if "xgboost" in path:
        raise OSError("Library not loaded: libomp.dylib")
    return load(path)

ctypes.cdll.LoadLibrary = load
main()
"""


def test_training_without_openmp_says_what_to_install():
    command = [sys.executable, "-c", WITHOUT_OPENMP, "retrain", "shop"]
    [line] = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "brew install libomp" in line and "Library not loaded" in line
