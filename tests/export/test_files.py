import errno
import os
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.exported import MEASURED, export, profile_with
from tests.rigs.processes import needs_posix
from tests.rigs.profiles import provenance
from tuner import InputError
from tuner.core.profile import Verdict
from tuner.core.provenance import Retune
from tuner.export import refreshing
from tuner.export.files import write_output
from tuner.export.picks import with_pick
from tuner.store.exports import Recipe, exports_of
from tuner.store.profiles import first_command

OLD, NEW = profile_with("/s -m /old"), profile_with("/s -m /new")


def write(path, profile=OLD, target="sh", *, force=False, **options):
    text = export(profile, target, **options).text
    command = with_pick(profile, options.get("pick"))[0].recommended
    recipe = Recipe(
        profile.name, target, command=command, first_command=first_command(profile), **options
    )
    return write_output(Path(path), text, force=force, recipe=recipe)


def refresh_exports(new, old=OLD):
    def translate(profile, command):
        return replace(command, argv=[*command.argv, "--renamed"])

    return refreshing.refresh_exports([old], new, translate)


@pytest.mark.parametrize("is_ours", [False, True])
def test_someones_work_is_replaced_only_by_force(is_ours):
    if is_ours:
        write("a")
    Path("a").write_text("mine")
    with pytest.raises(InputError, match="edited since" if is_ours else "not written by spectune"):
        write("a", NEW)
    assert Path("a").read_text() == "mine"
    assert "a.bak" in write("a", NEW, force=True)[0]
    write("a", OLD)
    assert "/old" in Path("a").read_text()
    Path("a").write_text("mine again")
    write("a", NEW, force=True)
    backups = {path.name: path.read_text() for path in Path().glob("a.*")}
    assert backups == {"a.bak": "mine", "a.bak2": "mine again"}


@pytest.mark.parametrize("target", ["llama-swap", "preset"])
def test_force_is_not_advised_for_a_file_that_lists_other_models(target):
    Path("a").write_text("models: {other: {cmd: x}}")
    with pytest.raises(InputError, match="would remove its other models") as refusal:
        write("a", target=target)
    assert "--force" not in str(refusal.value)


def test_one_kind_of_output_does_not_replace_another_unasked():
    write("script")
    write_output(Path("page"), "<p>", force=False)
    with pytest.raises(InputError, match="holds an export to sh, and this is a report"):
        write_output(Path("script"), "<p>", force=False)
    with pytest.raises(InputError, match="holds an export to sh, and this is an export to systemd"):
        write("script", target="systemd")
    with pytest.raises(InputError, match="holds a report"):
        write("page")
    assert (Path("script").read_text(), Path("page").read_text()) == (export(OLD, "sh").text, "<p>")
    assert write_output(Path("page"), "<p>new", force=False) == []


def test_an_export_of_another_first_command_is_backed_up():
    write("a")
    write("a", replace(NEW, baseline=NEW.recommended))
    assert ("/new" in Path("a").read_text(), "/old" in Path("a.bak").read_text()) == (True, True)


@needs_posix
def test_a_new_file_whose_command_may_hold_a_secret_is_for_its_owner_alone():
    write("a", profile_with("/s -m /m", env={"PGPASSWORD": "hunter2"}))
    assert Path("a").stat().st_mode & 0o777 == 0o700


@needs_posix
def test_a_script_can_be_run_and_a_rewrite_keeps_the_link_and_the_permissions():
    Path("link").symlink_to("real")
    write("link")
    assert os.access("real", os.X_OK)
    Path("real").chmod(0o700)
    write("link", NEW)
    assert (Path("link").is_symlink(), Path("real").stat().st_mode & 0o777) == (True, 0o700)
    assert "/new" in Path("real").read_text()


def test_a_full_disk_leaves_the_old_file_whole_and_nothing_beside_it(monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write("a")
    before = Path("a").read_text(), sorted(os.listdir())
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(InputError, match="No space left"):
            write("a", NEW)
        assert "No space left" in refresh_exports(NEW)[0]
    assert (Path("a").read_text(), sorted(os.listdir())) == before
    assert "Refreshed" in refresh_exports(NEW)[0]


@needs_posix
def test_only_a_plain_file_in_an_existing_folder_is_written():
    os.mkfifo("pipe")
    for path, why in (("pipe", "plain file"), (".", "plain file"), ("no/a", "Make its folder")):
        with pytest.raises(InputError, match=why):
            write(path, force=True)


def test_a_state_folder_that_cannot_be_written_costs_only_a_note():
    Path("state").touch()
    assert "SPECTUNE_HOME" in write("a")[0]
    assert "/old" in Path("a").read_text()
    assert refresh_exports(NEW) == []


def test_a_refresh_rewrites_that_profiles_untouched_files_alone():
    for path in ("edited", "gone", "script"):
        write(path)
    write("unit", target="systemd")
    write("other", replace(OLD, name="other"))
    write_output(Path("report"), "/old", force=False)
    Path("edited").write_text("/old, and mine")
    Path("gone").unlink()
    notes = refresh_exports(NEW)
    assert Path("script").read_text() == export(NEW, "sh").text
    assert Path("unit").read_text() == export(NEW, "systemd").text
    assert all("/old" in Path(path).read_text() for path in ("edited", "other", "report"))
    for word, note in zip(["edited since", "gone", "Refreshed", "Refreshed"], notes, strict=True):
        assert word in note
    assert [path.name for path, _ in exports_of("tuned")] == ["edited", "script", "unit"]
    assert "needs no change" in refresh_exports(NEW)[-1]


def test_a_smaller_point_is_carried_through_retunes_whose_fronts_lack_it():
    for pick in ("smallest", "3", "1", "fastest"):
        write(pick, MEASURED, pick=pick)
    winner = replace(MEASURED.recommended, argv=["/s", "-m", "/new"])
    record = Retune([], None, None, MEASURED.baseline)
    new = replace(
        MEASURED,
        recommended=winner,
        pareto=[replace(MEASURED.pareto[0], picks=["fastest", "balanced", "smallest"])],
        provenance=provenance("build", "machine", retune=record),
    )
    for retunes, old in enumerate([MEASURED, new], 1):
        notes = refresh_exports(new, old)
        assert sum("not measured again" in note for note in notes) == 2
        assert all("-m /new" in Path(pick).read_text() for pick in ("1", "fastest"))
        for pick in ("smallest", "3"):
            argv = with_pick(MEASURED, pick)[0].recommended.argv + ["--renamed"] * retunes
            assert " ".join(argv) in Path(pick).read_text().replace(" \\\n ", "")


def test_a_file_takes_no_answer_that_descends_from_another_first_command():
    keyed = profile_with("/s -m /old", requires=["LLAMA_API_KEY"])
    write("a", replace(keyed, baseline=keyed.recommended))
    before = Path("a").read_text()
    assert "stays as it is" in refresh_exports(NEW)[0]
    assert Path("a").read_text() == before


@pytest.mark.parametrize(("verdict", "model"), [("faster", "/new"), ("keep", "/old")])
def test_a_later_tune_gets_a_file_only_with_a_confirmed_gain(verdict, model):
    write("a")
    refresh_exports(NEW, replace(profile_with("/s -m /later"), verdict=Verdict(verdict)))
    assert f"-m {model}" in Path("a").read_text()


def test_a_damaged_record_hides_no_other():
    write("a")
    Path("state/exports/x.json").write_text("{")
    assert "Refreshed" in refresh_exports(NEW)[0]
