"""Check params.yaml, and write each other stage's plan."""

from pathlib import Path

from misd.pipeline.layout import Layout
from misd.pipeline.params import load_params
from misd.pipeline.planning import plans
from misd.runtime import hardware
from misd.runtime.messages import plain_messages, say
from misd.storage.files import write_json

if __name__ == "__main__":
    with plain_messages():
        params = load_params(Path("params.yaml"))
        found = plans(params)
        if found["download"]["datasets"]:  # so a model will run
            hardware.check_precision(precision := params.grid.precision)
            say(f"The models will run on {hardware.describe(hardware.device_for(precision))}.")
        for stage, plan in found.items():
            write_json(Layout(params.profile).plan(stage), plan)
