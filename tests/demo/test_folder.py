import pytest

from tocsin.demo.folder import filling
from tocsin.errors import TocsinError


def fill(folder, text, meanwhile=lambda: None):
    with filling(folder, ["a.log", "b.log"]) as scratch:
        (scratch / "a.log").write_text(f"a {text}")
        (scratch / "b.log").write_text(f"b {text}")
        meanwhile()


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_rerun_replaces_its_own_files_and_keeps_the_rest(tmp_path):
    folder = tmp_path / "new" / "demo"
    fill(folder, "first")
    (folder / "notes.txt").write_text("mine")
    (folder / "b.log").unlink()
    fill(folder, "second")
    assert contents(folder).items() > {"a.log": "a second", "b.log": "b second", "notes.txt": "mine"}.items()


@pytest.mark.parametrize("name", ["b.log", ".tocsin-demo"])
@pytest.mark.parametrize("ran_before", [False, True])
def test_a_file_that_somebody_wrote_or_changed_stops_the_run_before_it_starts(tmp_path, name, ran_before):
    if ran_before:
        fill(tmp_path, "first")
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(TocsinError, match=f"would replace .*{name}"):
        fill(tmp_path, "second", lambda: pytest.fail("the run started"))
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    with pytest.raises(TocsinError, match="would replace"):
        fill(tmp_path, "first", lambda: (tmp_path / "b.log").write_text("mine"))
    assert contents(tmp_path) == {"b.log": "mine"}


def test_a_link_is_kept(tmp_path):
    (tmp_path / "a.log").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(TocsinError, match="would replace"):
        fill(tmp_path, "first")
    assert (tmp_path / "a.log").is_symlink()


def test_an_interrupted_run_changes_nothing(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    fill(tmp_path, "first")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fill(tmp_path, "second", interrupt)
    assert contents(tmp_path) == before
