"""Runs one block of the docs. It is a module of its own so that a forked process can import it."""

import importlib.util
import os
import sys
import traceback


def run(path, env):
    os.chdir(path.parent / "empty")
    os.environ.clear()
    os.environ.update(env)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        path.with_name("failure.txt").write_text(traceback.format_exc())
        raise
