import pytest

from tests.files.test_office import TABLE


def test_html_becomes_markdown(read, write):
    head = '<title>Manual</title><meta name="allowed_roles" content="a, b"><style>p {}</style>'
    body = '<h2>Plans</h2><script>x()</script><!-- no --><p>A <img alt="map" src="data:,x">'
    table = "<table><tr><td>Plan<td>Days<tr><td>a|b<td>30</table>"
    write("a.html", f"{head}<table><tr><td>{body}{table}</table>")
    assert read("a.html")[""] == {
        "allowed_roles": ["a", "b"],
        "title": "Manual",
        "text": "# Manual\n\n## Plans\n\nA map\n\n| Plan | Days |\n| --- | --- |\n| a\\|b | 30 |",
    }


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<h2>Plans</h2><p># of seats: 50", "## Plans\n\n\\# of seats: 50"),
        ("<p>Total<br>---<p>```", "Total  \n\\---\n\n\\```"),
        ("<p>C<span>#</span> and <code># a</code>", "C# and `# a`"),
        ("<pre># comment\n1\\. x</pre>", "```\n# comment\n1\\. x\n```"),
        ("<details><summary>Warranty</summary>Two years</details>", "Warranty\n\nTwo years"),
        ("<p><b>W</b>arning: KT-<strong>4821</strong>", "Warning: KT-4821"),
        (
            "<table><tr><th>Plan<th>Term<th>Fee<tr><td rowspan=2>Basic<td>monthly<td>9"
            "<tr><td>yearly<td>90</table>",
            TABLE,
        ),
        (
            "<table><tr><th>a<th>b<th>c<tr><td colspan=2>d<td rowspan=2>e<tr><td>f</table>",
            "| a | b | c |\n| --- | --- | --- |\n| d | | e |\n| f |  | e |",
        ),
        (
            "<p>$50<sup>2</sup>, Premium<sup>a</sup>, 2<sup>n + 1</sup>",
            "$50^2, Premium^a, 2^(n + 1)",
        ),
        ("<p>H<sub>2</sub>O 101<sub>2</sub> <sup>1</sup>5 kg", "H2O 101_2 ^1 5 kg"),
        ("<p>10<span style='vertical-align: super'>6</span>", "10^6"),
        ("<p>40<div hidden>55</div><p style='display:none'>60", "40"),
        ("<div role=tabpanel hidden>On Windows</div>", "On Windows"),
        (
            "<s>6</s> <strike>7</strike> <b style='text-decoration:line-through'>8</b>",
            "~~6~~ ~~7~~ ~~8~~",
        ),
        ("<p>See <a href='https://example.com/billing' title=Open>this</a>.", "See this."),
        ("<p><ruby>東<rt>とう</rt>京<rt>きょう</rt></ruby>です", "東京です"),
        ("<ol type=a start=2><li>x<li>y</ol><ol><li value=7>z</ol>", "b. x\n\nc. y\n\n7. z"),
        ("<form><input type=checkbox checked>Insured</form>", "☒ Insured"),
        ("<h1>Fees<a href='#fees'>¶</a></h1><div>Menu</div><main>40</main>Cookies", "# Fees\n\n40"),
        ("<div role=navigation>Menu</div><p>40<footer>Cookies</footer>", "40"),
        ("<?xml version='1.0' encoding='utf-8'?><html><body><p>café", "café"),
        ("<title>T</title><article>Fees</article><p>40", "# T\n\nFees\n\n40"),
        (
            "<header><h1>Fees</h1><nav><a>Menu</a></nav>From May</header><p>40",
            "# Fees\n\nFrom May\n\n40",
        ),
        ("<header><a href=a>Menu</a></header><p>40", "40"),
        ("<html><body><p>40</body></html><p>55", "40\n\n55"),
        ("<math><mn>3</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", r"3\frac{1}{2}"),
        ("<math><msqrt><mi>x</mi><mo>+</mo><mn>2</mn></msqrt></math>", r"\sqrt{x+2}"),
    ],
    ids=range(27),
)
def test_html_means_what_it_shows(text, write, html, markdown):
    write("a.html", html)
    assert text("a.html") == markdown


def test_a_menu_does_not_make_every_page_a_hit(run, write):
    for name, body in {"hours": "Nine to five.", "money": "A refund takes five days."}.items():
        write(f"site/{name}.html", f"<nav><a href=r>Refund policy</a></nav><main>{body}</main>")
    run("ingest index site")
    out = run("search index --mode keyword", "refund policy").out
    assert "money.html" in out and "hours.html" not in out


@pytest.mark.parametrize(
    ("declared", "actual", "content"),
    [
        ("euc-jp", "euc-jp", "返金は三十日以内に行われます。"),
        ("iso-2022-jp", "iso-2022-jp", "返金は三十日以内に行われます。"),
        ("KOI8-R", "koi8-r", "Возврат денег"),
        ("iso-8859-2", "iso-8859-2", "Zażółć gęślą jaźń"),
        ("iso-8859-1", "cp1252", "5 €"),
        ("euc-kr", "cp949", "똠방각하"),
        ("iso-8859-1", "utf-8", "café"),
        ("utf-16", "utf-8", "plain"),
        ("unheard-of", "utf-8", "plain"),
    ],
)
def test_html_is_read_in_the_encoding_that_it_declares(text, write, declared, actual, content):
    write("a.html", f'<meta charset="{declared}">\n<p>{content}'.encode(actual))
    assert text("a.html") == content


@pytest.mark.parametrize("attribute", ["name", "property", "http-equiv"])
def test_any_meta_tag_can_restrict(read, write, attribute):
    tags = f"<meta {attribute}=allowed_roles content=hr><meta {attribute}=_tenant content=acme>"
    write("a.html", f"{tags}<p>40")
    assert read("a.html")[""] == {"allowed_roles": ["hr"], "tenant_id": "acme", "text": "40"}
