import re

import pytest

from proxy.cli import main, read_options
from proxy.config.files import UsageError

TABLE = '[models.a]\nupstream = "a:1"\n'


@pytest.fixture
def read(tmp_path):
    def options(text, *flags, encoding="utf-8", **variables):
        (tmp_path / "team.toml").write_text(text, encoding)
        return read_options(["serve", "--config", str(tmp_path / "team.toml"), *flags], variables)[1]

    return options


def test_a_table_beats_a_flag_which_beats_a_variable_which_beats_the_top_level(read):
    text = f'reask = 2\nport = 9\n{TABLE}[models."b.1"]\nupstream = "b:1"\nreask = 5\n'
    for flags, variables, expected in (
        ((), {}, 2),
        ((), {"TOOLMEND_REASK": "3"}, 3),
        (("--reask", "4"), {"TOOLMEND_REASK": "3"}, 4),
    ):
        options = read(text, *flags, **variables)
        assert (options.port, options.models["a"].reask, options.models["b.1"].reask) == (9, expected, 5)


def test_a_tables_model_is_its_own_name_and_paths_start_at_the_file(read, tmp_path):
    options = read(f'upstream_model = "other"\nrecord = "turns"\nmax-body = "1MiB"\n{TABLE}', encoding="utf-8-sig")
    assert (options.models["a"].upstream_model, options.record, options.max_body) == ("a", tmp_path / "turns", 1 << 20)


def test_a_key_goes_to_its_engine_alone(read):
    text = f'{TABLE}upstream_api_key_env = "A_KEY"\n[models.b]\nupstream = "b:1"\n[models.c]\nupstream = "rest:1/v1"\n'
    for flags, expected in ((("--upstream", "rest:1"), ["aa", None, "kk"]), ((), ["aa", "kk", "kk"])):
        options = read(text, "--upstream-api-key", "kk", *flags, A_KEY="aa\n")
        assert [model.upstream_api_key for model in options.models.values()] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reask = ", "not valid TOML"),
        ("", "--upstream (or TOOLMEND_UPSTREAM) is required, unless"),
        (f"reasks = 1\n{TABLE}", "`reasks` is not an option. Did you mean `reask`?"),
        (f"reask = 99\n{TABLE}", "team.toml: `reask`: "),
        (f"{TABLE}reask = 99", "`models.a.reask`: "),
        (f"{TABLE}port = 1", "`models.a.port` holds for the whole server"),
        (f"{TABLE}aliases = 5", "`models.a.aliases`: must be a list"),
        (f'{TABLE}dialect = ["nope"]', "`models.a`: dialect: 'nope' is not a dialect"),
        (f'{TABLE}upstream_api_key_env = "secret"', "`models.a.upstream_api_key_env` names a variable that is not set"),
        (f'{TABLE}[models.b]\nupstream = "b:1"\naliases = ["a"]', "`models.b.aliases` has 'a'"),
        ("[models.a]\nreask = 1", "`models.a.upstream` is required"),
        ('[models.qwen2.5]\nupstream = "a:1"', "with quotes if the name has a dot"),
        ('[model.a]\nupstream = "a:1"', "`model` is not a table that toolmend knows"),
        ('[[models]]\nupstream = "a:1"', "`models` must be tables"),
        ('[models]\nupstream = "a:1"', "`models.upstream` must be a table"),
        (f'cors_origin = "https://a.example/chat"\n{TABLE}', "`cors_origin`: must be * or an origin"),
    ],
)
def test_a_mistake_is_reported_with_its_key(read, text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as raised:
        read(text)
    assert "secret" not in str(raised.value)


def test_of_two_upstreams_the_last_wins_with_a_pointer_to_the_file(capsys):
    assert read_options(["serve", "--upstream", "a:1", "--upstream", "b:1"], {})[1].upstream == "http://b:1"
    assert "--config" in capsys.readouterr().err


def test_a_pasted_space_is_named(tmp_path, capsys):
    (tmp_path / "team.toml").write_text('[models.a]\nupstream\xa0= "127.0.0.1:1"', "utf-8")
    assert main(["doctor", "--config", str(tmp_path / "team.toml")]) == 2
    assert "U+00A0 NO-BREAK SPACE" in capsys.readouterr().err
