"""Secrets in command lines are masked."""

import gzip
import shlex

import pytest
from attrs import evolve
from helpers.made import MAIN, Maker

import profcore
from profcore.formats.profcore.file import to_bytes
from profcore.options.format_names import SUFFIXES
from profcore.options.masking import masked_words


@pytest.mark.parametrize(
    "line",
    [
        "--broker redis://user:<X>@queue/0 --size 100",
        "--db=postgresql+psycopg://:<p@ss/w#rd>@db:5432/app",
        "https://<ghp_0123456789abcdef>@example.org/repo.git",
        "'amqp://a:<X>@one;amqp://b:<Y>@two'",
        "root:<X>@tcp/db",
        "--token=<X> --password <Y> -pwd <-Z> --no-password --size 100",
        "--api-key '<two words>' '--client_secret=<two words>' --accessToken <X>",
        "AWS_SECRET_ACCESS_KEY=<X> PGPASSWORD=<a=b> --set db.pass=<X> -Dapikey=<X>",
        "--env=GITHUB_TOKEN=<X> --url 'https://host/a?sig=<X>&page=2&api_key=<Y>'",
        "--dsn 'host=db password=<a&b> user=me'",
        "-H 'Authorization: <Bearer X>' X-Api-Key:<X>",
        """--config '{"user": "me", "password": "<a b>", "port": 1}'""",
        """-c 'login(token="<X>"); secret = b"<Y>"; env["KEY"] = "<Z>"'""",
        "--command 'worker --auth <X> --fast'",
        "--max-tokens 100 --tokenizer bert --author me --keyword x --passes 3 auth:app",
        "tests/test_token.py::test_key -k 'key == 1' ssh://git@host/x http://host:80/@me a@b.org",
    ],
)
def test_secrets_are_masked_and_all_else_stays(line):
    """The secrets stand in angle brackets."""
    given = shlex.split(line.replace("<", "").replace(">", ""))
    first, *rest = line.split("<")
    expected = shlex.split("***".join([first, *(part.partition(">")[2] for part in rest)]))
    assert list(masked_words(given)) == expected
    assert list(masked_words(expected)) == expected


def test_a_file_that_holds_a_secret_opens_whole_and_passes_it_on_nowhere(run):
    leaky = evolve(MAIN, id=1, pid=101, command="python app.py --password FAKE")
    maker = Maker().add("f").add("g", process=leaky)
    (run.cwd / "old.profcore").write_bytes(to_bytes(maker.tables()))
    profile = profcore.load(run.cwd / "old.profcore")
    assert profile.processes[1].command == leaky.command
    shown = [profile.report(group_by="process"), profile._repr_html_()]
    shown += [run.python("-m", "profcore", "info", "old.profcore").stdout]
    shown += [run.profcore("info", "old.profcore", "--json").stdout]
    assert all("--password ***" in text and "FAKE" not in text for text in shown)
    for suffix in SUFFIXES:
        profile.save(path := run.cwd / f"new{suffix}")
        data = path.read_bytes()
        assert b"FAKE" not in (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
    assert "FAKE" not in repr(profcore.read_info(run.cwd / "new.profcore"))
