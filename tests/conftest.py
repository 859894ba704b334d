"""One build cache for the whole run, which starts empty and is not the user's."""

import os
import shutil
import tempfile
from functools import partial

pytest_plugins = ["pytester"]


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # workers inherit the controller's environment
        os.environ["EXACTOP_CACHE"] = folder = tempfile.mkdtemp(prefix="exactop-cache-")
        config.add_cleanup(partial(shutil.rmtree, folder, ignore_errors=True))
