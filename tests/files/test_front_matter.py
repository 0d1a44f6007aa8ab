import pytest

from semantic_retriever import DocumentError

YAML = "---\nallowed_roles: [hr]\nday: 2024-03-01\n---\n\n# Pay\n"
TOML = '+++\nallowed_roles = ["hr"]\nday = 2024-03-01\n+++\n# Pay\n'


@pytest.mark.parametrize("name", ["a.md", "a.mdx", "a.txt", "a.rst"])
@pytest.mark.parametrize("text", [YAML, TOML, YAML.replace("\n---", "\n... ")])
def test_front_matter_is_metadata(read, write, name, text):
    windows = text.replace("\n", "\r\n")
    for data in (text, "\n \n" + text, windows.encode("utf-8-sig"), windows.encode("utf-16-le")):
        write(name, data)
        assert read(name) == {"": {"allowed_roles": ["hr"], "day": "2024-03-01", "text": "# Pay\n"}}


def test_its_access_keys_apply(run, write, stored):
    write("docs/a.md", "---\ntenant_id: 42\nallowed_roles: hr, boss\n---\nPay")
    write("docs/b.md", "---\ntenant_id: 42\nallowed_roles: []\n---\nPay")
    run("ingest index docs")
    assert not stored("42", roles=[])
    assert list(stored("42", roles=["boss"])) == ["docs/a.md"]
    write("docs/b.md", "---\ntenant_id: 42\nallowed_roles:\n---\nPay")
    assert "docs/b.md: " in run("ingest index docs", status=1).err


def test_values_stay_as_typed(read, write):
    typed = "tenant_id: 0123\nland: NO\nat: 12:30\n2024: 1.5\non: true\nn: -3\n"
    write("a.md", f"---\n{typed}when: 2024-03-01 10:00:00Z\n---")
    assert read("a.md")[""] == {
        **{"tenant_id": "0123", "land": "NO", "at": "12:30", "2024": 1.5, "on": True, "n": -3},
        **{"when": "2024-03-01T10:00:00+00:00", "text": ""},
    }


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("---\ntitle: a: b\nallowed_roles: [hr]\n---\nPay", 2),
        ("\n---\nallowed_roles: [hr]\nPay", 2),
        ("---\nTitle: Pay\nallowed_roles: [hr]\n+++\nPay", 1),
        ("\n\n---\nallowed_roles: [hr]\nallowed_roles: [all]\n---\n", 5),
        ("---\nallowed_roles:[hr]\n---\nPay", 1),
        ("---\n- allowed_roles: hr\n---\nPay", 1),
        ("---\nallowed_roles = ['hr']\n---\nPay", 1),
        ("---\nallowed_roles: ','\n---\nPay", 1),
        ("+++\ntenant_id = 'a'\ntenant_id = 'b'\n+++\n", 3),
        ("+++\nallowed_roles: [hr]\n+++\n", 2),
        ("allowed_roles: [hr]\n---\nPay", 1),
        ("----\ntitle: Pay\nallowed_roles: [hr]\n----\nPay", 3),
        ('{"title": "Pay", "allowed_roles": ["hr"]}\n\nPay', 1),
        (":allowed_roles: hr\n\nPay", 1),
        ("<!-- Draft -->\n\n---\nallowed_roles: [hr]\n---\nPay", 4),
        ("---\ntitle: Pay\n---\n\n---\nallowedRoles: [hr]\n---\nPay", 6),
        ("---\n# Who may read it\n\ntitle: [\nallowed_roles: hr\n---\n", 6),
        ("---\ncreated: {{date}}\nDenied-Roles: bob\n---\n", 2),
    ],
)
def test_what_cannot_be_applied_is_refused(read, write, text, line):
    write("a.md", text)
    with pytest.raises(DocumentError, match=f" a.md:{line}: "):
        read("a.md")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "---\nSome prose.\n",
        "---\ntitle: Pay\n\nPay",
        "---\n\nSome prose.\n\n---\nMore.",
        "---\n# Slide\n---\n# Next",
        "---\nNote: read this first.\n\nThen this.",
        "---\n\n# Pay\n\nNote: read this first.\n\n---\nMore.",
        "# Keys\ntenant_id: the customer",
        "Write this:\n```\n---\nallowed_roles: [hr]\n---\n```",
    ],
)
def test_other_text_stays_text(read, write, text):
    write("a.md", text)
    assert read("a.md") == {"": {"text": text}}


@pytest.mark.parametrize(
    "line", ["created: {{date}}", "title: Setup: part two", "day: !!timestamp soon", "a: &a [*a]"]
)
def test_odd_front_matter_costs_only_its_metadata(read, write, caplog, line):
    write("a.md", f"---\ntags: [x]\n{line}\n---\nBody")
    assert read("a.md") == {"": {"text": "Body"}}
    assert "without its metadata" in caplog.text


def test_colliding_keys_are_kept(run, write, stored):
    write("docs/a.md", "---\n_id: mine\ntext: teaser\n---\nBody")
    run("ingest index docs")
    record = stored()["docs/a.md"]
    assert record.source == {"_id": "mine", "file_name": "a.md", "text": "Body"}
    assert record.attachment == {"metadata": {"text": "teaser"}}
