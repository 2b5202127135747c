"""Each page's examples run in order on simulated sample files, and print their expected output."""

import io
import re
import shutil
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace

import pytest
from docs.output import assert_has_result, assert_output_matches
from docs.pages import PAGES, get_page_name, parse_examples
from docs.sample_files import EXAMPLE_VISIT_ID, write_sample_files
from docs.shell import Shell

import sojourn
from sojourn.recommenders.next_place.sstp.settings import PRESETS
from sojourn.timeseries.forecast import boosted, stgwnn


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample-files")
    return directory, write_sample_files(directory)


@pytest.fixture(autouse=True)
def limit_training(monkeypatch):
    """Shorten the examples' training. Expected outputs have `...` for values that depend on its length."""
    monkeypatch.setattr(boosted, "MAX_ROUNDS", 3)
    monkeypatch.setattr(stgwnn.StgwnnModel, "_estimate_step_budget", lambda *_: 2)
    for name, settings in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, replace(settings, epochs=1))


def run_examples(page, shell, python_globals, visit_id=EXAMPLE_VISIT_ID):
    """Run a page's examples and check their output."""
    for language, code, expected_output in parse_examples(page):
        assert not re.search(r"(postgres[\w+]*|tcp|tls)://", code), (
            "An example with a remote URL requires `<!-- not run: why -->`."
        )
        if language == "sh":
            output = shell.run(code.replace(EXAMPLE_VISIT_ID, visit_id))
        else:
            with redirect_stdout(io.StringIO()) as stream:
                exec(compile(code, page.name, "exec"), python_globals)
            if output := stream.getvalue():
                assert_has_result(output, code)
        if expected_output is not None:
            assert_output_matches(output, expected_output)


@pytest.mark.parametrize("page", list(filter(parse_examples, PAGES)), ids=get_page_name)
def test_the_examples_print_the_expected_output(page, sample_files, tmp_path, monkeypatch):
    directory, visit_id = sample_files
    monkeypatch.chdir(shutil.copytree(directory, tmp_path / "files"))
    with sojourn.open("city") as workspace, Shell(tmp_path) as shell:
        run_examples(page, shell, {"sojourn": sojourn, "workspace": workspace}, visit_id)


@pytest.mark.parametrize(
    ("language", "code", "expected_output", "message"),
    [
        ("sh", "sojourn info --wrong", None, "No such option"),
        ("sh", "sojourn info -w absent | cat", None, "no workspace"),
        ("sh", "pip --version", None, "not found"),
        ("sh", "curl localhost:8000", None, "no server is running"),
        ("sh", "sojourn models -w empty", None, "empty table"),
        ("sh", "sojourn users -w empty -o users.csv", None, "empty table"),
        ("sh", "MODELS=$(sojourn models -w empty --json)", None, "empty table"),
        ("sh", "run_logged true", None, "printed nothing"),
        ("sh", "sojourn retention 12w -w empty", "Fixes are kept for 12 days...", "Actual output"),
        ("sh", "echo one", "two", "Actual output"),
        ("python", "import polars; print(polars.DataFrame({'user': []}))", None, "empty table"),
        ("python", "print(1 + 1)", "3", "Actual output"),
        ("python", "total = 1 + 1", "2", "Actual output"),
        ("python", "print(1 + 1)", "...", "only wildcards"),
        ("text", "not run", "2", "does not follow a runnable example"),
    ],
)
def test_an_incorrect_example_fails(
    language, code, expected_output, message, empty_workspace, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    output_block = f"```output\n{expected_output}\n```\n" if expected_output else ""
    (page := tmp_path / "page.md").write_text(f"```{language}\n{code}\n```\n\n{output_block}")
    with Shell(tmp_path) as shell, pytest.raises(AssertionError, match=message):
        run_examples(page, shell, {})


@pytest.mark.parametrize(
    ("expected_output", "matches"),
    [
        ("place score\ncafe 0.52\ngym 0.31", True),
        ("place score\ncafe 0...\n...", True),
        ("...\ngym ...\n...", True),
        ("place score\ncafe 0.52", False),
        ("place score\ngym ...\ncafe ...", False),
        ("place score\ncafe ... 0.31", False),
        ("place score\ncafe 0.52...\n...", False),
    ],
)
def test_wildcards_match_text_in_a_line_or_whole_lines(expected_output, matches):
    with nullcontext() if matches else pytest.raises(AssertionError):
        assert_output_matches("\nplace  score\ncafe    0.52\ngym     0.31\n", expected_output)


def test_only_a_block_with_a_reason_is_skipped(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "<!-- not run: it installs -->\n```sh\none\n```\n<!-- not run: -->\n```sh\ntwo\n```\n"
        "1. In a list:\n   ```python\n   three\n   ```\n```\nfour\n```\n"
    )
    assert parse_examples(page) == [("sh", "two\n", None), ("python", "three\n", None)]
