"""Compile the kernels once, or each of pytest's processes would compile them all."""

import tempfile
from pathlib import Path

from willbuy.demo.generate import generate
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.settings import Settings
from willbuy.storage.registry import Registry
from willbuy.stream.worker.warming import warm_up

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        generate(shop := Path(name, "shop"), 3000)
        settings = Settings(home=str(Path(name, "home")))
        warm_up(Registry(settings).load(retrain(settings, [shop]).version))
