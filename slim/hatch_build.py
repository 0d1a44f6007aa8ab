"""Puts the main distribution's packages into this one's wheel or source archive.

The wheel also gets the short word lists of `wordfreq`, with its licence and its credits.
"""

import tomllib
from importlib.metadata import files
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MainPackages(BuildHookInterface):
    def initialize(self, version, build_data):
        # A source archive has its copy of the main distribution in the folder "main".
        here = Path(self.root)
        main = here / "main" if (here / "main").is_dir() else here.parent
        tools = tomllib.loads((main / "pyproject.toml").read_text("utf-8"))["tool"]
        packages = tools["hatch"]["build"]["targets"]["wheel"]["packages"]
        if self.target_name == "sdist":
            places = {name: f"main/{name}" for name in (*packages, "pyproject.toml", "LICENSE")}
        else:
            places = {name: Path(name).name for name in packages}
            build_data["extra_metadata"][str(main / "LICENSE")] = "LICENSE"
            for file in files("wordfreq"):
                if file.name.startswith(("small_", "LICENSE", "METADATA")):
                    places[file.locate()] = f"semantic_retriever/text/wordfreq/{file.name}"
        build_data["force_include"] |= {str(main / name): to for name, to in places.items()}
