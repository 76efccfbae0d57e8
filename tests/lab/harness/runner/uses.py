"""Stands in for a `uses:` step of a composite action: uses.py ACTION-FOLDER INPUTS-AS-JSON."""

import json
import os
import re
import sys

import yaml  # type: ignore[import]


def main() -> None:
    folder, given = sys.argv[1], json.loads(sys.argv[2])
    with open(f"{folder}/action.yml") as file:
        action = yaml.safe_load(file)
    if unknown := set(given) - set(action["inputs"]):
        sys.exit(f"Unexpected input(s) {unknown}")
    context = {
        f"inputs.{name}": str(given.get(name, spec.get("default", "")))
        for name, spec in action["inputs"].items()
    }
    context["github.action_repository"] = "example/launchpad"

    def expand(text: str) -> str:
        return re.sub(r"\$\{\{ *(.*?) *\}\}", lambda found: context[found[1]], text)

    (step,) = action["runs"]["steps"]
    os.environ |= {name: expand(value) for name, value in step["env"].items()} | {
        "GITHUB_ACTION_PATH": folder
    }
    os.chdir(expand(step["working-directory"]))
    os.execvp("bash", ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", "-c", expand(step["run"])])


if __name__ == "__main__":
    main()
