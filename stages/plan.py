"""Check params.yaml, and write each other stage's plan."""

from pathlib import Path

from misd.pipeline.layout import Layout
from misd.pipeline.params import load_params
from misd.pipeline.planning import plans
from misd.runtime.messages import plain_messages
from misd.storage.files import write_json

if __name__ == "__main__":
    with plain_messages():
        params = load_params(Path("params.yaml"))
        for stage, plan in plans(params).items():
            write_json(Layout(params.profile).plan(stage), plan)
