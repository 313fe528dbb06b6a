"""A tuning that the released version stored is found, and used with no new search."""

import importlib
import json
import os

import pytest
import triton

import tilewright

MEASURED = (
    "plain",
    "helpers",
    "constexpr_globals",
    "module_attributes",
    "enum_class",
    "defaults_and_annotations",
    "space",
    "inferred_space",
    "reference",
)
TABLES = ("tunings", "trials", "searches")
COMPILER_SETTINGS = ("TRITON_", "AMDGCN_", "DISABLE_", "PTXAS_", "ALLOW_LHS_TMEM")


@pytest.fixture
def tuned(sql, monkeypatch):
    """The module `tuned`, under a check, with the store made out to the installed Triton."""
    for name in [name for name in os.environ if name.startswith(COMPILER_SETTINGS)]:
        if name != "TRITON_CACHE_DIR":
            monkeypatch.delenv(name)
    sql("tuning", "UPDATE tunings SET compiler = replace(compiler, '3.9.0', ?)", triton.__version__)
    with tilewright.check(compile=False, configs="first", threads=1):
        yield importlib.import_module("tuned")


def no_measuring(config):
    pytest.fail(f"the stored tuning was not found, and {config} is being measured")


def label(config):
    return json.dumps(config.all_kwargs(), sort_keys=True)


def stored(sql, n):
    """Return the winner for the key `n`, and the milliseconds of each trial."""
    of_key = "JOIN tunings ON tuning = id WHERE key LIKE ?", f'%"n": {n},%'
    [(winner,)] = sql("tuning", f"SELECT winner FROM searches {of_key[0]}", of_key[1])
    trials = sql("tuning", f"SELECT config, 1e3 * seconds FROM trials {of_key[0]}", of_key[1])
    return winner, dict(trials)


def contents(sql):
    return {table: set(sql("tuning", f"SELECT * FROM {table}")) for table in TABLES}


@pytest.mark.parametrize("name", MEASURED)
def test_a_stored_search_gives_its_winner_and_timings_with_no_measuring(name, tuned, sql):
    winner, milliseconds = stored(sql, tuned.size(name))
    before = contents(sql)
    kernel = tuned.launch(name, no_measuring)
    assert label(kernel.best_config) == winner
    timings = {label(config): times[0] for config, times in kernel.configs_timings.items()}
    assert timings == pytest.approx(milliseconds)
    assert contents(sql) == before


def test_a_stored_search_remembers_why_a_config_was_left_out(tuned):
    assert "small" in tuned.launch("space", no_measuring).why(BLOCK=256, num_warps=4)


def test_the_compilers_settings_are_spelt_in_the_key_as_they_were(tuned, sql, monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    sql("tuning", "UPDATE tunings SET compiler = compiler || ' TRITON_DEFAULT_FP_FUSION=1'")
    assert tuned.launch("plain", no_measuring).best_config.kwargs == {"BLOCK": 64}


def test_a_check_runs_the_winner_that_a_gpu_stored(tuned, sql):
    winner, _ = stored(sql, tuned.size("wrong_at_128"))
    assert label(tuned.launch("wrong_at_128").best_config) == winner


def test_a_config_whose_outputs_differed_from_the_others_stays_excluded(tuned, sql):
    # With no GPU, stored trials are read only for a kernel that has a `measure`.
    sql("tuning", "UPDATE tunings SET meter = 'measure' WHERE meter = 'gpu'")
    kernel = tuned.launch("wrong_at_128", no_measuring)
    assert sorted(config.kwargs["BLOCK"] for config in kernel.configs_timings) == [32, 64]


def test_an_unfinished_search_resumes_from_its_stored_trials(tuned, sql):
    sql("tuning", "DELETE FROM searches")
    sql("tuning", "DELETE FROM trials WHERE config LIKE '%\"BLOCK\": 128%'")
    measured = []
    kernel = tuned.launch("plain", lambda config: measured.append(config.kwargs) or 1.0)
    assert measured == [{"BLOCK": 128}]
    assert kernel.best_config.kwargs == {"BLOCK": 64}


def test_a_new_tuning_is_added_and_every_old_row_stays(tuned, sql):
    before = contents(sql)
    tuned.launch("plain", lambda config: 1.0 / config.kwargs["BLOCK"], n=1000)
    after = contents(sql)
    assert all(before[table] < after[table] for table in TABLES)
    assert json.loads(stored(sql, 1000)[0])["BLOCK"] == 128


def test_a_new_store_has_the_released_format(tuned, sql, released_files):
    def layout():
        pragmas = ["application_id", "user_version", *(f"table_info({it})" for it in TABLES)]
        return [sql("tuning", f"PRAGMA {pragma}") for pragma in pragmas]

    released = layout()
    (released_files / "tuning.sqlite").unlink()
    tuned.launch("plain", lambda config: 1.0)
    assert layout() == released
