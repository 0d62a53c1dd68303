"""Writes again the files that are made from the code: python -m tests.rigs.generated"""

from tests.rigs.snapshots import FOLDER, TUNES, summary

if __name__ == "__main__":
    for name, run in TUNES.items():
        (FOLDER / f"{name}.txt").write_text(summary(run()))
