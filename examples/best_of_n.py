"""Three attempts at a fix run side by side in forks, and the best is merged back.

Needs `berth dev`, and an image with a shell in BERTH_IMAGE.
"""

import os
from concurrent.futures import ThreadPoolExecutor

from berth import Berth, Sandbox

CHECKS = """
. ./larger.sh
for case in '1 2 2' '2 1 2' '10 9 10' '-1 -2 -1'; do
    set -- $case
    [ "$(larger "$1" "$2")" = "$3" ] && echo passed
done
"""

# Stands in for a model that is asked three times.
ANSWERS = [
    'larger() { echo "$1"; }\n',
    'larger() { echo "$(($1 > $2 ? $1 : $2))"; }\n',
    'larger() { echo "$2"; }\n',
]


def score(sandbox: Sandbox) -> int:
    return sandbox.exec(CHECKS).text.count("passed")


def attempt(sandbox: Sandbox, answer: str) -> int:
    sandbox.path("larger.sh").write_text(answer)
    return score(sandbox)


with Berth() as berth, berth.sandboxes.create(image=os.environ["BERTH_IMAGE"]) as main:
    main.path("larger.sh").write_text("larger() { echo 0; }\n")

    with main.fork(count=len(ANSWERS)) as forks, ThreadPoolExecutor() as pool:
        scores = list(pool.map(attempt, forks, ANSWERS))
        print("The attempts pass", *scores, "of 4 checks.")

        # A merge, unlike a restore, keeps what the target has done meanwhile.
        main.path("NOTES").write_text("Written while the attempts ran.\n")
        merged = main.merge(forks[scores.index(max(scores))])
        if merged.before:
            berth.snapshots.delete(merged.before)

    print("Merged", *(change.path for change in merged.changes), "from the winner.")
    print(f"The workspace passes {score(main)}, and has", main.exec("echo *").text.strip() + ".")
