"""Run the benchmarks, and write their tables into docs/benchmarks.md.

    python benchmarks/write_page.py [SCRIPT...]

The page names each script in a comment, where its tables go. Use an idle machine.
"""

import re
import subprocess
import sys

from harness import HERE

PAGE = HERE.parent / "docs" / "benchmarks.md"
RIG = HERE.parent / "tests" / "android" / "rig" / "run"
IN_THE_RIG = ("phone.py", "several_machines.py")
WAITING = ("tables.py", "winners.py")  # these begin first and end last
PLACE = re.compile(r"<!-- (\w+\.py) -->\n.*?<!-- end -->", re.DOTALL)


def output_of(script, *words):
    print("Running", script, *words, flush=True)
    command = [sys.executable, HERE / script, *words]
    if script in IN_THE_RIG:
        command.insert(0, RIG)
    return subprocess.check_output(command, text=True)


def write(script, tables):
    def filled(place):
        return f"<!-- {script} -->\n\n{tables}<!-- end -->" if place[1] == script else place[0]

    PAGE.write_text(PLACE.sub(filled, PAGE.read_text()))


def main():
    scripts = sys.argv[1:] or PLACE.findall(PAGE.read_text())
    for script in scripts:
        if script in WAITING:
            output_of(script, "begin")
    for script in sorted(scripts, key=WAITING.__contains__):
        write(script, output_of(script))


if __name__ == "__main__":
    main()
