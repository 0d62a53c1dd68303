from benchmarks.endurance import endure
from tests.rigs.processes import needs_posix


@needs_posix
def test_later_trials_hold_no_more_files_or_children_than_early_ones(tmp_path):
    held = endure(tmp_path, early=3, trials=12)
    assert held[12].files <= held[3].files
    assert held[12].children <= held[3].children
